"""`concurrencies: auto` for sessions: its screens and full points, its early ends, and its two clients."""

import json
import shutil
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import launcher
from launcher.measure.auto import PREDICTED_SESSIONS, Search
from launcher.measure.curves import Measurement
from launcher.measure.early_end import Answered, EarlyEnd
from launcher.measure.limits import Limits
from launcher.measure.screening import conclusion, next_point
from launcher.measure.sessions.generated import SessionShape
from launcher.programs.bench.figures import rates_within
from launcher.programs.bench.stream import Reply
from launcher.submit.outputs import with_records
from tests.results import clients
from tests.results.delay_server import serving
from tests.support.models import LATENT, store_recipe, write_config
from tests.support.recipes import changed, process, write

LIMITS = Limits(2, 0.03, statistic="p90")


def searched(search, cliff, full_tpot_at, kindness=1.0):
    """Past the cliff throughput is level and low. Screens see the deployment as if it had fewer sessions."""
    readings = []
    while wanted := next_point(search, readings):
        level = wanted.concurrency
        load = level / (kindness if wanted.is_screen else 1)
        rate, ttft = (level / 20, 300) if load <= cliff else (cliff / 60, 20_000 * (3 * level / cliff - 1))
        is_cut = load > cliff and bool(search.limits.ttft)
        figures = rate, ttft, 30 * (load / full_tpot_at) ** 0.5
        readings.append(Measurement(level, *figures, None, None, 1e5, wanted.is_screen or is_cut, is_cut))
        assert len(readings) < 40
    return readings


@given(st.integers(30, 900), st.integers(30, 900), st.floats(0.3, 3), st.floats(1, 1.1), st.booleans())
def test_the_winner_is_a_full_point_near_the_edge(cliff, tpot_at, off, kindness, has_limits):
    best = min(cliff, tpot_at) if has_limits else cliff
    search = Search(LIMITS if has_limits else Limits(), round(best * off), points=100)
    readings = searched(search, cliff, tpot_at, kindness)
    winner = conclusion(search, readings).concurrency
    assert 0.85 * best <= winner <= best
    full = [one.concurrency for one in readings if not one.is_screen]
    assert winner in full and len(full) <= 3


def test_a_full_point_that_fewer_sessions_outdid_is_not_the_answer():
    """As measured on an H100, where a lucky screen hid that the cache had collapsed."""
    measured = [(20, 5.85, 243), (26, 6.6, 1680), (45, 3.3, 1237), (34, 3.3, 1504), (30, 3.45, 1099), (28, 3.3, 877)]
    readings = [Measurement(*one, 24, seconds=6.7, is_screen=True) for one in measured]
    readings.append(Measurement(25, 3.99, 1607, 29, seconds=64))
    search = Search(Limits(), 20, points=100)
    assert next_point(search, readings)[:2] == (21, False)
    assert next_point(replace(search, full_points=2), readings)[:2] == (19, False)
    assert conclusion(replace(search, full_points=1), readings).reason == "points"
    found = conclusion(search, [*readings, Measurement(19, 5.7, 150, 21, seconds=62)])
    assert (found.concurrency, found.reason) == (19, "collapsed")


@given(st.floats(4, 20), st.floats(4.1, 9))
def test_a_screens_throughput_does_not_depend_on_where_its_waves_fall(start, seconds):
    waves = [Reply(sent, input_tokens=90, output_tokens=10, ended=sent + 4) for sent in range(0, 40, 4)] * 24
    rates = rates_within(waves, start, start + seconds)
    assert list(rates.values()) == pytest.approx([6, 60, 600])
    assert not rates_within(waves, start, start + 3)


def test_the_keys_of_auto_bound_it_and_screens_alone_give_no_answer():
    search = Search(LIMITS, 8, points=100)
    for change, wanted in [({"most": 20}, (20, "most")), ({"full_points": 0}, (None, "screened"))]:
        found = conclusion(own := replace(search, **change), searched(own, 100, 500))
        assert (found.concurrency, found.reason) == wanted
    assert [one.is_screen for one in searched(replace(search, points=3), 1000, 5000)] == [True, True, False]
    assert not searched(replace(search, first=90, screens=0), 100, 500)[0].is_screen
    assert conclusion(search, searched(search, 100, 0.5)).reason == "unmet"
    free = replace(search, limits=Limits())
    assert conclusion(free, searched(free, 100, 500)).reason == "collapsed"


def ended_at(rate, late, known_rate=0, waiting=lambda second: 0, **more):
    """`rate` and `late` give each second's answers, and the share of those that were past the limit on TTFT."""
    end, answers, slow = EarlyEnd(LIMITS, 3600, 120, known_rate, **more), 0, 0
    for second in range(1, 3600):
        answers, slow = answers + rate(second), slow + rate(second) * late(second)
        if end.see(second, Answered(answers, [slow, 0, 0], waiting(second))):
            return second
    return None


