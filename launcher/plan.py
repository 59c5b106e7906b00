"""The Plan: everything one job will do, as data.

The compiler writes a Plan on the login node and the supervisor runs it in the job. It names no engine: a job is a list
of steps that wait for one another. This module travels to compute nodes: standard library only, Python 3.9.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import field
from typing import Any

from launcher.holes import IF_MOVED, Ref, Text, map_holes, parts_of
from launcher.steps import Container, Shell, Step, When, without
from launcher.values import Value, replace

ROLES = ("prefill", "decode", "agg")


class Watch(Value):
    """How long a process may be frozen, silent or stalled, and the regular expressions to look for in workers' logs."""

    stall_seconds: float = 600
    fatal: tuple[str, ...] = ()
    #: A pattern, and the phase of loading that it shows.
    phases: tuple[tuple[str, str], ...] = ()
    #: Those of `fatal` that the recipe wrote. They count even in quoted text, which the engines' own do not.
    recipes_own: tuple[str, ...] = ()
    #: What takes the place of `stall_seconds`, if it is less, once the job's work is done.
    settle_seconds: float = 60


class Signals(Value):
    """How the job's engines show their work, beyond what Dynamo and the usual names of metrics show."""

    #: The Prometheus series that add up to the requests that a worker holds, and that fall to 0 as soon as it is idle.
    held: tuple[str, ...] = ()
    #: Patterns for series: those that count requests but may lag, and those that move only while it works.
    request_gauges: tuple[str, ...] = ()
    work_counters: tuple[str, ...] = ()
    #: The series that move whenever its scheduler is alive, even with nothing to do.
    heartbeats: tuple[str, ...] = ()
    #: Counters that move whenever the scheduler goes round its loop, even while all of its requests wait for a peer.
    turns: tuple[str, ...] = ()
    #: Patterns for the counters that clients' requests move, and health checks do not.
    client_counters: tuple[str, ...] = ()
    #: Pages of JSON that tell its load: a path, the key of any list of ranks, and the fields that count requests.
    load_pages: tuple[tuple[str, ...], ...] = ()
    #: Patterns for lines of its log: one whose group is the size of a decode batch.
    batch_lines: tuple[str, ...] = ()
    #: Likewise: it did some work, it was paused, it was resumed.
    work_lines: tuple[str, ...] = ()
    pause_lines: tuple[str, ...] = ()
    resume_lines: tuple[str, ...] = ()
    #: Sets of series that add up to the requests that wait for a role. The first set whose first series exists is used.
    prefill_queues: tuple[tuple[str, ...], ...] = ()
    decode_queues: tuple[tuple[str, ...], ...] = ()
    #: For `top`, series of which the first that exists is used: running requests, the share of the KV cache in use, and
    #: counters of tokens read and written. `name{x}` is the part of a series that has a label with the value x.
    running: tuple[str, ...] = ()
    kv_usage: tuple[str, ...] = ()
    prompt_tokens: tuple[str, ...] = ()
    output_tokens: tuple[str, ...] = ()
    #: For the report, likewise: requests whose KV cache is being sent, and a count of those put back for lack of room.
    transferring: tuple[str, ...] = ()
    preemptions: tuple[str, ...] = ()
    #: A counter of the prompts' tokens that were found in the cache, and then the counters that add up to all of them.
    cache_hits: tuple[tuple[str, ...], ...] = ()
    #: Counters of those that were found on the GPU, in host memory and in a store.
    gpu_hits: tuple[str, ...] = ()
    host_hits: tuple[str, ...] = ()
    store_hits: tuple[str, ...] = ()
    #: A counter of the tokens that it asked a store for, and those that add up to the ones that found no room.
    store_fetches: tuple[str, ...] = ()
    wasted_fetches: tuple[str, ...] = ()
    #: Gauges of the tokens that one rank can hold on its GPU, and in host memory.
    gpu_pool: tuple[str, ...] = ()
    host_pool: tuple[str, ...] = ()
    #: Histograms of a request's time: all of it, in the queue, being prefilled, having its KV cache sent, waiting for
    #: decode to set memory aside, and between two tokens. One whose name ends in `_ms` counts milliseconds.
    request_time: tuple[str, ...] = ()
    queue_time: tuple[str, ...] = ()
    prefill_time: tuple[str, ...] = ()
    transfer_time: tuple[str, ...] = ()
    allocation_time: tuple[str, ...] = ()
    token_time: tuple[str, ...] = ()

    def __add__(self, other: Signals) -> Signals:
        return Signals(*(tuple(dict.fromkeys((*own, *getattr(other, name)))) for name, own in vars(self).items()))

    def as_variable(self) -> dict[str, str]:
        """The supervisor gives every step this variable, since a container does not see `plan.json`."""
        return {"PDCTL_SIGNALS": json.dumps({name: value for name, value in vars(self).items() if value})}

    @staticmethod
    def from_environment(environ: Mapping[str, str]) -> Signals:
        return Signals(**json.loads(environ.get("PDCTL_SIGNALS", "{}")))


