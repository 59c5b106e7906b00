"""Evaluations: the accuracy types of `benchmark`, and the one that a harness asks for with EVAL_ONLY or RUN_EVAL."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from launcher.diagnostics import Diagnostic
from launcher.engines.base import RoleConfig, find_engine
from launcher.holes import Text, fill
from launcher.recipe.cluster import Site
from launcher.recipe.flags import options
from launcher.recipe.schema import Recipe
from launcher.recipe.source import Source
from launcher.secrets import find_secrets, is_secret_name
from launcher.steps import Step
from launcher.workloads.base import OwnClient, Target, checked, workload_of

_GSM8K = {"num_examples": 1319, "num_shots": 5, "max_tokens": 16384, "num_threads": 512}
#: Each type, and srtctl's values for the keys that a recipe leaves out.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "gsm8k": _GSM8K,
    # Worked examples and no chat template, as an earlier srtctl had it.
    "gsm8k-bench": {**_GSM8K, "max_tokens": 512, "api": "completion"},
    "gpqa": {"num_examples": 198, "max_tokens": 32768, "repeat": 8, "num_threads": 128},
    "mmlu": {"num_examples": 200, "max_tokens": 2048, "repeat": 8, "num_threads": 512},
    "longbenchv2": {"max_context_length": 128000, "num_threads": 16, "max_tokens": 16384},
}
_KEYS = (*_GSM8K, "repeat", "temperature", "top_p", "top_k", "max_context_length", "categories")
#: What InferenceX's evaluation reads from the environment that the job was submitted in.
_HARNESS_VARIABLES = (
    r"RUN_EVAL|EVAL_ONLY|IS_MULTINODE|FRAMEWORK|PRECISION|MODEL_PREFIX|RUNNER_TYPE|RESULT_FILENAME|SPEC_DECODING|[IO]SL"
    r"|MODEL|MODEL_PATH|(EVAL_)?MAX_MODEL_LEN|(PREFILL|DECODE)_(TP|EP|DP_ATTN|NUM_WORKERS)"
)
_DEFAULT_CONCURRENCY = 128
_SAMPLING = "num_examples max_tokens num_threads repeat temperature top_p top_k"
#: The keys that each type reads beside those.
_OWN_KEYS = {"gpqa": "max_failure_rate", "mmlu": "max_failure_rate", "longbenchv2": "max_context_length categories"}


class Accuracy(OwnClient):
    measures_speed = False

    def __init__(self, recipe: Recipe, source: Source, site: Site) -> None:
        super().__init__(recipe, source, site)
        self.reads = f"min_score {_SAMPLING} {_OWN_KEYS.get(self.settings.type, 'num_shots')}"

    def check(self, roles: Mapping[str, RoleConfig]) -> Iterator[Diagnostic]:
        for role, key in itertools.product(roles.values(), ("max_tokens", "max_context_length")):
            wanted, name = key in self.reads and getattr(self.settings, key), role.context_flag
            if wanted and role.name != "prefill" and 0 < role.context_length < wanted + (key == "max_tokens"):
                length = role.show(name)
                message = f"benchmark.{key} is {wanted:,}, and the context length of {role.name} is only {length}"
                fix = f"lower benchmark.{key}, or raise {role.key(name)}"
                yield self.source.warning("context-too-short", ("benchmark", key), message, fix)

    def steps(self, target: Target) -> list[Step]:
        benchmark = self.settings
        settings = dict(_DEFAULTS[benchmark.type])
        if engine := find_engine(self.recipe.engine.type):
            settings |= engine.evaluation_defaults.get(benchmark.type, {})
        settings |= {key: value for key in _KEYS if (value := getattr(benchmark, key)) is not None}
        words = {k.replace("_", "-"): ",".join(v) if isinstance(v, list) else str(v) for k, v in settings.items()}
        argv = self._command(target, benchmark.type.removesuffix("-bench"))
        argv += self.failure_limit if "max_failure_rate" in self.reads else []
        return checked(target.step([*argv, *(f"--{key}={value}" for key, value in words.items())]))

    def _command(self, target: Target, name: str) -> list[Text]:
        argv = [*self.command(target, "evaluate"), "--eval", name, "--logs", target.logs]
        is_strict = self.recipe.frontend.type == "dynamo"
        argv += [f"--min-score={self.settings.min_score}"] if self.settings.min_score else []
        return argv + ["--install"] * bool(target.client.container) + ["--strict-api"] * is_strict


class LmEval(Accuracy):
    """lm-eval, or the script that a harness runs in its place. It also serves for EVAL_ONLY and RUN_EVAL."""

    def __init__(self, recipe: Recipe, source: Source, site: Site) -> None:
        super().__init__(recipe, source, site)
        self.reads += " concurrencies"

    def idle_keys(self) -> Iterator[tuple[str, str]]:
        if self.recipe.post_eval.command:
            yield f"min_score {_SAMPLING} num_shots", "post_eval.command runs the evaluation"
        elif self.site.environ.get("INFMAX_WORKSPACE"):
            yield f"{_SAMPLING} num_shots", "INFMAX_WORKSPACE is set and InferenceX's script runs the evaluation"

    def steps(self, target: Target, **changes: Any) -> list[Step]:
        step = self.evaluation(target, **changes)
        return [step] if self.recipe.post_eval.command else checked(step)

    def evaluation(self, target: Target, **changes: Any) -> Step:
        environ, benchmark, post_eval = self.site.environ, self.settings, self.recipe.post_eval
        workspace = environ.get("INFMAX_WORKSPACE")
        if workspace:
            workspace = "/infmax-workspace" if target.client.container else self.site.absolute(workspace)
        if post_eval.command:
            if not workspace and any("{infmax_workspace}" in word for word in post_eval.command):
                message = "post_eval.command names {infmax_workspace}, but INFMAX_WORKSPACE is not set"
                fix = "export INFMAX_WORKSPACE=DIR, where DIR is InferenceX's checkout"
                target.diagnostics.warning("benchmark", ("post_eval", "command"), message, fix)
            values = {"endpoint": target.url, "infmax_workspace": workspace or "/infmax-workspace"}
            argv = [fill(word, values) for word in post_eval.command]
        else:
            given = {key: getattr(benchmark, key) for key in _KEYS if benchmark.type == "lm-eval"}
            argv = [*self._command(target, "lm-eval"), *options({"workspace": workspace or None})]
            argv += [f"--{key.replace('_', '-')}={value}" for key, value in given.items() if value is not None]
        # Every step inherits the submitter's variables, but an image's own would win. What may be a secret is left to
        # inheritance, since the plan is a file.
        env = {
            name: value
            for name, value in sorted(environ.items())
            if (re.fullmatch(_HARNESS_VARIABLES, name) or (name in post_eval.passthrough_env and _is_setting(value)))
            and not (is_secret_name(name) or find_secrets({name: value}))
        }
        env["MODEL_NAME"] = target.served_name
        levels = workload_of(self.recipe, self.source, self.site).concurrencies()
        env["EVAL_CONC"] = environ.get("EVAL_CONC") or str(max(levels, default=_DEFAULT_CONCURRENCY))
        # InferenceX's scripts are given a port alone, and look for it on their own node.
        return target.step(argv, env, node=target.router_node, **changes)


def _is_setting(value: str) -> bool:
    return bool(re.fullmatch(r"(?i)[0-9.]{0,4}|true|false", value)) or (value[0] == "/" and os.path.exists(value))
