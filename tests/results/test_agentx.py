"""AgentX's files: InferenceX's figures and rules, whoever ran the client."""

import statistics

import pytest

from launcher.compiler.setup.model import tiny_model_files
from tests.results import clients
from tests.results.delay_server import serving
from tests.results.outputs import pdctl_job, pick, put, result
from tests.support import sglang
from tests.support.traces import made_up, write_folder

CORPUS = "semianalysis_cc_traces_weka_062126"


def line(start, ttft, e2el, tokens, phase="profiling", **more):
    """Times are in seconds."""
    tpot = (e2el - ttft) / (tokens - 1)
    metrics = {"time_to_first_token": 1000 * ttft, "request_latency": 1000 * e2el, "inter_token_latency": 1000 * tpot}
    metrics |= {
        "full_response_inter_token_latency": 2000 * tpot,
        "input_sequence_length": 5000,
        "output_sequence_length": tokens,
    }
    about = {
        "benchmark_phase": phase,
        "request_start_ns": int(start * 1e9),
        "request_end_ns": int((start + e2el) * 1e9),
    }
    return {"metadata": about, "metrics": {name: {"value": value} for name, value in metrics.items()}, **more}


LINES = [line(300 + n, 0.1 * (n + 1), 2 + n, 11 + 10 * n) for n in range(11)]
LEFT_OUT = [line(200, 9, 90, 2, "warmup"), line(400, 9, 90, 2, error={"code": 500})]


def summary(completed=11, failed=1, valid=True):
    counts = {"request_count": completed, "error_request_count": failed, "output_token_throughput": 1, "total_osl": 1}
    return {name: {"avg": value} for name, value in counts.items()} | {
        "metadata": {
            "scenario": "agentx",
            "submission_valid": valid,
            "submission_invalid_reasons": ["unsafe_override"],
        },
        "theoretical_prefix_cache_hit": {"sum": 97, "count": 100},
        "input_config": {"datasets": [{"dataset": CORPUS}], "phases": [{"concurrency": 4}]},
    }


def custom_job(root, **counts):
    job = pdctl_job(root, 1, "a", [])
    put(job / "logs/agentic/conc_4/aiperf_artifacts/profile_export.jsonl", LEFT_OUT + LINES)
    put(job / "logs/agentic/conc_4/aiperf_artifacts/profile_export_aiperf.json", summary(**counts))
    return job


def test_a_custom_benchmarks_files_give_inferencexs_figures(report, tmp_path):
    (row,) = report(custom_job(tmp_path), "--json").rows
    seconds, outputs, tpots = 22, 671, [(1.9 + 0.9 * n) / (10 + 10 * n) for n in range(11)]
    expected = {
        "duration": seconds,
        # All 8 GPUs, of prefill and of decode.
        "tput_per_gpu": (55_000 + outputs) / seconds / 8,
        "input_tput_per_gpu": 55_000 / seconds / 8,
        "output_tput_per_gpu": outputs / seconds / 8,
        "p75_ttft": 0.85,
        "p90_itl": tpots[1],
        "p90_intvty": 1 / tpots[1],
        "p90_full_response_intvty": 1 / (2 * tpots[1]),
        "p90_e2e_norm_intvty": 21 / 3,
        "std_intvty": statistics.pstdev(1 / tpot for tpot in tpots),
        "cache_hit_ceiling": 0.97,
    }
    assert {key: row[key] for key in expected} == pytest.approx(expected)
    assert (row["concurrency"], row["workload_key"].split()[:2], row["marks"]) == (4, ["agentx", "corpus=062126"], [])


@pytest.mark.parametrize(("completed", "failed", "status"), [(113, 1, 0), (90, 10, 0), (89, 11, 1)])
def test_a_tenth_of_its_requests_may_fail(report, tmp_path, completed, failed, status):
    job = custom_job(tmp_path, completed=completed, failed=failed)
    assert clients.run(tmp_path / "node", "judge", job / "logs").status == status
    assert report(job, "--json").rows[0]["valid"] == (not status)


def test_a_run_that_is_not_for_submission_is_marked_and_ranked(report, tmp_path):
    rows = report(custom_job(tmp_path, valid=False), "--json").rows
    keys = "valid", "pareto", "marks", "submission_invalid_reasons"
    assert pick(rows, *keys) == [(True, True, ["not_for_submission"], "unsafe_override")]


