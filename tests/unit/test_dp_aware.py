"""sglang-router 0.3.2 answers no request with dp-aware in front of prefill and decode, so pdctl never leads there."""

import pytest

from tests.support.recipes import SGLANG, argv, changed, plan_of

RANKS = {"workers": 1, "gpus": 4, "args": {"tp-size": 4, "dp-size": 4, "enable-dp-attention": True}}


@pytest.mark.parametrize("router", ["sglang-router", "smg"])
def test_dp_aware_is_never_added_and_is_advised_only_for_aggregated_workers(router):
    base = changed(SGLANG, frontend={"type": router})
    pair = plan_of(changed(base, roles={"prefill": RANKS, "decode": RANKS}))
    whole = plan_of(changed(base, roles={"prefill": None, "decode": None, "agg": RANKS}))
    assert "--dp-aware" not in argv(pair, "router-0") + argv(whole, "router-0")
    assert "dp-aware" in whole.routing.fix
    assert "dynamo" in pair.routing.fix and "dp-aware" not in pair.routing.fix
