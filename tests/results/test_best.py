"""The report's best point: its repeats, its recipe's limits, and the warnings about it."""

import csv

import pytest

import launcher
from tests.results.outputs import Page, pick, put, result, srtctl_job

OWN = {"limit_per_token_seconds": 0.02, "limit_statistic": "median"}


def job(root, number, *results):
    """Write a job in which a concurrency may come more than once."""
    folder = srtctl_job(root, number, f"job{number}", [])
    for index, one in enumerate(results):
        put(folder / f"logs/load/repeat{index}_results_concurrency_{one['max_concurrency']}_gpus_8.json", one)
    return folder


def sweep(*points, **more):
    return [result(concurrency, total, tpot=tpot, **more) for concurrency, total, tpot in points]


def best(rows, *keys):
    return pick([row for row in rows if row["best"]], *keys)


@pytest.mark.parametrize(
    ("points", "winner", "at_edge", "near_limit"),
    [
        pytest.param([(4, 4000, 8), (16, 12000, 12)], 16, True, False, id="still rising"),
        pytest.param([(16, 12000, 12)], 16, True, False, id="one point"),
        pytest.param([(100, 10000, 12), (110, 10600, 13)], 110, True, False, id="rising in small steps"),
        pytest.param([(64, 12000, 12), (128, 9000, 15)], 64, True, False, id="already falling"),
        pytest.param([(4, 4000, 8), (16, 12000, 12), (64, 20000, 30)], 16, False, False, id="bracketed"),
        pytest.param([(16, 12000, 12), (64, 20000, 30)], 16, False, False, id="bracketed from the lowest"),
        pytest.param([(4, 4000, 8), (16, 12000, 12), (32, 12500, 13)], 32, False, False, id="saturated"),
        pytest.param([(16, 12000, 12), (30, 11900, 12), (32, 12400, 13)], 32, False, False, id="saturated and noisy"),
        pytest.param([(16, 12000, 12), (32, 11800, 13)], 16, False, False, id="flat from the lowest"),
        pytest.param([(1, 12000, 12), (2, 6000, 13)], 1, False, False, id="nothing is below 1"),
        pytest.param([(0, 12000, 12)], 0, False, False, id="a trace"),
        pytest.param([(4, 4000, 8), (16, 12000, 19.9)], 16, False, True, id="at the limit"),
        pytest.param([(16, 12000, 19.9), (16, 12000, 19.91), (17, 12100, 21)], 16, False, False, id="steady repeats"),
        pytest.param([(16, 12000, 17), (16, 12000, 20.5), (32, 13000, 30)], 16, False, True, id="unsteady repeats"),
    ],
)
def test_a_best_point_that_cannot_be_trusted_gets_a_warning(report, tmp_path, points, winner, at_edge, near_limit):
    job(tmp_path, 1, *sweep(*points))
    done = report(tmp_path, "--json", "--max-tpot", "20ms")
    assert set(best(done.rows, "concurrency", "at_edge", "near_limit")) == {(winner, at_edge, near_limit)}
    assert done.err.count("warning: the best point") == at_edge + near_limit
    assert not any(row["warnings"] for row in done.rows if not row["best"])


def test_ttft_is_noisier_than_tpot(report, tmp_path):
    job(tmp_path, 1, result(4, ttft=950, tpot=19), result(8, ttft=2000, tpot=30))
    assert "warning" not in report(tmp_path, "--max-tpot", "20ms").out
    assert "950 ms is 5.0% under 1,000 ms, and TTFT varies by 11%" in report(tmp_path, "--max-ttft", "1s").out


def test_every_output_has_the_warning_and_the_spread(report, tmp_path):
    job(tmp_path, 1, *sweep((4, 4000, 8), (16, 11400, 12), (16, 12600, 12)))
    out = report(tmp_path, "--min-intvty", "50", "--html", "r.html", "--csv", "r.csv").out
    warning = "16 is its job's highest ranked concurrency, throughput was still rising (+200% from 4)"
    for text in (out, Page(tmp_path / "r.html").text):
        assert warning in text
        assert "concurrency 16, mean of 2 repeats: 1,500 tok/s/GPU (spread 10.0%)" in text
    row = list(csv.DictReader((tmp_path / "r.csv").open()))[-1]
    assert warning in row["warnings"]
    assert pick([row], "repeats", "tput_per_gpu_of_repeats", "tput_per_gpu_spread") == [("2", "1500.0", "0.1")]


def test_a_job_that_lost_before_it_reached_the_limit_is_named(report, tmp_path):
    job(tmp_path, 1, *sweep((16, 12000, 12), (64, 20000, 30)))
    job(tmp_path, 2, *sweep((4, 4000, 5), (8, 8000, 6)))
    out = report(tmp_path, "--max-tpot", "20ms").out
    assert "Higher concurrencies may do better for job2 (job 2):" in out and "warning" not in out


