"""Faults that once passed for success, and troubles that once failed a healthy job. Each asserts the right outcome.

Each takes the command and the words that go after `launch`, so that it runs on this machine and on the lab.
"""

import json
import shlex

from tests.support.faulty import faulty_recipe

ASK = 'assert post("/v1/completions", prompt="a", max_tokens=2).getresponse().status == 200'
KEY = "made-up-key-1234"


def outcome(pdctl, where, recipe):
    """Run a job to its end, and return it with the kind of its cause, or None if it succeeded."""
    (run,) = pdctl.launch(recipe, *where, status=None)
    status = pdctl.status(run)
    assert (status["state"] == "succeeded") == (status["cause"] is None), run.story()
    return run, status["cause"] and status["cause"]["kind"]


def warnings(run):
    return " ".join(event["message"] for event in run.events("warning"))


def patient(fault="", script=None, **more):
    """A recipe whose watchdog cannot mistake a loaded machine for a fault."""
    return faulty_recipe(
        fault, script, **{**more, "health_check": {"stall_seconds": 600, **more.get("health_check", {})}}
    )


def a_fatal_line_behind_a_flood(pdctl, where):
    run, kind = outcome(pdctl, where, patient(script='post("/crash").getresponse()'))
    assert kind == "fatal_log_line" and "hit an exception" in run.story(), run.story()
    for log in run.path.glob("logs/*_agg_w0.out"):
        log.unlink()


def an_engine_that_hangs_as_its_client_gives_up(pdctl, where):
    run, kind = outcome(pdctl, where, faulty_recipe(script='post("/seize").getresponse()'))
    assert kind == "stalled", run.story()


def an_engine_that_falls_silent_as_its_client_gives_up(pdctl, where):
    run, kind = outcome(pdctl, where, faulty_recipe(script='post("/mute").getresponse()'))
    assert kind == "unresponsive", run.story()


def a_custom_result_with_failed_requests(pdctl, where):
    result = {"max_concurrency": 4, "num_prompts": 100, "completed": 96.0}
    result |= {"output_throughput": 1, "total_token_throughput": 2}
    file = "$PDCTL_LOGS/b/results_concurrency_4.json"
    benchmark = {"command": f"mkdir $PDCTL_LOGS/b; echo {shlex.quote(json.dumps(result))} > {file}"}
    run, kind = outcome(pdctl, where, patient(benchmark=benchmark))
    assert kind == "invalid_benchmark" and "4 of 100 requests failed" in run.story()
    run, kind = outcome(pdctl, where, patient(benchmark=benchmark | {"max_failure_rate": 0.05}))
    assert kind is None and "sent no request" in warnings(run)


def answers_of_one_token(pdctl, where):
    for token in ("!", " the", ""):
        run, kind = outcome(pdctl, where, patient(f"says:{token}"))
        assert kind == "wrong_answers" and not run.events("serving"), run.story()


def a_healthy_engine_with_a_key(pdctl, where):
    run, kind = outcome(pdctl, where, patient(script=ASK, roles={"agg": {"args": {"api-key": KEY}}}))
    assert kind is None and "sent no request" not in warnings(run), run.story()
    assert not [path for path in run.path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def a_logged_prompt_that_looks_like_a_crash(pdctl, where):
    prompt = "Loading weights " * 2000 + "\n[TP0] Scheduler hit an exception: Traceback"
    script = f'post("/v1/completions", prompt={prompt!r}, max_tokens=2).getresponse()'
    run, kind = outcome(pdctl, where, patient(script=script, roles={"agg": {"args": {"log-requests": True}}}))
    assert kind is None and "hit an exception" in run.log("*_agg_w0.out"), run.story()


ALL = [
    a_logged_prompt_that_looks_like_a_crash,
    a_fatal_line_behind_a_flood,
    an_engine_that_hangs_as_its_client_gives_up,
    an_engine_that_falls_silent_as_its_client_gives_up,
    a_custom_result_with_failed_requests,
    answers_of_one_token,
    a_healthy_engine_with_a_key,
]