class Slot(Value):
    """A worker's GPUs on one node."""

    node: int
    gpus: tuple[int, ...]


class Worker(Value):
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


class Port(Value):
    """`count` consecutive ports that `owner` listens on. A `pinned` one is the recipe's choice, and never floats."""

    node: int
    number: int
    owner: str
    use: str
    count: int = 1
    pinned: bool = False


class File(Value):
    """A file that the supervisor writes, relative to the output directory, before anything starts."""

    path: str
    text: Text


class Pinned(Value):
    """Host memory that `owner` holds on a node."""

    node: int
    bytes: int
    owner: str
    use: str
    #: An estimate can lead to a warning, and never to a refusal.
    estimated: bool = False
    #: Whether the amount is not known. `bytes` is then 0.
    is_unknown: bool = False


class Component(Value):
    """The nodes that one `#SBATCH` block asks for. A heterogeneous job has several."""

    nodes: int
    options: tuple[str, ...]

    @property
    def values(self) -> dict[str, str]:
        """Each option's value, by its name without the dashes. That of a switch is empty."""
        pairs = (str(option).removeprefix("--").partition("=") for option in self.options)
        return {name: value for name, _, value in pairs}


class Rails(Value):
    """What a site says of its RDMA fabric. What it leaves out is chosen on each node."""

    devices: tuple[str, ...] = ()
    gid_index: int | None = None
    traffic_class: int | None = None
    #: Of several addresses on a device, use one in this network, or on an interface that matches this pattern.
    subnet: str = ""
    netdevs: str = ""


class Setting(Value):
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


class Needs(Value):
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


class Survey(Value):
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
    #: Kinds that the hosts' setup may be there to mend. They count only if they are still found after it.
    until_setup: tuple[str, ...] = ()


class Origin(Value):
    """What a Plan was compiled from, so that `update` and `bench` can compile it again from any folder and shell."""

    #: The recipe's text, with a stand-in for each secret.
    recipe: str
    #: The folder that it was launched from, and the one that holds `configs/`.
    cwd: str
    root: str
    cluster_file: str = ""
    #: The variables of the user's shell that the compiler reads.
    environ: Mapping[str, str] = field(default_factory=dict)


class JobSettings(Value):
    """What is settled when a job is submitted. It outlasts every update."""

    components: tuple[Component, ...]
    output_root: str = ""
    #: The nodes' own interpreter.
    python: str = "python3"
    #: After its benchmarks or a failure, the job stays until it has been idle for this long.
    keep_seconds: float = 0
    #: The id of the Slurm job that it runs in, if that is the user's own allocation.
    allocation: str = ""
    #: How many more times the job submits itself without the nodes that are to blame, and the ids that it has had.
    retries: int = 0
    attempts: tuple[str, ...] = ()
    #: The launch's `--max-running`. Later jobs then wait for this one, and must wait for its next attempt too.
    max_running: int = 0


class Recovery(Value):
    """How a job outlives a node. Slurm is told not to end it then."""

    #: The nodes that it cannot lose: those of discovery and the store's master, and that of its public address.
    fixed: tuple[int, ...] = ()
    #: The nodes that stand by to take another's place.
    spares: tuple[int, ...] = ()


class Routing(Value):
    """How requests are spread over the prefix caches of the workers that read prompts."""

    #: Each data-parallel rank has a cache of its own. 0 is not known.
    caches: int = 0
    #: If nothing keeps a session with its cache: what to set so that it does.
    fix: str = ""


class PredictedHits(Value):
    """The share of a point's prompts that `pdctl size` expected from a cache, and its range over likely speeds."""

    concurrency: int
    total: float
    low: float
    high: float


class PlannedBenchmark(Value):
    """A benchmark is over when the steps in `until` have ended. With none, the job only serves."""

    type: str = "manual"
    until: tuple[str, ...] = ()
    #: The folder of `logs/` that it writes its points into, their concurrencies if those are planned, and its traffic.
    folder: str = ""
    concurrencies: tuple[int, ...] = ()
    traffic: str = ""
    #: The share of a point's requests that may fail without making it invalid.
    max_failure_rate: float = 0
    #: For a folder that the job itself makes: its lock file, and as JSON its `<job id>.json`.
    lock_file: str = ""
    metadata: str = ""
    predicted_hits: tuple[PredictedHits, ...] = ()