def test_a_lucky_repeat_does_not_win_or_pass_a_limit_or_reach_the_front(report, tmp_path):
    lucky = job(tmp_path, 1, *sweep((8, 15000, 10), (8, 7000, 10), (32, 30000, 19), (32, 30000, 23)))
    job(tmp_path, 2, *sweep((8, 12000, 10)))
    # A shell's * names each file by itself.
    for paths in ([tmp_path], [*sorted(lucky.glob("logs/*/*.json")), tmp_path / "2"]):
        rows = report(*paths, "--json", "--max-tpot", "20ms").rows
        assert pick(rows, "concurrency", "repeats", "meets_limits", "pareto", "best") == [
            *[(8, 2, True, False, False)] * 2,
            *[(32, 2, False, True, False)] * 2,
            (8, 1, True, True, True),
        ]


def test_a_searchs_repeated_winner_is_not_beaten_by_luck(report, tmp_path):
    def winner(number, other, *options, is_searched=True):
        points = (1, 1500, 8), (20, 3800, 14), (20, 4900, 14), *other, (48, 4500, 21)
        folder = job(tmp_path, number, *sweep(*points, **OWN, concurrency_searched=is_searched))
        return set(best(report(folder, "--json", *options).rows, "concurrency"))

    assert winner(1, [(45, 4560, 18)]) == winner(2, [(45, 4560, 18)], "--max-tpot", "20ms") == {(20,)}
    assert winner(3, [(45, 4560, 19), (45, 4560, 20.5)]) == {(20,)}
    assert winner(4, [(45, 6000, 18)]) == {(45,)}
    assert winner(5, [(45, 4560, 18)], "--max-tpot", "19ms") == {(45,)}
    assert winner(6, [(45, 4560, 18)], is_searched=False) == {(45,)}


def test_an_invalid_repeat_is_left_out_of_the_mean(report, tmp_path):
    job(tmp_path, 1, result(8, 8000), result(8, 80000, valid=False))
    rows = report(tmp_path, "--json", "--max-tpot", "20ms").rows
    assert pick(rows, "best", "repeats", "tput_per_gpu_of_repeats") == [(True, 1, 1000), (False, None, None)]


def test_a_jobs_own_limits_apply_unless_the_command_gives_some(report, tmp_path):
    points = (4, 4000, 8), (16, 12000, 12), (64, 20000, 30)
    job(tmp_path, 1, *sweep(*points, **OWN))
    done = report(tmp_path, "--json")
    assert best(done.rows, "concurrency", "limits", "limits_from_recipe") == [(16, "median TPOT <= 20 ms", True)]
    assert "Best with median TPOT <= 20 ms (the recipe's benchmark.limits): job1" in done.err
    assert best(report(tmp_path, "--json", "--min-intvty", "100").rows, "concurrency", "limits_from_recipe") == [
        (4, False)
    ]
    assert "Best with p99 TPOT <= 20 ms" in report(tmp_path, "--statistic", "p99").out

    job(tmp_path, 2, *sweep(*points, limit_first_token_seconds=1, limit_statistic="p99"))
    job(tmp_path, 3, *sweep((4, 90000, 8)))
    job(tmp_path, 4, *sweep((16, 11000, 12), (64, 20000, 30), **OWN))
    done = report(tmp_path, "--json")
    assert best(done.rows, "name", "concurrency") == [("job1", 16), ("job2", 64)]
    assert "No limits are set for job3 (job 3)" in done.err


@pytest.mark.parametrize("value", ["soon", -1, 0, 1e-320, True, [1], None])
def test_a_damaged_limit_is_no_limit(report, tmp_path, value):
    job(tmp_path, 1, result(4, limit_per_token_seconds=value, limit_statistic=value))
    assert pick(report(tmp_path, "--json").rows, "best", "limits") == [(False, None)]


@pytest.mark.parametrize("value", ["0", "-5", "nan", "inf", "fast"])
def test_interactivity_is_a_number_above_0(report, capsys, value):
    with pytest.raises(SystemExit, match="2"):
        report(f"--min-intvty={value}")
    assert "is not a number above 0" in capsys.readouterr().err


def test_the_api_gives_what_the_command_does(report, tmp_path, caplog):
    job(tmp_path, 1, *sweep((4, 4000, 8), (16, 12000, 12), **OWN))
    assert launcher.report(tmp_path) == report(tmp_path, "--json").rows
    assert "at the edge of what was measured" in caplog.text
    rows = report(tmp_path, "--json", "--max-ttft", "2s", "--min-intvty", "100", "--statistic", "p99").rows
    assert launcher.report(tmp_path, max_ttft="2s", min_intvty=100, statistic="p99") == rows
    for bad in ({"max_ttft": 2}, {"max_tpot": "0ms"}, {"min_intvty": "x"}, {"statistic": "p50"}):
        with pytest.raises(launcher.Refusal, match="bad-value"):
            launcher.report(tmp_path, **bad)
    with pytest.raises(launcher.Refusal, match="unreadable"):
        launcher.report(tmp_path / "absent")