def test_the_front_is_at_p90_and_a_limit_may_be_on_the_whole_request(report, tmp_path):
    def point(level, total, median, p90, whole):
        return result(level, total, tpot=median, p90_tpot_ms=p90, p90_e2e_norm_tpot_ms=whole, agentic=True)

    job = pdctl_job(
        tmp_path, 1, "a", [point(4, 1000, 10, 50, 60), point(8, 2000, 20, 40, 90), point(16, 3000, 30, 60, 200)]
    )
    rows = report(job, "--json", "--min-e2e-intvty", 10, "--statistic", "p90").rows
    assert pick(rows, "pareto", "best") == [(False, False), (True, True), (True, False)]
    assert "P90 tok/s/user" in report(job, "--html", "r.html").out
    assert "P90 tok/s/user" in (tmp_path / "r.html").read_text()


def stand_in(folder, export, status, said="Dataset configured in 1 seconds"):
    script = f"""
if "--concurrency=1" in sys.argv:
    open({str(folder / "prepared")!r}, "a").write("x")
    print("INFO {said}", flush=True)
    import time; time.sleep(999)
{clients.writes("--artifact-dir", "profile_export_aiperf.json", export)}
open(folder + "/profile_export.jsonl", "w").write("".join(json.dumps(one) + chr(10) for one in {LINES}))
sys.exit({status})"""
    return clients.stand_in(folder, "agentx", script)


def test_the_text_is_made_once_and_a_run_that_the_client_gave_up_keeps_its_figures(tmp_path):
    options = (
        "--concurrencies=4",
        "--seconds=900",
        f"--home={tmp_path}/home",
        "--max-failure-rate=0.1",
        "--arbitrary-text",
    )
    with serving() as url:
        good = clients.measure(tmp_path / "a", "agentx", url, *options, env=stand_in(tmp_path, summary(), 0))
        cancelled = summary(failed=9) | {"was_cancelled": True}
        bad = clients.measure(tmp_path / "b", "agentx", url, *options, env=stand_in(tmp_path, cancelled, 1))
    assert (good.status, good.results[0]["failed"], (tmp_path / "prepared").read_text()) == (0, 1, "x")
    assert (good.logs / "agentic/conc_4/aiperf_artifacts/profile_export.jsonl").exists()
    assert (bad.status, bad.results[0]["total_output_tokens"]) == (1, 671)
    assert "9 of 20 requests failed" in bad.reports("cause")[0]["message"]


def test_text_that_the_client_already_has_counts_as_made(tmp_path):
    env = stand_in(tmp_path, summary(), 0, "Memory-mapped dataset cache HIT (key=1)")
    ran = clients.run(tmp_path, "agentx_prepare", "--model=m", "--tokenizer=a/b", f"--home={tmp_path}/home", env=env)
    assert (ran.status, len(ran.reports("result"))) == (0, 1)


@pytest.mark.sglang
def test_a_search_interrupts_the_official_client_once_a_limit_is_plainly_broken(tmp_path):
    for file in tiny_model_files():
        put(tmp_path / file.path, file.text)
    trace = write_folder(tmp_path / "traces", [made_up(number, first=8, think=0.05) for number in range(3)])
    search = (
        "--concurrencies=auto",
        "--auto-first=8",
        "--auto-screens=0",
        "--auto-points=1",
        "--limit-ttft-seconds=0.05",
    )
    ours = "--seconds=300", "--screen-seconds=6", f"--trace={trace}", f"--home={tmp_path / 'home'}", "--arbitrary-text"
    theirs = "--workers-max=1", "--record-processors=1", "--warmup-requests-per-lane=1", "--stats-interval=2"
    path = {"PATH": f"{sglang.ENV}/agentx/bin:/usr/bin:/bin"}
    with serving(counts_words=1, ttft=0.3) as url:
        ran = clients.measure(
            tmp_path, "agentx", url, *search, *ours, "--", *theirs, tokenizer=tmp_path / "model", env=path
        )
    (result,) = ran.results
    assert (ran.status, result["screen"], result["valid"], result["submission_valid"]) == (0, True, True, False)
    assert "past the limit on TTFT" in result["ended_early"]
