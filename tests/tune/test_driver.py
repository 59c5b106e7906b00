"""The driver against jobs that are only imagined: its budget, its retries, and resuming after a crash at any step."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace

import pytest

from launcher.diagnostics import Diagnostic
from launcher.measure.auto import next_concurrency
from launcher.measure.curves import Measurement
from launcher.tune.answers import answers
from launcher.tune.driver import BY_DRIVER, BY_SLURM, Driver, allot
from launcher.tune.journal import Journal, Result, read_journal, write_journal
from launcher.tune.trials import SearchProblem, Split, Trial, TrialFailure, WorkerShape

PREFILL, SMALL, LARGE = (
    WorkerShape("prefill", "p", 2),
    WorkerShape("decode", "small", 2),
    WorkerShape("decode", "large", 4),
)
PROBLEM = SearchProblem((PREFILL, SMALL, LARGE), 8, 1000, 100, 2000, (20,), load_minutes=5)


class Crash(BaseException):
    pass


def measure(trial, benchmark):
    split = trial.split

    def reading(level):
        tpot = 8 + level / split.decode_workers / split.decode.gpus**1.5
        rate = min(level / (0.1 + tpot * (benchmark.osl - 1) / 1000), 20 * (split.prefill_workers or 1))
        ttft = 1000 * level / rate - tpot * (benchmark.osl - 1)
        return Measurement(level, rate, ttft, tpot if benchmark.osl > 1 else None)

    readings = [reading(level) for level in benchmark.concurrencies]
    while benchmark.search and (level := next_concurrency(benchmark.search, readings)):
        readings.append(reading(level))
    return tuple(readings)


@dataclass
class Imagined:
    trial: Trial
    gpus: int
    excluded: set
    start: float
    end: float
    failure: TrialFailure | None


class Cluster:
    """Its jobs outlive the driver. `crash_at` counts down at each step, and the driver dies at 0."""

    def __init__(self, fate=lambda trial: None, seconds=400, is_in_turn=False, crash_at=-1):
        self.fate, self.length, self.crash_at = fate, seconds, crash_at
        self.is_in_turn, self.stopping = is_in_turn, BY_DRIVER if is_in_turn else BY_SLURM
        self.jobs, self.now = {}, 0

    def step(self, *_):
        self.crash_at -= 1
        if not self.crash_at:
            raise Crash

    def obstacle(self, trial):
        return None

    def start(self, entry, excluded, while_waiting):
        self.step()
        assert not (self.is_in_turn and any(job.end > self.now for job in self.jobs.values()))
        job = Imagined(entry.trial, entry.gpus, excluded, self.now, self.now + self.length, self.fate(entry.trial))
        if not self.is_in_turn and entry.most_seconds and entry.most_seconds + 60 < self.length:
            job.end, job.failure = self.now + entry.most_seconds + 60, TrialFailure("time_limit")
        self.jobs[entry.tag] = job
        self.step()
        self.adopt(entry)

    def adopt(self, entry):
        entry.job_id = entry.output_dir = entry.tag
        return entry.tag in self.jobs

    def pause(self, entries):
        self.now += 5

    def seconds(self, entry):
        return self.now - self.jobs[entry.tag].start

    def result(self, entry):
        job = self.jobs[entry.tag]
        if self.now < job.end:
            return None
        if job.failure:
            blamed = ("node03",) if job.failure.kind == "gpu_busy" else ()
            return Result("failed", job.end - job.start, failure=job.failure, blamed_nodes=blamed)
        readings = tuple(measure(job.trial, benchmark) for benchmark in job.trial.benchmarks)
        tokens = tuple(tuple(1000 * reading.throughput for reading in group) for group in readings)
        return Result("succeeded", job.end - job.start, readings, tokens)

    def cancel(self, entry):
        job = self.jobs[entry.tag]
        if self.now + 30 < job.end:
            job.end, job.failure = self.now + 30, TrialFailure("cancelled", is_transient=True)

    @property
    def gpu_hours(self):
        return sum(job.gpus * (job.end - job.start) for job in self.jobs.values()) / 3600

    @property
    def keys(self):
        return [job.trial.key for job in self.jobs.values()]


def drive(cluster, folder, problem=PROBLEM):
    """Start or resume a tuning, and return its journal and whether the budget ended it."""
    journal = read_journal(folder) if (folder / "journal.json").exists() else Journal("/", "/", "/outputs")

    def save():
        cluster.step()
        write_journal(folder, journal)
        cluster.step()

    return journal, Driver(problem, journal, cluster, save, lambda *_: None).run()


def best(journal):
    return answers(PROBLEM, journal.history).by_limit[0].best


def test_trials_are_followed_while_the_next_waits_for_room_in_the_queue(tmp_path):
    class OneAtATime(Cluster):
        def start(self, entry, excluded, while_waiting):
            waits.append(0)
            while any(job.end > self.now for job in self.jobs.values()):
                waits[-1] += 1
                assert waits[-1] < 100
                while_waiting()
            super().start(entry, excluded, while_waiting)

    waits = []
    limited, free = OneAtATime(seconds=10), Cluster(seconds=10)
    assert best(drive(limited, tmp_path / "limited")[0]) == best(drive(free, tmp_path / "free")[0])
    assert any(waits) and limited.keys == free.keys


@pytest.mark.parametrize("is_in_turn", [False, True])
def test_a_crash_at_any_step_repeats_and_loses_no_job(tmp_path, is_in_turn):
    whole, is_out_of_budget = drive(Cluster(seconds=10, is_in_turn=is_in_turn), tmp_path / "whole")
    assert not is_out_of_budget
    assert read_journal(tmp_path / "whole") == whole
    for step in itertools.count(1):
        cluster, folder = Cluster(seconds=10, is_in_turn=is_in_turn, crash_at=step), tmp_path / str(step)
        try:
            drive(cluster, folder)
            break
        except Crash:
            journal, _ = drive(cluster, folder)
        assert [entry.tag for entry in journal.entries] == list(cluster.jobs)
        assert len(set(cluster.keys)) == len(cluster.keys)
        assert best(journal).tokens_per_gpu == pytest.approx(best(whole).tokens_per_gpu, rel=0.05)
    assert step > 20


@pytest.mark.parametrize("is_in_turn", [False, True])
@pytest.mark.parametrize("seconds", [400, 1500, 10**6])
@pytest.mark.parametrize("budget", [0.01, 1.7, 3, 6, 11])
def test_the_budget_holds_however_long_jobs_take(tmp_path, budget, seconds, is_in_turn):
    cluster = Cluster(seconds=seconds, is_in_turn=is_in_turn)
    journal, is_out_of_budget = drive(cluster, tmp_path, replace(PROBLEM, max_gpu_hours=budget))
    assert journal.gpu_hours == pytest.approx(cluster.gpu_hours)
    assert cluster.gpu_hours <= budget
    assert answers(PROBLEM, journal.history).dropped == ()
    assert is_out_of_budget or best(journal)


def test_a_raised_budget_goes_on_with_what_was_cut_short(tmp_path):
    cluster = Cluster(seconds=3000)
    journal, is_out_of_budget = drive(cluster, tmp_path, replace(PROBLEM, max_gpu_hours=6))
    assert is_out_of_budget
    assert any(entry.is_cut_short for entry in journal.entries)
    journal, is_out_of_budget = drive(cluster, tmp_path, replace(PROBLEM, max_gpu_hours=200))
    assert not is_out_of_budget
    assert best(journal)


def test_jobs_that_would_starve_side_by_side_run_one_after_another():
    trials = [Trial(name, "profile", Split(PREFILL, 1, SMALL, 1), (), gpu_hours=1) for name in "ab"]
    assert allot(PROBLEM, trials, 4, BY_SLURM) == [1680, 1680]
    assert allot(PROBLEM, trials, 2, BY_SLURM) == [1680]
    assert allot(PROBLEM, trials, 0.1, BY_SLURM) == []


def test_a_shape_that_fails_is_dropped_and_its_job_is_paid_for(tmp_path):
    cluster = Cluster(
        lambda trial: TrialFailure("gpu_memory_exhausted", "decode") if trial.split.decode == LARGE else None
    )
    journal, _ = drive(cluster, tmp_path)
    assert [(d.shape, d.kind) for d in answers(PROBLEM, journal.history).dropped] == [(LARGE, "gpu_memory_exhausted")]
    assert sum("large" in key for key in cluster.keys) == 1
    assert best(journal).split.decode == SMALL
    assert journal.gpu_hours == pytest.approx(cluster.gpu_hours)


def test_a_nodes_fault_is_retried_on_other_nodes(tmp_path):
    faults = [TrialFailure("gpu_busy", is_transient=True)]
    cluster = Cluster(lambda trial: faults.pop() if faults and trial.split.decode == LARGE else None)
    journal, _ = drive(cluster, tmp_path)
    assert answers(PROBLEM, journal.history).dropped == ()
    assert any(outcome.trial.split.decode == LARGE and not outcome.failure for outcome in journal.history)
    assert list(cluster.jobs.values())[-1].excluded == {"node03"}


def test_retries_end(tmp_path):
    cluster = Cluster(lambda trial: TrialFailure("node_lost", is_transient=True))
    journal, _ = drive(cluster, tmp_path)
    assert set(Counter(job.trial.split for job in cluster.jobs.values()).values()) == {3}
    assert len(cluster.jobs) == 6
    assert answers(PROBLEM, journal.history).dropped == ()


def test_a_split_that_slurm_refuses_costs_no_job_and_rules_out_larger_ones(tmp_path):
    cluster = Cluster()
    cluster.obstacle = lambda trial: trial.split.gpus > 6 and Diagnostic("error", "sbatch", None, None, "too big", "")
    journal, _ = drive(cluster, tmp_path)
    assert max(job.gpus for job in cluster.jobs.values()) <= 6
    assert best(journal)