def test_a_point_ends_early_only_when_it_has_plainly_failed():
    def steady(value):
        return lambda second: value

    assert ended_at(steady(10), steady(0.9)) < 240
    assert 600 < ended_at(steady(10), steady(0.2)) < 2400
    assert ended_at(steady(10), steady(0.12)) is None
    # Neither a first wave nor a short hiccup is a failure.
    assert ended_at(steady(10), lambda second: second < 140) is None
    assert ended_at(steady(10), lambda second: 900 < second < 1000) is None
    # Requests that never come back count too.
    assert ended_at(steady(0), steady(0), waiting=steady(50)) < 240
    assert 1000 < ended_at(lambda second: 10 if second < 1000 else 4, steady(0), known_rate=10) < 1100
    assert ended_at(steady(9), steady(0), known_rate=10) is None
    assert ended_at(lambda second: min(second / 100, 10), steady(0), known_rate=10, starts_slowly=True) is None


SHAPE = SessionShape(20, (40, 40), (10, 10), (3, 5), (4, 4), 0.01)


def run(folder, url, *options):
    options = (
        "--concurrencies=auto",
        "--seconds=2",
        "--screen-seconds=1",
        f"--shape={json.dumps(SHAPE._asdict())}",
        *options,
    )
    return clients.measure(folder, "sessions", url, *options)


def test_screens_are_marked_and_kept_from_harnesses_the_ranking_and_the_gate(tmp_path):
    with serving(counts_words=1, ttft=0.1) as url:
        ran = run(tmp_path, url, "--auto-first=2", "--auto-most=3", "--limit-ttft-seconds=60")
    assert ran.reports("result")[-1]["search"] == {"concurrency": 3, "reason": "most"}
    assert [json.loads(path.read_text())["screen"] for path in ran.logs.glob("*/results_concurrency_*")] == [False]
    assert len(json.loads((ran.logs / "benchmark-rollup.json").read_text())["runs"]) == 1
    rows = launcher.report(ran.logs)
    assert sorted((row["concurrency"], row["screen"], row["ranked"], row["best"]) for row in rows) == [
        (2, True, False, False),
        (3, False, True, True),
        (3, True, False, False),
    ]
    assert not any(row["warnings"] for row in rows)
    baseline = shutil.copytree(ran.logs, tmp_path / "earlier" / tmp_path.name / "logs")
    assert launcher.gate(ran.logs, baseline=baseline, fail_if_worse="3%")["passed"]


def test_a_screen_that_is_plainly_past_a_limit_ends_early_and_fails_nothing(tmp_path):
    options = "--auto-first=30", "--auto-screens=1", "--seconds=40", "--screen-seconds=9", "--limit-ttft-seconds=0.05"
    with serving(counts_words=1, ttft=0.4) as url:
        ran = run(tmp_path, url, *options)
    (result,) = ran.results
    assert (ran.status, result["screen"], ran.reports("warning")[-1]["kind"]) == (0, True, "unmet")
    assert "past the limit on TTFT" in result["ended_early"]


def test_a_failure_that_is_not_of_load_stops_the_search_and_fails_the_job(tmp_path):
    with serving(counts_words=1, ttft=0.05, fault="refuse", faulty=[8]) as url:
        ran = run(tmp_path, url, "--auto-first=2", "--cold-start", "--limit-ttft-seconds=60")
    assert (ran.status, len(ran.results)) == (1, 1)


def test_it_starts_where_size_expects_the_caches_to_end(tmp_path):
    shape = {"first": 30_000, "think": "30s"}
    recipe = store_recipe(write_config(tmp_path / "m", LATENT))
    recipe["resources"]["gpu_type"] = "gb300"
    recipe = changed(recipe, benchmark={"type": "sessions", "concurrencies": "auto", "sessions": shape})
    recipe["services"][1]["env"]["MOONCAKE_GLOBAL_SEGMENT_SIZE"] = "500gb"

    def predicted(**benchmark):
        (topology,) = launcher.plan_recipe(write(tmp_path / "r.yaml", changed(recipe, benchmark=benchmark)))
        plan = with_records(topology, topology.plan, (), ())
        assert "--emptier" in process(plan, "benchmark").argv
        return process(plan, "benchmark").env.get(PREDICTED_SESSIONS)

    short, long = int(predicted()), int(predicted(sessions={"first": 60_000}))
    assert 1.5 * long < short
    assert predicted(auto={"first": 5}) is None
    with serving(counts_words=1, ttft=0.05) as url:
        options = "--concurrencies=auto", "--seconds=1", "--auto-points=2", f"--shape={json.dumps(SHAPE._asdict())}"
        ran = clients.measure(tmp_path / "node", "sessions", url, *options, env={PREDICTED_SESSIONS: 5})
    assert next(one["begins"] for one in ran.reports("progress") if "begins" in one) == 5
