"""Dynamo's sidecar: the engine runs its own server, and a process beside it joins that to Dynamo over gRPC.

The step's command is the engine's, so all that reads a worker's command line works as it does without a sidecar. The
step's shell starts the sidecar in the background, and each of the two ends when the other does.
"""

import shlex
from collections.abc import Sequence

from launcher.compiler.build import Build
from launcher.holes import Text, cat, join, parts_of
from launcher.steps import Shell, Step
from launcher.values import replace

STEP = "sidecar"
#: What a step logs as it stops its engine, whose own exit then looks like a clean one.
FATAL_LINE = r"pdctl: error: (?:Dynamo's sidecar exited|the engine's gRPC port)"
#: Its arguments: the engine's pid, its gRPC port, the seconds that it may load for, and the sidecar's command.
_KEEPER = """\
engine=$1 port=$2 seconds=$3; shift 3
alive() { kill -0 "$1" 2>/dev/null; }
stop() { kill "$1" 2>/dev/null; for _ in {1..10}; do alive "$1" || exit; sleep 1; done; kill -KILL "$1"; exit; }
until (exec 3<>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do
  alive "$engine" || exit
  ((SECONDS < seconds)) || { echo "pdctl: error: the engine's gRPC port was not open in $seconds s"; stop "$engine"; }
  sleep 1
done
"$@" & sidecar=$!
while alive "$sidecar"; do alive "$engine" || stop "$sidecar"; sleep 1; done
wait "$sidecar"; echo "pdctl: error: Dynamo's sidecar exited with status $?, so its engine is stopped"; stop "$engine"
"""


def is_wanted(build: Build) -> bool:
    """Whether the recipe asks for sidecars. Raises Refusal if it does so for one role and not for the other."""
    asking = [name for name, role in build.roles.items() if role.spec.sidecar]
    if not build.under_dynamo or build.recipe.dynamo.sidecar:
        return build.under_dynamo
    if asking and (other := next((name for name in build.roles if name not in asking), None)):
        message = f"{asking[0]} has a sidecar and {other} has none, but the two cannot hand requests to each other"
        fix = f"set roles.{other}.sidecar: true, or remove roles.{asking[0]}.sidecar"
        raise build.source.refused("sidecar", ("roles", asking[0], "sidecar"), message, fix)
    return bool(asking)


def beside(build: Build, process: Step, module: str, port: Text, flags: Sequence[Text]) -> Step:
    """Return an engine's step with the sidecar `module` added. `port` is the engine's gRPC port."""
    dynamo = build.recipe.dynamo
    command = [dynamo.sidecar_binary] if dynamo.sidecar_binary else [build.python, "-m", module]
    command += ["--grpc-endpoint", cat("127.0.0.1:", port), *flags, *dynamo.sidecar_args]
    seconds = f"{dynamo.sidecar_startup_timeout or build.startup_seconds:.0f}"
    words = join(" ", map(_quoted, (port, seconds, *command)))
    text = cat(f'bash -c {shlex.quote(_KEEPER)} {STEP} "$$" ', words, " &")
    return replace(process, shell=(*process.shell, Shell(STEP, text)))


def _quoted(word: Text) -> Text:
    return cat("'", *(part.replace("'", "'\\''") if isinstance(part, str) else part for part in parts_of(word)), "'")