class Plan(Value):
    """A job's settings, one deployment, which is ready after `ready_after`, and the benchmarks that run on it."""

    name: str
    nodes: int
    gpus_per_node: int
    job: JobSettings
    workers: tuple[Worker, ...]
    steps: tuple[Step, ...]
    ready_after: tuple[str, ...] = ()
    benchmarks: tuple[PlannedBenchmark, ...] = (PlannedBenchmark(),)
    local: bool = False
    rehearsal: bool = False
    #: What all of its results are marked with.
    marks: tuple[str, ...] = ()
    url: Text = ""
    model: str = ""
    #: If the ports `float`, the numbers of those that are not pinned are offsets into a window that the job finds.
    ports: tuple[Port, ...] = ()
    ports_float: bool = False
    #: What takes the place of `ports`, and floats, if another job on its nodes has the usual ones.
    moved_ports: tuple[Port, ...] = ()
    files: tuple[File, ...] = ()
    host_memory: tuple[Pinned, ...] = ()
    host_memory_limit: int | None = None
    #: The variables of the batch script, which every step inherits.
    env: Mapping[str, Text] = field(default_factory=dict)
    #: Host directories that must exist before submission.
    directories: tuple[str, ...] = ()
    #: The interface that the nodes' addresses come from (default: their host names).
    interface: str = ""
    survey: Survey = Survey()
    recovery: Recovery | None = None
    watch: Watch = Watch()
    signals: Signals = Signals()
    routing: Routing = Routing()
    #: The file in `logs/` that gets the samples of the workers' metrics, and the time between samples of their GPUs.
    metrics_file: str = ""
    gpu_sample_seconds: float = 0
    #: A job that has this takes requests.
    origin: Origin | None = None
    #: What changes when an image's file does, by its path, or what the workers set up in it, under `setup`.
    stamps: Mapping[str, str] = field(default_factory=dict)
    #: The permission bits that the output directory must not have.
    closed_to: int = 0
    #: As JSON: what the login node knew of the job's provenance, and the `lock` block that it was launched from.
    provenance: str = ""
    locked: str = ""
    #: As JSON: the recipe's settings with their lines, for the advice in a cause.
    settings: str = ""

    @property
    def benchmark(self) -> PlannedBenchmark:
        """The first, which starts with the deployment."""
        return self.benchmarks[0]

    @property
    def spares(self) -> tuple[int, ...]:
        return self.recovery.spares if self.recovery else ()

    @property
    def port_window(self) -> int:
        """How many consecutive free ports the job must find."""
        return max((port.number + port.count for port in self.ports if self.ports_float and not port.pinned), default=0)

    @property
    def fixed_ports(self) -> list[Port]:
        return [port for port in self.ports if port.pinned or not self.ports_float]

    @property
    def node_needs(self) -> list[Needs]:
        stated = {node: needs for needs in self.survey.needs for node in needs.nodes}
        return [stated.get(node, Needs(())) for node in range(self.nodes)]

    def at(self, when: When, role: str = "") -> list[Step]:
        return [step for step in self.steps if step.when == when and role in ("", step.role)]

    def memory_by_node(self) -> list[tuple[int, list[str]]]:
        """Return the bytes that are known to be pinned on each node, and the uses that this sum lacks."""
        sums, lacking = [0] * self.nodes, [dict[str, None]() for _ in range(self.nodes)]
        for pinned in self.host_memory:
            sums[pinned.node] += pinned.bytes
            if pinned.is_unknown:
                lacking[pinned.node][pinned.use] = None
        return list(zip(sums, map(list, lacking)))

    def with_steps(self, steps: Iterable[Step], *more: Step) -> Plan:
        return replace(self, steps=(*steps, *more))

    def with_job(self, **changes: Any) -> Plan:
        return replace(self, job=replace(self.job, **changes))

    def with_only(self, index: int) -> Plan:
        """Return the Plan of a job that has one of these benchmarks alone."""
        own = (step for step in self.steps if step.owner != "benchmark" or step.benchmark == index)
        steps = tuple(replace(step, benchmark=0) if step.benchmark else step for step in own)
        return replace(self, steps=steps, benchmarks=(self.benchmarks[index],))

    def settled(self, has_moved: bool = False) -> Plan:
        """Return it with its movable ports at their usual numbers, or in a window."""
        if not self.moved_ports:
            return self

        def settle(hole: Ref) -> Text:
            if hole.usual:
                return replace(hole, usual="") if has_moved else hole.usual
            return "" if hole == IF_MOVED else hole

        steps = (without(step, lambda text: not has_moved and IF_MOVED in parts_of(text)) for step in self.steps)
        plan = replace(self, steps=tuple(steps), moved_ports=())
        plan = replace(plan, ports=self.moved_ports, ports_float=True) if has_moved else plan
        return map_holes(plan, settle)
