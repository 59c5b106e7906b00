"""The Plan: everything one job will do, as data, and its JSON form.

The compiler writes a Plan on the login node and the supervisor runs it in the job. It names no engine: a job is
a list of Processes that wait for one another. What cannot be known before the allocation exists is a `Ref`, a typed
hole in a `Text`, so a user's braces and dollar signs are never interpreted.

This module travels to compute nodes: standard library only, Python 3.9.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from typing import Any

from launcher import steps
from launcher.holes import Joined, Ref, Text
from launcher.steps import Container, Shell, Step

PLAN_VERSION = 1
ROLES = ("prefill", "decode", "agg")


@dataclass(frozen=True)
class Watch:
    """How long a process may be frozen, silent or stalled, and the regular expressions to look for in workers' logs."""

    stall_seconds: float = 600
    fatal: tuple[str, ...] = ()
    #: A pattern, and the phase of loading that it shows.
    phases: tuple[tuple[str, str], ...] = ()
    #: Those of `fatal` that the recipe wrote. They count even in quoted text, which the engines' own do not.
    recipes_own: tuple[str, ...] = ()
    #: What takes the place of `stall_seconds`, if it is less, once the job's work is done.
    settle_seconds: float = 60


@dataclass(frozen=True)
class Signals:
    """How the job's engines show their work, beyond what Dynamo and the usual names of metrics show."""

    #: The Prometheus series that add up to the requests that a worker holds, and that fall to 0 as soon as it is idle.
    held: tuple[str, ...] = ()
    #: Patterns for series: those that count requests but may lag, and those that move only while it works.
    request_gauges: tuple[str, ...] = ()
    work_counters: tuple[str, ...] = ()
    #: The series that move whenever its scheduler is alive, even with nothing to do.
    heartbeats: tuple[str, ...] = ()
    #: Patterns for lines of its log: it did some work, it was paused, it was resumed.
    work_lines: tuple[str, ...] = ()
    pause_lines: tuple[str, ...] = ()
    resume_lines: tuple[str, ...] = ()
    #: Sets of series that add up to the requests that wait for a role. The first set whose first series exists is used.
    prefill_queues: tuple[tuple[str, ...], ...] = ()
    decode_queues: tuple[tuple[str, ...], ...] = ()
    #: For `top`, series of which the first that exists is used: running requests, the share of the KV cache in use, and
    #: counters of tokens read and written. `name{x}` is the part of a series whose label `mode` or `stage` is x.
    running: tuple[str, ...] = ()
    kv_usage: tuple[str, ...] = ()
    prompt_tokens: tuple[str, ...] = ()
    output_tokens: tuple[str, ...] = ()
    #: For the report, likewise: requests whose KV cache is being sent, and a count of those put back for lack of room.
    transferring: tuple[str, ...] = ()
    preemptions: tuple[str, ...] = ()
    #: A counter of the prompts' tokens that were found in the cache, and then the counters that add up to all of them.
    cache_hits: tuple[tuple[str, ...], ...] = ()
    #: Histograms of a request's time: all of it, in the queue, being prefilled, having its KV cache sent, waiting for
    #: decode to set memory aside, and between two tokens. One whose name ends in `_ms` counts milliseconds.
    request_time: tuple[str, ...] = ()
    queue_time: tuple[str, ...] = ()
    prefill_time: tuple[str, ...] = ()
    transfer_time: tuple[str, ...] = ()
    allocation_time: tuple[str, ...] = ()
    token_time: tuple[str, ...] = ()

    def __add__(self, other: Signals) -> Signals:
        both = ((*getattr(self, f.name), *getattr(other, f.name)) for f in fields(self))
        return Signals(*(tuple(dict.fromkeys(items)) for items in both))

    def as_variable(self) -> dict[str, str]:
        """The supervisor gives every step this variable, since a container does not see `plan.json`."""
        return {"PDCTL_SIGNALS": json.dumps(self, default=_encode)}

    @staticmethod
    def from_environment(environ: Mapping[str, str]) -> Signals:
        signals: Signals = _decode(json.loads(environ.get("PDCTL_SIGNALS", '{"@": "Signals"}')))
        return signals


#: The roles of a benchmark's steps, and of the steps that prove and watch a deployment. All others make the deployment.
WORK_ROLES = ("benchmark", "benchmark-check", "benchmark-start", "eval", "trainer", "echo")
WATCHER_ROLES = ("canary", "profile", "watchdog", "metrics", "store-watch", "traffic")


