"""What the search is asked, what it asks to have run, and what it is told of each run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from launcher.measure.auto import Search
from launcher.measure.curves import Measurement
from launcher.measure.limits import Limits
from launcher.sizing.outlook import Outlook
from launcher.values import Value, replace

Role = Literal["prefill", "decode", "aggregated"]
#: A profile measures shapes in a small job. A probe checks a runner-up with a few points. A deployment seeks a winner.
#: A low trial is a further profile, from concurrency 1 up, for a limit that nothing has met.
#: A refinement measures a leader many times more, where TTFT is too noisy to say how near its limit it may go.
#: For sessions, a split is only screened, and the winner is then confirmed with full points.
Purpose = Literal["profile", "low", "probe", "deploy", "refine", "screen", "confirm"]
#: Why a search ended.
Stop = Literal["nothing_better", "not_worth_it", "exhausted", "trials", "budget"]


@dataclass(frozen=True, order=True)
class WorkerShape:
    """One way to run a worker. A name need only be unique within its role."""

    role: Role
    name: str
    #: The GPUs of one worker.
    gpus: int


class Split(Value):
    """A deployment. An aggregated one has its shape in `decode`, and no `prefill`."""

    prefill: WorkerShape | None
    prefill_workers: int
    decode: WorkerShape
    decode_workers: int
    #: One of the names under `tune.frontend`, or nothing for the recipe's own.
    frontend: str = ""

    @property
    def shapes(self) -> tuple[WorkerShape, ...]:
        return (self.prefill, self.decode) if self.prefill else (self.decode,)

    @property
    def gpus(self) -> int:
        prefill = self.prefill.gpus * self.prefill_workers if self.prefill else 0
        return self.decode.gpus * self.decode_workers + prefill

    def workers(self, shape: WorkerShape) -> int:
        return self.prefill_workers if shape.role == "prefill" else self.decode_workers

    @property
    def name(self) -> str:
        """Such as `p10xtp4-d1xdep32`, or `a2xtp8` for an aggregated one. The frontend's name comes last."""
        last = f"{self.decode_workers}x{self.decode.name}" + (f"-{self.frontend}" if self.frontend else "")
        return f"p{self.prefill_workers}x{self.prefill.name}-d{last}" if self.prefill else f"a{last}"


class SessionTerms(Value):
    """What a search for sessions is told beside the rest. Its `isl` and `osl` are the means of a turn."""

    outlook: Callable[[Split], Outlook]
    #: The seconds of a full point, of a screen, and of a session's mean pause.
    full_seconds: float
    screen_seconds: float
    pause: float
    #: The limit on a whole request's time for each token of its answer.
    e2e_ms: float | None = None
    full_points: int = Search.full_points


class SearchProblem(Value):
    shapes: tuple[WorkerShape, ...]
    #: The most GPUs that one split may use.
    gpus: int
    isl: int
    osl: int
    ttft_ms: float | None = None
    #: Each limit gets its own answer. None stands for no limit.
    tpot_ms: tuple[float | None, ...] = (None,)
    max_gpu_hours: float | None = None
    #: The splits that can start, each with the GPUs that its job is charged for. None allows all of `every_split`.
    splits: Mapping[Split, int] | None = None
    #: The fewest GPUs that an answer may use. Profiles may use fewer.
    least_gpus: int = 0
    #: The benchmark's lengths are spread evenly from this share of `isl` and `osl` up to all of them.
    range_ratio: float = 0.8
    #: The requests of a point, its warm-up included, as a multiple of its concurrency. It only affects costs.
    rounds: float = 12
    #: How long a job is assumed to take to start, until one has been seen.
    load_minutes: float = 20
    #: No point is predicted or measured above this concurrency.
    most_concurrency: int = Search.most
    frontends: tuple[str, ...] = ("",)
    sessions: SessionTerms | None = None

    def every_split(self) -> list[Split]:
        """Return all the splits that fit in `gpus`, whether or not they can start."""
        found = []
        prefills = [shape for shape in self.shapes if shape.role == "prefill"]
        for shape in self.shapes:
            for workers in range(1, self.gpus // shape.gpus + 1):
                if shape.role == "aggregated":
                    found.append(Split(None, 0, shape, workers))
                for prefill in prefills if shape.role == "decode" else ():
                    most = (self.gpus - workers * shape.gpus) // prefill.gpus
                    found += [Split(prefill, count, shape, workers) for count in range(1, most + 1)]
        return [replace(split, frontend=name) if name else split for split in found for name in self.frontends]

    def startable(self) -> list[Split]:
        return [split for split in self.every_split() if self.splits is None or split in self.splits]

    def charged(self, split: Split) -> int:
        return (self.splits or {}).get(split, split.gpus)

    def limits(self, tpot_ms: float | None) -> Limits:
        whole = self.sessions and self.sessions.e2e_ms
        return replace(Limits.in_ms(self.ttft_ms, tpot_ms), e2e_norm_tpot=whole / 1000 if whole else None)

    @property
    def mean_osl(self) -> float:
        return self.osl * (1 + self.range_ratio) / 2

    def tokens_per_gpu(self, split: Split, throughput: float) -> float:
        """Return the input and output tokens a second for each GPU, at so many requests a second."""
        return throughput * (self.isl + self.osl) * (1 + self.range_ratio) / 2 / split.gpus


class TrialBenchmark(Value):
    """One entry of a trial's `benchmark` list, at the problem's `isl`. It has either `concurrencies` or a `search`."""

    osl: int
    concurrencies: tuple[int, ...] = ()
    #: Its limits are the search's own, and differ from the problem's.
    search: Search | None = None

    @property
    def most_points(self) -> int:
        return self.search.points if self.search else len(self.concurrencies)


class Trial(Value):
    """One job."""

    #: Unique in a run, and the same whenever the same history leads to this trial: `deploy-p8xtp1-d2xtp4`.
    key: str
    purpose: Purpose
    split: Split
    #: They run in order, on one deployment.
    benchmarks: tuple[TrialBenchmark, ...]
    #: What it is expected to cost, on the high side.
    gpu_hours: float = 0
    #: The problem's TPOT limits that it is run for, one for each benchmark. A profile has none.
    tpot_ms: tuple[float | None, ...] = ()
    #: What was predicted for each of those limits.
    predicted: tuple[Measurement | None, ...] = ()

    @property
    def is_profile(self) -> bool:
        return self.purpose in ("profile", "low")


class TrialFailure(Value):
    #: As in the job's verdict, such as `gpu_memory_exhausted`.
    kind: str
    #: The role to blame, if it is known.
    role: Role | None = None
    #: A node or the cluster was at fault. Nothing is blamed, and the split may be tried twice more.
    is_transient: bool = False
    #: The point at which it failed, if it failed at one: its concurrency, and its place in the trial's `benchmarks`.
    concurrency: int | None = None
    benchmark: int = 0


class TrialOutcome(Value):
    trial: Trial
    #: For each benchmark, its valid, undisturbed readings from before any failure, in the order measured.
    readings: tuple[tuple[Measurement, ...], ...] = ()
    gpu_hours: float = 0
    failure: TrialFailure | None = None


class Preview(Value):
    """What `--dry-run` shows."""

    candidates: tuple[Split, ...]
    #: The most trials that can follow the first if none fails.
    most_further_trials: int
    #: What all of them would cost on the largest split, or `max_gpu_hours` if that is less.
    most_gpu_hours: float
