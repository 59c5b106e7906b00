"""Fills a Plan's holes from the Facts, and writes a process as the shell script that starts it."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping

from launcher.holes import Ref, Text, map_holes, parts_of, refs_in
from launcher.plan import Plan
from launcher.runtime.diagnose import Cause, Failure
from launcher.runtime.survey.facts import Facts
from launcher.secrets import CARRIER
from launcher.steps import Step, without
from launcher.values import replace

_RUN_MODULE = (
    "import os, re, runpy, sys; "
    f"sys.argv = [re.sub(r'<({CARRIER}\\w+)>', lambda name: os.environ[name[1]], word) for word in sys.argv[1:]]; "
    "runpy.run_module(sys.argv[0], run_name='__main__', alter_sys=True)"
)


def bind(plan: Plan, facts: Facts) -> Plan:
    """Return the Plan with no hole left but secrets, which stay in the environment. Raises Failure."""

    def value(ref: Ref) -> str:
        if ref.kind == "port":
            return str(int(facts.job["first_port"]) + int(ref.name))
        if ref.node is None:
            return facts.job.get(ref.kind, "")
        return facts.nodes[ref.node].get(f"{ref.kind} {ref.name}" if ref.name else ref.kind, "")

    def may_be_absent(ref: Ref) -> bool:
        # On a fabric that pdctl cannot choose devices from, such as EFA, the programs choose their own.
        is_other_fabric = ref.kind.startswith("rdma_") and "other_fabric" in facts.nodes[ref.node or 0]
        return ref.optional or is_other_fabric or (ref.node is not None and "lost" in facts.nodes[ref.node])

    def filled(part: Ref) -> Text:
        if part.kind == "secret":
            return part
        if not (value(part) or may_be_absent(part)):
            node = None if part.node is None else facts.nodes[part.node]["host"]
            message = f"the survey found no value for {part} on {node or 'any node'}, and a process needs one"
            fix = "write the value itself in the recipe, in place of its placeholder"
            raise Failure(Cause("unbound_value", message, fix, node=node))
        return value(part)

    def is_absent(text: Text) -> bool:
        return any(may_be_absent(ref) and not value(ref) for ref in refs_in([text]))

    masked, variable = set(plan.survey.masked), plan.survey.mask_variable
    steps = (without(step, is_absent) for step in plan.steps)
    steps = (_within(step, variable, facts.nodes[step.node]) if step.name in masked else step for step in steps)
    return map_holes(plan.with_steps(steps), filled)


def _within(process: Step, variable: str, node: Mapping[str, str]) -> Step:
    """A Plan counts GPUs from 0, and Slurm may have granted, say, 2 and 3 without hiding the others."""
    granted = node["granted_gpus"].split(",") if node.get("granted_gpus") else []
    mask = [int(index) for index in str(process.env[variable]).split(",")]
    if max(mask) >= len(granted):
        return process
    return replace(process, env={**process.env, variable: ",".join(granted[index] for index in mask)})


def revealed(text: Text) -> str:
    """Return bound text with its secrets in it, for use in memory."""
    return "".join(part if isinstance(part, str) else os.environ.get(part.name, "") for part in parts_of(text))


def script(process: Step, has_bash: bool = True) -> str:
    """Return the script of a step. Any POSIX shell can run the lines that are ours.

    Variables are exported inside the step because an image's own would beat those that srun passes. Every word is
    quoted, and a secret is expanded by the shell, so that it stands in no command line of ours.
    """

    def shell(first: bool) -> Iterator[str]:
        for step in process.shell:
            if step.first == first:
                complaint = shlex.quote(f"pdctl: {step.name} failed")
                if first and not has_bash:
                    # The cluster's preamble is written for bash, and for the engines' images.
                    yield f"command eval {_quoted(step.text)} || echo {complaint}', as the image has no bash' >&2"
                else:
                    yield f'eval {_quoted(step.text)} || {{ status=$?; echo {complaint} >&2; exit "$status"; }}'

    lines = [
        *shell(first=True),
        *(f"export {name}={_quoted(value)}" for name, value in process.env.items()),
        *(f"unset {name}" for name in process.unset),
        *shell(first=False),
        "exec " + " ".join(map(_quoted, _with_secrets_unexpanded(process.argv))),
    ]
    return "\n".join(lines)


def _with_secrets_unexpanded(argv: tuple[Text, ...]) -> tuple[Text, ...]:
    """A command's words show in `ps`. So `bash -c TEXT` and `python -m MODULE` put the secrets in by themselves."""
    words = list(map(str, argv))
    at = words.index("-m", 1) if "-m" in words[1:] else 0
    is_module = at and re.fullmatch(r"python[0-9.]*", os.path.basename(words[at - 1]))
    if is_module and any(ref.kind == "secret" for ref in refs_in(argv[at:])):
        return (*argv[:at], "-c", _RUN_MODULE, *map_holes(argv[at + 1 :], lambda ref: f"<{ref.name}>"))
    if not words or os.path.basename(words[0]) not in ("bash", "sh", "dash", "zsh"):
        return argv
    # The first word that is no option, nor the value of `-o`, is the text or else the name of a script.
    at = next((n for n in range(1, len(words)) if words[n][:1] != "-" and not re.fullmatch(r"-\w*o", words[n - 1])), 0)
    is_text = any(re.fullmatch(r"-\w*c\w*", word) for word in words[1:at])
    if is_text and any(ref.kind == "secret" for ref in refs_in([argv[at]])):
        return (*argv[:at], f"eval {_quoted(argv[at])}", *argv[at + 1 :])
    return argv


def _quoted(text: Text) -> str:
    return "".join(
        f'"${part.name}"' if isinstance(part, Ref) and part.kind == "secret" else shlex.quote(str(part))
        for part in parts_of(text)
    )
