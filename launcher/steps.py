"""A step: one command of a job, with where it runs, what it waits for, and how it shows that it is ready.

This module travels to compute nodes: standard library only, Python 3.9.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from launcher.holes import OUTPUT_DIR, PYTHON, Text, cat

#: A line of a reporting process's log that starts with this holds one JSON object for `events.jsonl`.
REPORT_PREFIX = "@pdctl "
#: The variable by which a process shows which job and step it belongs to.
STEP_MARK = "PDCTL_STEP"
#: The variable that says when a step in a container began: a start time in clock ticks, and a process id.
STEP_BEGAN = "PDCTL_STEP_BEGAN"
#: The variable by which an update has the setup script run again: a new folder for the record that it has run.
SETUP_ROUND = "PDCTL_SETUP_ROUND"
#: The variable that holds the API key of the job's servers, if the recipe gives them one.
API_KEY = "PDCTL_API_KEY"
#: The variable that names the job's Dynamo namespace, where other jobs may share its discovery.
NAMESPACE = "PDCTL_NAMESPACE"
#: The names of the Shell steps that change what is installed where a process runs.
SETUP_SCRIPT, DYNAMO_INSTALL = SETUP_STEPS = ("setup_script", "dynamo install")
BUNDLE = "runtime.pyz"
BUNDLE_IN_CONTAINER = f"/pdctl/{BUNDLE}"


@dataclass(frozen=True)
class Probe:
    """One condition of a process being ready.

    `tcp`: `target` (host:port) accepts a connection. `http`: the URL `target` answers with status `value`.
    `metric`: the Prometheus series `name` at the URL `target` is at least `value`. `log`: a line of the process's
    log matches the regular expression `target`. `file`: the file `target` exists.
    """

    kind: str
    target: Text
    value: int = 0
    name: str = ""


@dataclass(frozen=True)
class Mount:
    """A path on the host, and where a container sees it."""

    source: Text
    target: Text
    flags: str = ""


@dataclass(frozen=True)
class Container:
    """The image that a process runs in."""

    image: str
    mounts: tuple[Mount, ...] = ()


@dataclass(frozen=True)
class Shell:
    """Shell text that runs before a command, in the same shell, after the exports unless it is `first`."""

    name: str
    text: Text
    first: bool = False


@dataclass(frozen=True)
class Restart:
    """How often a worker is started again after it fails, or `always` after any exit. The pause doubles each time."""

    always: bool
    attempts: int
    pause: float
    longest_pause: float
    #: What shows that a worker serves again, if its process has no probes of its own.
    probes: tuple[Probe, ...] = ()


@dataclass(frozen=True)
class Results:
    """The folder of `logs/` that a benchmark writes its points into, and their concurrencies if those are planned."""

    folder: str
    concurrencies: tuple[int, ...] = ()


@dataclass(frozen=True)
class Step:
    """One job step. It starts once everything in `after` is ready, or has finished if that is a task.

    A `service` must run until it is stopped: any exit is a failure. A `task` must exit with 0. Neither fails the
    job unless it is `critical`. Stages stop in the reverse of the order in which they first appear in the Plan.
    """

    name: str
    role: str
    stage: str
    node: int
    argv: tuple[Text, ...]
    log: Text
    kind: str = "service"
    env: Mapping[str, Text] = field(default_factory=dict)
    unset: tuple[str, ...] = ()
    shell: tuple[Shell, ...] = ()
    gpus: tuple[int, ...] = ()
    container: Container | None = None
    after: tuple[str, ...] = ()
    probes: tuple[Probe, ...] = ()
    #: Seconds for the probes to pass, or for a task to finish. 0 is no limit.
    timeout: float = 0
    #: Seconds between SIGTERM and SIGKILL.
    stop_seconds: float = 30
    critical: bool = True
    restart: Restart | None = None
    #: The worker that this process is a part of.
    worker: str = ""
    #: An MPI step also covers `more_nodes`, with `tasks` tasks in all.
    more_nodes: tuple[int, ...] = ()
    tasks: int = 1
    srun: tuple[str, ...] = ()
    #: Whether its log carries lines for the job's record (see `REPORT_PREFIX`).
    reports: bool = False
    results: Results | None = None


def logs_dir(container: Container | None) -> Text:
    """Return the job's `logs/` as a process in `container` names it."""
    return "/logs" if container else cat(OUTPUT_DIR, "/logs")


def program(name: str, container: Container | None = None, python: Text = PYTHON) -> tuple[Text, ...]:
    """Return the start of the command that runs one of `launcher.programs`."""
    return ("python3", BUNDLE_IN_CONTAINER, name) if container else (python, cat(OUTPUT_DIR, f"/{BUNDLE}"), name)
