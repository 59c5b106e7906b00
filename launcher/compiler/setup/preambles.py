"""The recipe's and the site's own shell commands: on the host before and after a job, and before a step's command."""

import os
import shlex
from collections.abc import Iterable, Sequence
from functools import partial

from launcher.compiler.build import Build
from launcher.holes import SCRATCH, Text, cat, host
from launcher.recipe.schema import HostSetup
from launcher.step_io import SETUP_ROUND, STEP_MARK
from launcher.steps import DYNAMO_INSTALL, SETUP_SCRIPT, SETUP_STEPS, Container, Shell, Step, program
from launcher.values import replace

DYNAMO_REPOSITORY = "https://github.com/ai-dynamo/dynamo.git"
#: Installing needs root in the container.
REMAP_ROOT = "--export=ALL,ENROOT_REMAP_ROOT=yes"
#: How long after a failed setup script the steps that waited for it fail too.
_FOLLOW_SECONDS = 3
#: The steps that remember an image's flags have this name and a number.
FLAG_PROBE = "flag-probe"
#: How long such a step waits for a worker to begin the setup script. A worker whose root it does not share never does.
_LEAD_SECONDS = 60
#: Where a container's root says what the job has set up in it.
_IN_ROOT = f"/.pdctl/${{{STEP_MARK}%%/*}}"


def site_preamble(build: Build) -> tuple[Shell, ...]:
    text = build.site.cluster.default_bash_preamble
    return (Shell("cluster preamble", text, first=True),) if text and not build.mode.local else ()


def setup_script_paths(name: str, configs: str) -> list[str]:
    return [os.path.join(configs, name), os.path.join(configs, "patches", name)]


def prepare(build: Build, container: Container | None) -> tuple[tuple[Shell, ...], tuple[str, ...]]:
    """Return the shell steps of a worker or Dynamo frontend, and the srun options that they need."""
    steps = list(site_preamble(build))
    if name := build.recipe.setup_script:
        first, second = map(shlex.quote, setup_script_paths(name, "/configs" if container else build.site.configs))
        text = f"if [ -f {first} ]; then bash {first}; else bash {second}; fi"
        steps.append(Shell(SETUP_SCRIPT, _once(text, "setup_script", container)))
    # Dynamo is never installed on the host, where it would change the user's own environment.
    if not (container and installs_dynamo(build)):
        return tuple(steps), ()
    _check_origin(build)
    version = build.site.cluster.git_http_version
    setting = ["GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=http.version", f"GIT_CONFIG_VALUE_0={version}"]
    git = ["env", *setting] if version else []
    fits = all(role.fits_default_dynamo for role in build.roles.values())
    command = [*git, *map(str, program("install", container)), *(dynamo_origin(build) or ["--no-default"] * (not fits))]
    return (*steps, Shell(DYNAMO_INSTALL, shlex.join(command))), (REMAP_ROOT,)


def installs_dynamo(build: Build) -> bool:
    """Whether the workers install Dynamo, if they have a container."""
    return build.under_dynamo and build.recipe.dynamo.install


def behind_workers(shell: Iterable[Shell]) -> tuple[Shell, ...]:
    """Return a worker's setup for a step beside it. The worker is left to run the script, so its log has the output."""
    lock = f'"{_IN_ROOT}${{{SETUP_ROUND}-}}/setup_script.lock"'
    wait = f'n=0; until [ -e {lock} ] || [ "$n" = {_LEAD_SECONDS} ]; do sleep 1; n=$((n + 1)); done; sleep 1'
    steps: list[Shell] = []
    for step in shell:
        steps += [Shell("wait for a worker", wait)] if step.name == SETUP_SCRIPT else []
        steps += [step] if step.first or step.name in SETUP_STEPS else []
    return tuple(steps)


