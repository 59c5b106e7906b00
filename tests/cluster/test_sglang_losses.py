"""Real SGLang on a CPU outlives nodes behind its own router. `make faults` has every role, and Dynamo too."""

import pytest

from tests.support import sglang
from tests.support.losses import Traffic, node_of
from tests.support.sglang_losses import recipe_for

pytestmark = pytest.mark.sglang


def test_sglangs_router_learns_of_a_moved_worker_and_starts_again_without_a_lost_one(login, lab):
    recipe = recipe_for(login.cwd, "sglang-router", ["decode-0"])
    (run,) = login.launch(recipe, "--serve-only")
    run.await_event("serving", 900)
    kept = run.pid("prefill-0"), run.pid("router-0")
    with Traffic(login, run, sglang.QUESTION, pause=3, patience=60) as traffic:
        lab.hang(node_of(run, "decode-0"))
        run.await_event("healed", 900)
        # No spare is left, so only the worker that has moved can answer.
        lab.kill(second := node_of(run, "decode-1"))
        lab.give_up(second)
        run.await_event("node_lost", node=second, spare=None)
        assert all(sglang.ANSWER in text for text in traffic.await_answers(4))
        assert kept == (run.pid("prefill-0"), run.pid("router-0"))

        assert login.update(run, "frontend.args.policy=round_robin")["start"] == ["router-0"]
        assert all(sglang.ANSWER in text for text in traffic.await_answers(4))
    assert login.status(run)["down"] == ["decode-1"]