@dataclass(frozen=True)
class Slot:
    """A worker's GPUs on one node."""

    node: int
    gpus: tuple[int, ...]


@dataclass(frozen=True)
class Worker:
    """One engine instance, on one node or several."""

    role: str
    index: int
    slots: tuple[Slot, ...]

    @property
    def name(self) -> str:
        return f"{self.role}-{self.index}"

    @property
    def leader(self) -> int:
        return self.slots[0].node

    @property
    def gpu_count(self) -> int:
        return sum(len(slot.gpus) for slot in self.slots)


@dataclass(frozen=True)
class Port:
    """`count` consecutive ports that `owner` listens on. In a floating plan `number` is an offset, unless pinned."""

    node: int
    number: int
    owner: str
    use: str
    count: int = 1
    pinned: bool = False


@dataclass(frozen=True)
class File:
    """A file that the supervisor writes, relative to the output directory, before anything starts."""

    path: str
    text: Text


@dataclass(frozen=True)
class Pinned:
    """Host memory that `owner` holds on a node."""

    node: int
    bytes: int
    owner: str
    use: str
    #: An estimate can lead to a warning, and never to a refusal.
    estimated: bool = False


@dataclass(frozen=True)
class Component:
    """The nodes that one `#SBATCH` block asks for. A heterogeneous job has several."""

    nodes: int
    options: tuple[str, ...]

    @property
    def values(self) -> dict[str, str]:
        """Each option's value, by its name without the dashes. That of a switch is empty."""
        pairs = (str(option).removeprefix("--").partition("=") for option in self.options)
        return {name: value for name, _, value in pairs}


@dataclass(frozen=True)
class Rails:
    """What a site says of its RDMA fabric. What it leaves out is chosen on each node."""

    devices: tuple[str, ...] = ()
    gid_index: int | None = None
    traffic_class: int | None = None
    #: Of several addresses on a device, use one in this network, or on an interface that matches this pattern.
    subnet: str = ""
    netdevs: str = ""


@dataclass(frozen=True)
class Setting:
    """A value about the fabric that the recipe wrote itself, under `name`. The survey verifies it.

    `kind` is its spelling: `devices`, `nccl_devices`, `ucx_devices`, `gid_index`, `interface` or `nccl_interface`.
    """

    kind: str
    name: str
    value: str
    #: Whether the job cannot work if it is wrong.
    vital: bool = True
    #: The devices that a GID index is used with, if the recipe names them.
    devices: str = ""


@dataclass(frozen=True)
class Needs:
    """What the job needs of each of `nodes`. They are surveyed as a step with this container and shell sees them."""

    nodes: tuple[int, ...]
    container: Container | None = None
    shell: tuple[Shell, ...] = ()
    srun: tuple[str, ...] = ()
    #: Paths on the host, each after what it is.
    paths: tuple[tuple[str, Text], ...] = ()
    programs: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    gpus: tuple[int, ...] = ()
    #: `chosen`: the devices that the survey chooses. `any`: a program looks for itself. `wanted`: it can do without.
    rdma: str = ""
    settings: tuple[Setting, ...] = ()
    #: The most that one process registers with each RDMA device.
    locked_bytes: int = 0


@dataclass(frozen=True)
class Survey:
    """What a job verifies before it starts anything."""

    needs: tuple[Needs, ...] = ()
    rails: Rails = Rails()
    #: Whether a worker of several nodes needs them in one NVLink domain, and whether all workers need the same.
    nvlink_workers: tuple[str, ...] = ()
    nvlink_transfer: bool = False
    #: The processes whose `mask_variable` counts among the GPUs that the job was granted.
    masked: tuple[str, ...] = ()
    mask_variable: str = "CUDA_VISIBLE_DEVICES"
    #: Kinds of problem that are only warned of.
    tolerated: tuple[str, ...] = ()
    #: How many more times the job submits itself without the nodes that are to blame, and the ids that it has had.
    retries: int = 0
    attempts: tuple[str, ...] = ()
    #: The launch's `--max-running`. Later jobs then wait for this one, and must wait for its next attempt too.
    max_running: int = 0


@dataclass(frozen=True)
class Telemetry:
    """How often each node samples its GPUs, and the node on whose clock it does."""

    interval_seconds: float
    clock_node: int
    clock_address: Text


