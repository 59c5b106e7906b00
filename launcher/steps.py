"""A step: one command of a job, with where it runs, what it waits for, and how it shows that it is ready.

This module travels to compute nodes: standard library only, Python 3.9.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field
from typing import Any, Literal

from launcher.holes import LOGS, OUTPUT_DIR, PYTHON, Text, cat
from launcher.values import Value, replace

#: The names of the Shell steps that change what is installed where a process runs.
SETUP_SCRIPT, DYNAMO_INSTALL = SETUP_STEPS = ("setup_script", "dynamo install")
#: The stage of all that may send requests to the deployment.
CLIENTS = "workload"
BUNDLE = "runtime.pyz"
BUNDLE_IN_CONTAINER = f"/pdctl/{BUNDLE}"
UNPACK = "unpack"
#: The steps that prove that a deployment serves, that tell its routers of its workers, and that show a node's life.
CANARY, REROUTE, HEARTBEAT = "canary", "reroute", "heartbeat"
#: The step that ends a job whose supervisor's node is lost.
DEPUTY = "deputy"
#: The step that reports frozen processes, and kills what the job leaves behind. Its stage stops last.
SENTINEL = "sentinel"


class Probe(Value):
    """One condition of a process being ready.

    `tcp`: `target` (host:port) accepts a connection. `http`: the URL `target` answers with status `value`.
    `metric`: the Prometheus series `name` at the URL `target` is at least `value`. `log`: a line of the process's
    log matches the regular expression `target`. `file`: the file `target` exists. `login`: the etcd at the URL `target`
    asks for the job's password; this probe makes it do so.
    """

    kind: str
    target: Text
    value: int = 0
    name: str = ""


class Mount(Value):
    """A path on the host, and where a container sees it."""

    source: Text
    target: Text
    flags: str = ""


class Container(Value):
    """The image that a process runs in."""

    image: str
    mounts: tuple[Mount, ...] = ()

    def on_host(self, path: str) -> Text | None:
        """Return the host's name for an absolute path in the container, if a mount has it."""
        targets = {str(mount.target).rstrip("/"): mount.source for mount in self.mounts}
        target = max((target for target in targets if f"{path}/".startswith(f"{target}/")), key=len, default=None)
        return None if target is None else cat(targets[target], path.removeprefix(target))


class Shell(Value):
    """Shell text that runs before a command, in the same shell, after the exports unless it is `first`."""

    name: str
    text: Text
    first: bool = False


class Restart(Value):
    """How often a worker is started again after it fails, or `always` after any exit. The pause doubles each time."""

    always: bool
    attempts: int
    pause: float
    longest_pause: float
    #: What shows that a worker serves again, if its process has no probes of its own.
    probes: tuple[Probe, ...] = ()


#: A `service` runs until it is stopped, so any exit is a failure. A `task` must exit with 0. A `check` is a task that
#: proves what its owner does, and a `watcher` a service that observes it. A deployment's start anew in each update.
Kind = Literal["service", "task", "check", "watcher"]
#: What a step does not outlive.
Owner = Literal["job", "deployment", "benchmark"]
#: `start`: with its owner. `closing`: once the benchmark's work is done. `parting`: before an idle job ends.
#: `teardown`: after all has stopped, however the job ended. `needed`: whenever the supervisor has need of it, with the
#: arguments and on those of its nodes that the occasion calls for.
When = Literal["start", "closing", "parting", "teardown", "needed"]


