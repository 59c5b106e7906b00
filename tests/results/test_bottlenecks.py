"""What the report says of real jobs that were each held back by one thing, from their recorded samples."""

import pytest

from tests.results.recordings import recorded_job

MOCKERS = {"engine": {"type": "mocker", "engine_type": "vllm"}}


@pytest.mark.parametrize("kind", ["neither", "prefill", "decode", "kv_cache", "transfer"])
def test_real_sglang_bound_by_each_thing_in_turn(report, tmp_path, kind):
    (row,) = report(recorded_job(tmp_path, f"sglang-{kind}", {}), "--json").rows
    assert (row["bottleneck"], row["bottleneck_certain"]) == (kind, True)


def test_a_slow_worker_is_named_and_its_equal_peers_are_not(report, tmp_path):
    (even,) = report(recorded_job(tmp_path / "a", "mocker-even", MOCKERS), "--json").rows
    (slow,) = report(recorded_job(tmp_path / "b", "mocker-slow_worker", MOCKERS), "--json").rows
    assert even["valid"] and even["bottleneck"] != "slow_worker"
    assert (slow["bottleneck"], slow["bottleneck_worker"]) == ("slow_worker", "agg-1")


def test_a_router_that_favours_one_worker(report, tmp_path):
    *_, row = report(recorded_job(tmp_path, "mocker-routing", MOCKERS), "--json").rows
    assert row["bottleneck"] == "routing"