@dataclass(frozen=True)
class Origin:
    """What a Plan was compiled from, so that `update` and `bench` can compile it again from any folder and shell."""

    #: The recipe's text, with a stand-in for each secret.
    recipe: str
    #: The folder that it was launched from, and the one that holds `configs/`.
    cwd: str
    root: str
    cluster_file: str = ""
    #: The variables of the user's shell that the compiler reads.
    environ: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """One job. The deployment is ready after `ready_after`; the job ends after `until`, or never if that is empty."""

    name: str
    nodes: int
    gpus_per_node: int
    components: tuple[Component, ...]
    workers: tuple[Worker, ...]
    processes: tuple[Step, ...]
    ready_after: tuple[str, ...] = ()
    until: tuple[str, ...] = ()
    #: Tasks that run after everything has stopped, however the job ended.
    teardown: tuple[Step, ...] = ()
    watch: Watch = Watch()
    url: Text = ""
    model: str = ""
    ports: tuple[Port, ...] = ()
    #: How many consecutive free ports the job must find; 0 if its ports are fixed.
    port_window: int = 0
    files: tuple[File, ...] = ()
    host_memory: tuple[Pinned, ...] = ()
    host_memory_limit: int | None = None
    #: The variables of the batch script, which every step inherits.
    env: Mapping[str, Text] = field(default_factory=dict)
    #: Host directories that must exist before submission.
    directories: tuple[str, ...] = ()
    output_root: str = ""
    #: The nodes' own interpreter, and the interface that their addresses come from (default: their host names).
    python: str = "python3"
    interface: str = ""
    survey: Survey = Survey()
    local: bool = False
    rehearsal: bool = False
    signals: Signals = Signals()
    #: The type of benchmark that the job runs, and the file in `logs/` that gets the samples of its metrics.
    benchmark: str = ""
    metrics_file: str = ""
    telemetry: Telemetry | None = None
    #: The share of a point's requests that may fail without making it invalid.
    max_failure_rate: float = 0
    #: Tasks that run once the work is done, while the deployment is still up. If one fails, so does the job.
    closing: tuple[Step, ...] = ()
    #: The same job with a window of ports, which runs in its place if another job on its nodes has the usual ones.
    with_other_ports: Plan | None = None
    #: The recipe's other benchmarks, each as the Plan of a job that has only that one.
    later: tuple[Plan, ...] = ()
    #: After its benchmarks or a failure, the job stays until it has been idle for this long. Then `parting` runs.
    keep_seconds: float = 0
    parting: tuple[Step, ...] = ()
    #: The id of the Slurm job that it runs in, if that is the user's own allocation.
    allocation: str = ""
    #: A job that has this takes requests.
    origin: Origin | None = None
    #: What changes when an image's file does, by its path, or what the workers set up in it, under `setup`.
    stamps: Mapping[str, str] = field(default_factory=dict)
    #: For the folder of a later benchmark or revision: its lock file, and its `<job id>.json`.
    lock_file: str = ""
    metadata: Text = ""
    #: As JSON: what the login node knew of the job's provenance, and the `lock` block that it was launched from.
    provenance: str = ""
    locked: str = ""


_TYPES = {name: cls for name, cls in (vars(steps) | globals()).items() if isinstance(cls, type) and is_dataclass(cls)}
_TYPES |= {"Joined": Joined, "Ref": Ref, "Process": Step}


def dumps(plan: Plan) -> str:
    return json.dumps({"version": PLAN_VERSION, "plan": plan}, default=_encode, indent=1) + "\n"


def loads(text: str) -> Plan:
    """Read `plan.json`. Raises ValueError if it is damaged, or from a newer pdctl."""
    stored = json.loads(text)
    if not isinstance(stored, dict) or not isinstance(stored.get("version"), int):
        raise ValueError("not a pdctl plan")
    if stored["version"] > PLAN_VERSION:
        raise ValueError(f"a plan of version {stored['version']} needs a newer pdctl")
    try:
        plan = _decode(stored["plan"])
    except (KeyError, TypeError) as error:
        raise ValueError(f"a damaged plan: {error}") from error
    if not isinstance(plan, Plan):
        raise ValueError("not a pdctl plan")
    return plan


def _encode(value: Any) -> dict[str, Any]:
    # Defaults are left out, so a field's default is part of the stored format and never changes.
    stored = {"@": type(value).__name__}
    for f in fields(value):
        default = f.default if f.default_factory is MISSING else f.default_factory()
        if getattr(value, f.name) != default:
            stored[f.name] = getattr(value, f.name)
    return stored


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decode, value))
    if not isinstance(value, dict):
        return value
    items = {key: _decode(item) for key, item in value.items() if key != "@"}
    return _TYPES[value["@"]](**items) if "@" in value else items
