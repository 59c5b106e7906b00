"""The slot-leak probe against an engine that has the leak, and a trainer as the job's task."""

import json

from tests.support.faulty import faulty_recipe

PROBED = {"slot_leak_probe": True, "stall_seconds": 6}


def test_the_probe_names_the_leak(pdctl):
    (run,) = pdctl.launch(faulty_recipe("leak", health_check=PROBED), "--local", status=1)
    cause = pdctl.status(run)["cause"]
    assert (cause["kind"], cause["process"]) == ("slot_leak", "agg-0")
    assert not run.events("serving")


def test_a_trainer_runs_after_the_probe_and_an_on_policy_run_is_marked(pdctl):
    command = ["bash", "-c", 'echo "$PDCTL_TRAINER_FLAGS"']
    recipe = faulty_recipe(
        roles={"agg": {"args": {"rl-on-policy-target": "xorl", "chunked-prefill-size": 128}}},
        services=[{"name": "slime", "type": "trainer", "options": {"framework": "slime"}, "command": command}],
        health_check={"slot_leak_probe": True, "stall_seconds": 60},
        benchmark=None,
    )
    (run,) = pdctl.launch(recipe, "--local")

    assert "no worker leaks" in run.story()
    assert run.log("service_slime.out").startswith("--rollout-external-engine-addrs 127.0.0.1:")
    assert json.loads((run.path / "local-1.json").read_text())["deterministic"]