class Step(Value):
    """One job step. It starts once everything in `after` is ready, or has finished if that is a task.

    It fails the job only if it is `critical`. Stages stop in the reverse of the order in which they first appear in
    the Plan. `role` is what people call it, and decides nothing of its life.
    """

    name: str
    role: str
    stage: str
    node: int
    argv: tuple[Text, ...]
    log: Text
    kind: Kind = "service"
    owner: Owner = "deployment"
    when: When = "start"
    #: The index of its benchmark in the Plan, if a benchmark owns it.
    benchmark: int = 0
    env: Mapping[str, Text] = field(default_factory=dict)
    unset: tuple[str, ...] = ()
    shell: tuple[Shell, ...] = ()
    gpus: tuple[int, ...] = ()
    container: Container | None = None
    #: Whether it may install packages, and so must not share its container's files with the workers.
    installs: bool = False
    after: tuple[str, ...] = ()
    probes: tuple[Probe, ...] = ()
    #: Seconds for the probes to pass, or for a task to finish. 0 is no limit.
    timeout: float = 0
    #: Seconds between SIGTERM and SIGKILL.
    stop_seconds: float = 30
    critical: bool = True
    #: Whether a critical service that has been ready may exit with 0.
    may_finish: bool = False
    restart: Restart | None = None
    #: The worker that this process is a part of.
    worker: str = ""
    #: A role whose restart it does not survive, so that an update restarts it too.
    restarts_with: str = ""
    #: Whether a benchmark's client can be stopped and started again, and then keeps the points that it has.
    resumes: bool = False
    #: The Plan's file that lists the servers behind it, one to a line. It reads that again on SIGHUP.
    upstreams: str = ""
    #: An MPI step also covers `more_nodes`, with `tasks` tasks in all.
    more_nodes: tuple[int, ...] = ()
    tasks: int = 1
    srun: tuple[str, ...] = ()
    #: Whether its log carries lines for the job's record (see `REPORT_PREFIX`).
    reports: bool = False

    @property
    def is_task(self) -> bool:
        return self.kind in ("task", "check")

    @property
    def serves(self) -> bool:
        """Whether it is a part of the deployment itself, which an update keeps unless it has changed."""
        return self.owner == "deployment" and self.kind in ("service", "task") and self.when == "start"

    @property
    def is_load(self) -> bool:
        """Whether it is what a benchmark is for: its client, an evaluation or a trainer."""
        return self.owner == "benchmark" and self.kind == "task"

    @property
    def is_spread(self) -> bool:
        """Whether it is one task on each of several nodes, of which none needs the others."""
        return bool(self.more_nodes) and not self.worker

    @property
    def follows_plan(self) -> bool:
        """Whether it runs as its Plan has it. The supervisor completes the others' commands."""
        return self.when != "needed" or (self.owner, self.kind) == ("deployment", "watcher")

    @property
    def nodes(self) -> tuple[int, ...]:
        return (self.node, *self.more_nodes)

    def on(self, nodes: Sequence[int], **changes: Any) -> Step:
        """Return it as one task on each of `nodes`."""
        return replace(self, node=nodes[0], more_nodes=tuple(nodes[1:]), tasks=len(nodes), **changes)

    def waiting_for(self, names: Iterable[str]) -> Step:
        return replace(self, after=(*self.after, *names))


def logs_dir(container: Container | None) -> Text:
    """Return the job's `logs/` as a process in `container` names it."""
    return "/logs" if container else LOGS


def program(name: str, container: Container | None = None, python: Text = PYTHON) -> tuple[Text, ...]:
    """Return the start of the command that runs one of `launcher.programs`."""
    return ("python3", BUNDLE_IN_CONTAINER, name) if container else (python, cat(OUTPUT_DIR, f"/{BUNDLE}"), name)


def own_step(name: str, kind: Kind, node: int, argv: Iterable[Text], **more: Any) -> Step:
    """Return a step that runs one of pdctl's programs on the host. Its role and its log are named after it."""
    named: dict[str, Any] = {"role": name, "stage": CLIENTS, "log": f"{name.replace('-', '_')}.out", "reports": True}
    return Step(name, node=node, argv=tuple(argv), kind=kind, **named | more)


def without(process: Step, is_absent: Callable[[Text], bool]) -> Step:
    """Return the step less its absent variables and words. A word takes its flag with it."""
    argv: list[Text] = []
    for word in process.argv:
        if not is_absent(word):
            argv.append(word)
        elif argv and not str(word).startswith("-") and str(argv[-1]).startswith("--"):
            argv.pop()
    return replace(process, argv=tuple(argv), env={k: v for k, v in process.env.items() if not is_absent(v)})
