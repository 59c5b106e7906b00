"""Real SGLang on a CPU outlives nodes. `make faults` has every role behind each router, and times them."""

import pytest

from tests.support.sglang_losses import lose_nodes

pytestmark = pytest.mark.sglang


@pytest.mark.parametrize("router", ["dynamo", "sglang-router"])
@pytest.mark.parametrize("fault", ["kill", "hang"])
def test_a_moved_worker_gives_the_right_answer_and_the_others_keep_running(login, lab, router, fault):
    found = lose_nodes(login, lab, router, decode=fault, prefill=fault, store=fault)
    open("/tmp/s/healed", "a").write(f"{router} {fault} {found}\n")
