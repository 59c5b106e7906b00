"""`replay`: RL rollouts from their dumps. It needs no tokenizer, so it runs on the host, where the dumps are."""

from collections.abc import Iterator, Mapping
from functools import cache

from launcher.diagnostics import Diagnostic
from launcher.engines.base import RoleConfig
from launcher.holes import LOGS, Text, cat
from launcher.steps import Step, program
from launcher.workloads.base import OwnClient, Target, checked

_WHERE = ("benchmark", "dump")


class Replay(OwnClient):
    resumes = False
    reads = "dump rollouts evaluations offload concurrency max_failure_rate"
    may_pause, proves_deployment = False, True
    folder, empties_caches = "replay", True

    @property
    def planned_levels(self) -> list[int]:
        return []

    def idle_keys(self) -> Iterator[tuple[str, str]]:
        yield "container_image", "it runs on the host"

    def steps(self, target: Target) -> list[Step]:
        self.require("dump")
        benchmark = self.settings
        if benchmark.offload and not all(role.engine.has_sglang_api for role in target.roles.values()):
            message = "benchmark.offload works only with SGLang, since it asks the engine to release its GPU memory"
            target.diagnostics.error("benchmark", ("benchmark", "offload"), message, "remove benchmark.offload")
        argv: list[Text] = [*program("replay"), *self.command(target, "replay")[3:]]
        argv += [f"--dump={self.site.absolute(benchmark.dump or '')}", f"--rollouts={benchmark.rollouts}"]
        argv += ["--tokenizer=", "--suffix=", "--results", cat(LOGS, "/replay"), "--pause-file", cat(LOGS, "/paused")]
        argv += [f"--concurrency={benchmark.concurrency}"] if benchmark.concurrency else []
        switches = {"native": target.has_sglang_api, "evaluations": benchmark.evaluations, "offload": benchmark.offload}
        argv += [*self.judging_options(target, LOGS), *(f"--{name}" for name, on in switches.items() if on)]
        return checked(target.step(argv, {"PDCTL_LOGS": LOGS}, container=None))

    def preflight(self, roles: Mapping[str, RoleConfig]) -> Iterator[Diagnostic]:
        from launcher.programs.bench.dumps import rollouts_of

        benchmark, source, site = self.settings, self.source, self.site
        rollouts = list(rollouts_of(site.absolute(benchmark.dump or ""), benchmark.rollouts, benchmark.evaluations))
        longest = 0
        for path in dict.fromkeys(rollout.path for rollout in rollouts):
            found = _longest_sample(path)
            if isinstance(found, str):
                fix = "use a file that slime's or miles's --save-debug-rollout-data wrote, whole"
                yield source.error("bad-dump", _WHERE, f"{path} {found}", fix)
                return
            longest = max(longest, found)
        if borrowed := [rollout.label for rollout in rollouts if rollout.fell_back]:
            message = f"{len(borrowed)} of the rollouts, from {borrowed[0]} on, have no dump and fall back to file 0"
            yield source.warning("dump-fallback", _WHERE, message, "lower benchmark.rollouts, or add their dumps")
        for name, role in roles.items():
            if name != "prefill" and 0 < role.context_length < longest:
                message = f"a sample of the dump has {longest:,} tokens, more than {name}'s context length"
                message += f" of {role.context_length:,}"
                fix = f"raise {role.key(role.context_flag)} to {longest}"
                yield source.error("context-too-short", role.path(role.context_flag), message, fix)


@cache
def _longest_sample(path: str) -> int | str:
    """Return its length, or what is wrong with the file. The topologies of a sweep share their dumps."""
    from launcher.programs.bench.dumps import BadDump, read_dump

    try:
        return max(len(sample.prompt) + sample.response_length for sample in read_dump(path))
    except BadDump as error:
        return str(error)
