"""Real SGLang and GPT-2 over Soft-RoCE. Under emulation its imports take most of half an hour, so it is run by name."""

import json

import pytest

from tests.support import sglang
from tests.support.guests import HANG_SECONDS, Guests
from tests.support.recipes import changed


def ask(guests, url):
    """Return the model's answer, and how many RDMA packets decode's node received meanwhile."""
    before = guests.packets("node02")[1]
    request = json.dumps({"model": "gpt2", "prompt": sglang.QUESTION, "max_tokens": 6, "temperature": 0})
    answer = guests(
        "run", "curl", "-sS", f"{url}/v1/completions", "-H", "content-type: application/json", "-d", request
    )
    assert "choices" in answer, answer
    return json.loads(answer)["choices"][0]["text"], guests.packets("node02")[1] - before


@pytest.mark.sglang
@pytest.mark.guests
def test_decode_answers_from_the_kv_cache_that_came_over_rdma_also_after_its_restart(tmp_path):
    # The default share of memory is negative in so small a guest.
    flags = {"disaggregation-transfer-backend": "mooncake", "skip-server-warmup": True, "mem-fraction-static": 0.5}
    role = {"env": None, "args": flags}
    # Under emulation, one answer takes minutes.
    patience = {f"SGLANG_DISAGGREGATION_{wait}_TIMEOUT": "3000" for wait in ("WAITING", "BOOTSTRAP")}
    recipe = changed(
        sglang.cpu_recipe(tmp_path),
        model={"container": "none"},
        extra_mount=None,
        environment=sglang.variables() | patience | {"PATH": f"{sglang.PYTHON.parent}:/usr/sbin:/usr/bin:/bin"},
        frontend={"type": "sglang-router"},
        health_check={"max_attempts": 400},
        roles={"prefill": role, "decode": role},
    )
    with Guests(memory=4096, cpus=2) as guests:
        login = guests.login(fabric={})
        login.seconds = 3 * HANG_SECONDS
        (run,) = login.launch(recipe, "--serve-only")
        url = run.await_event("serving", login.seconds)["url"]
        outcomes = [ask(guests, url)]
        prefill = run.pid("prefill-0")
        login.update(run, options=["--restart", "decode"])
        outcomes.append(ask(guests, url))
        print(run.story(), outcomes)
        assert run.pid("prefill-0") == prefill
        assert len([event for event in run.events("progress") if event["process"] == "link-test"]) == 2
    # A token's keys and values are 72 KiB, and a packet holds at most 4.
    assert all(sglang.ANSWER in answer and packets > 18 for answer, packets in outcomes)
