"""The report's work grows in step with its points. Work is counted in lines of pdctl that run, and is not timed."""

import random
import shutil
import sys
from pathlib import Path

import pytest

import launcher
from tests.results.outputs import Page, pdctl_job, put, result, srtctl_job, with_recipe
from tests.results.sampled import sampled_job

SOURCE = str(Path(launcher.__file__).parent)


def one_workload(root, count):
    for job in range(count // 2):
        srtctl_job(root, job, "a", [result(n, total=1000 + 2 * job + n, tpot=1 + 2 * job + n) for n in (1, 2)])


def many_workloads_that_owe_points(root, count):
    for job in range(count // 2):
        put(root / f"{job}/logs/workload{job}/results_concurrency_1_gpus_8.json", result(1, tpot=0))
        put(root / f"{job}/events.jsonl", [{"time": 1, "event": "ended", "state": "failed"}])


def two_long_jobs(root, count):
    levels = range(1, count // 2)
    for job in (1, 2):
        times = [{"benchmark_start_time_unix": 200 + n, "benchmark_end_time_unix": 201 + n} for n in levels]
        results = [result(n, **own) for n, own in zip(levels, times, strict=True)]
        change = {"benchmark": {"concurrencies": [*levels, count]}}
        folder = pdctl_job(root, job, "a", results, change, cause={"message": "it died"})
        values = {"sglang:num_queue_reqs": 0, "sglang:num_decode_prealloc_queue_reqs": 0}
        samples = [{"time": 200 + n, "source": s, "values": values} for n in levels for s in ("prefill-0", "decode-0")]
        put(folder / "logs/raw_prometheus.jsonl", samples)


def long_samples(root, count):
    sampled_job(root, 1, [{}], [{}], seconds=300 + 2 * count)


def rollouts(root, count):
    for job in (1, 2):
        for rollout in range(count // 2):
            put(root / f"{job}/logs/replay/rollout_{rollout}.json", result(8, duration=job))


def lines_run(action):
    count = 0

    def on_line(frame, event, argument):
        nonlocal count
        count += 1
        return on_line

    earlier = sys.gettrace()
    sys.settrace(lambda frame, event, argument: on_line if frame.f_code.co_filename.startswith(SOURCE) else None)
    try:
        action()
    finally:
        sys.settrace(earlier)
    return count


@pytest.mark.parametrize(
    ("fill", "options"),
    [
        (one_workload, ["--html", "r.html", "--max-ttft", "1s"]),
        (many_workloads_that_owe_points, ["--html", "r.html"]),
        (two_long_jobs, ["--compare"]),
        (long_samples, ["--html", "r.html", "--samples", "s.csv"]),
        (rollouts, ["--json"]),
    ],
)
def test_each_further_point_costs_the_same(report, tmp_path, fill, options):
    def work(count):
        fill(folder := tmp_path / f"of{count}", count)
        return lines_run(lambda: report(folder, "--csv", "r.csv", *options))

    # The first report also imports, and fills caches.
    _, small, medium, large = map(work, (4, 20, 40, 200))
    assert (large - medium) / 160 <= 1.05 * (medium - small) / 20


def test_the_page_of_200_jobs_is_under_5_mb_and_the_best_have_their_charts(report, tmp_path, monkeypatch):
    """Each is a rack's job, and has lines that are as hard to pack as any."""
    rng = random.Random(1)

    def noise(run, points, jobs):
        lines = {f"decode-{n}": [round(rng.uniform(1, 99), 1) for _ in range(20)] for n in range(18)}
        return {"charts": {str(n): {name: rng.sample(line, 20) for name, line in lines.items()} for n in range(12)}}

    monkeypatch.setattr("launcher.results.page.timeline", noise)
    roles = {"prefill": {"workers": 10}, "decode": {"workers": 8}}
    points = [result(2**n, 900 * (n + 1), 90 * 2**n, 8 + n) for n in range(10)]
    job = with_recipe(pdctl_job(tmp_path, 0, "deepseek-v4-fp4-gb300-10p8d", points, {"roles": roles}), {"roles": roles})
    for number in range(1, 200):
        copy = shutil.copytree(job, tmp_path / str(number))
        (copy / "0.json").rename(copy / f"{number}.json")
    put(next(copy.glob("logs/*/*_512_*")), result(512, 20_000))
    report(tmp_path, "--html", "r.html")
    assert (tmp_path / "r.html").stat().st_size < 5_000_000
    blocks = [attrs.get("id", "") for tag, attrs in Page(tmp_path / "r.html").tags if tag == "script"]
    timelines = [name for name in blocks if name.endswith("-timeline")]
    assert sum(name.endswith("-details") for name in blocks) == 200 - 12
    assert timelines[0] == "job199-timeline" and len(timelines) >= 50