def _once(text: str, name: str, container: Container | None) -> Text:
    """Return shell text that runs `text` in the first step to come, while the others wait for its exit status.

    On the host that is once for each node. In a container the status is kept in the root, which is what steps share,
    under the job's mark. If the root is read-only, they share nothing that `text` could change.
    """
    if container:
        in_root = f'once="{_IN_ROOT}"; mkdir -p "$once" 2>/dev/null || once='
        folder = cat(in_root, SCRATCH, '/"$SLURM_STEP_ID"')
    else:
        folder = cat("once=", SCRATCH)
    lines = (
        f'once="$once${{{SETUP_ROUND}-}}"; mkdir -p "$once" && exec 9>"$once/{name}.lock" || exit',
        "! command -v flock >/dev/null || flock 9",
        f'if [ ! -e "$once/{name}" ]; then',
        f"  {{ {text}; }} 9>&-",
        f'  status=$?; echo "$status ${{{STEP_MARK}#*/}}" >"$once/{name}"; exit "$status"',
        "fi",
        f'exec 9>&-; read -r status step <"$once/{name}"',
        f'echo "pdctl: {name} has run in $step, whose log has its output"',
        # The job's cause is taken from the first step to fail, which should be the one that has the output.
        f'[ "$status" = 0 ] || sleep {_FOLLOW_SECONDS}; exit "$status"',
    )
    return cat("(", folder, "\n", "\n".join(lines), ")")


def dynamo_origin(build: Build) -> list[str]:
    """Return the options of the program that installs Dynamo."""
    dynamo = build.recipe.dynamo
    source = dynamo.source
    revision = source.sha or source.rev
    if revision or dynamo.top_of_tree:
        patches = [f"--patch={patch}" for patch in source.patches]
        return [f"--git={source.git or DYNAMO_REPOSITORY}", f"--rev={revision or 'HEAD'}", *patches]
    if source.wheel:
        return [f"--wheel={source.wheel}"]
    return [f"--version={source.pypi}"] if source.pypi else []


def _check_origin(build: Build) -> None:
    dynamo, spell, where = build.recipe.dynamo, build.source.spell, ("dynamo", "source")
    source, report = dynamo.source, partial(build.diagnostics.once, "error", "dynamo-source")
    named = [key for key in ("rev", "wheel", "pypi") if getattr(source, key)] + ["top_of_tree"] * dynamo.top_of_tree
    if len(named) > 1:
        keys = [spell(("dynamo", key) if key == "top_of_tree" else (*where, key)) for key in named]
        report((*where, named[0]), f"{' and '.join(keys)} each say which Dynamo to install", "keep one")
    elif (source.patches or source.git) and not dynamo.ref:
        path = (*where, "patches" if source.patches else "git")
        report(path, f"{spell(path)} needs a commit to build", "name one, or remove it")
    elif source.wheel and (source.wheel.endswith(".whl") or "/" in source.wheel):
        path = (*where, "wheel")
        report(path, f"{spell(path)} takes a version, not a file's name", "write it as 1.2.0.dev20260426")


def with_host_setup(build: Build, processes: Sequence[Step]) -> tuple[Step, ...]:
    """Make `processes` wait for a task on each node that runs the recipe's commands outside any container."""
    setup, nodes = _host_setup(build)
    tasks = [
        replace(_on_hosts(setup, setup.commands, f"host-setup-{node}", [node]), log=cat(host(node), "_host_setup.out"))
        for node in (nodes if setup.commands else ())
    ]
    names = tuple(task.name for task in tasks)
    return (*tasks, *(process if process.after else replace(process, after=names) for process in processes))


def host_teardown(build: Build) -> tuple[Step, ...]:
    setup, nodes = _host_setup(build)
    # A step cannot span the components of a heterogeneous job.
    split = build.layout.components[0]
    groups = [[node for node in nodes if (node < split) == first] for first in (True, False)]
    steps = [_on_hosts(setup, setup.teardown, f"host-teardown-{n}", group) for n, group in enumerate(groups) if group]
    # One node's failure must not keep the others from undoing their changes.
    alone = ("--kill-on-bad-exit=0",)
    return tuple(replace(step, stage="teardown", when="teardown", srun=alone) for step in steps if setup.teardown)


def _host_setup(build: Build) -> tuple[HostSetup, Sequence[int]]:
    default = None if build.mode.local else build.site.cluster.default_host_setup
    setup = (None if build.mode.rehearse else build.recipe.host_setup or default) or HostSetup()
    nodes = range(build.layout.nodes) if setup.nodes == "all" else (*build.layout.engine_nodes, *build.layout.spares)
    return setup, nodes[:1] if build.mode.local else nodes


def _on_hosts(setup: HostSetup, commands: Sequence[str], name: str, nodes: Sequence[int]) -> Step:
    shell = tuple(Shell(f"host command {number}", text) for number, text in enumerate(commands, 1))
    step = Step(name, "host-setup", "host setup", 0, ("true",), "host_teardown.out", "task", shell=shell)
    return step.on(nodes, timeout=setup.timeout_seconds, critical=not setup.ignore_failure)
