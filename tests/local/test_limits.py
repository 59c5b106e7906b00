"""Limits that pdctl lifts for a job: the size of a message through NATS, and the number of open files."""

import shutil

import pytest

from tests.support.command import BIN, Run
from tests.support.faulty import faulty_recipe
from tests.support.recipes import MOCKER, SGLANG, SHORT_BENCHMARK, changed, flag, plan_of, said

OVER_NATS = changed(SGLANG, dynamo={"request_plane": "nats"})
#: 200,000 ids of six digits, which is 1.4 MB of JSON.
LONG_PROMPT = """
import json, os, urllib.request
body = {"model": os.environ["PDCTL_MODEL"], "prompt": [123456] * 200_000, "max_tokens": 1}
url = "http://{SRT_FRONTEND_HOST}:{SRT_FRONTEND_PORT}/v1/completions".format(**os.environ)
request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
print(json.load(urllib.request.urlopen(request, timeout=120))["usage"])
"""


def payload(recipe):
    texts = (str(file.text) for file in plan_of(recipe).files if file.path == "logs/nats.conf")
    return [text.split()[1] for text in texts if text.startswith("max_payload")]


def limited(megabytes, isl):
    nats = {"name": "nats", "type": "nats", "options": {"max_payload_mb": megabytes}}
    return changed(OVER_NATS, services=[nats], benchmark=SHORT_BENCHMARK | {"isl": isl})


def test_nats_has_room_for_the_longest_prompt():
    assert payload(OVER_NATS) == payload(changed(SGLANG, environment={"DYN_REQUEST_PLANE": "nats"})) == ["16MB"]
    assert payload(changed(OVER_NATS, roles={"prefill": {"args": {"context-length": 4 << 20}}})) == ["64MB"]
    assert payload(changed(OVER_NATS, benchmark=SHORT_BENCHMARK | {"isl": 2 << 20})) == ["32MB"]
    assert payload(changed(SGLANG, dynamo={"event_plane": "nats"})) == []
    assert (payload(limited(2, 500_000)), said(limited(2, 500_000), "warning")) == (["2MB"], [])
    assert [d.code for d in said(limited(1, 500_000), "warning")] == ["nats-payload"]


@pytest.mark.stack
@pytest.mark.skipif(not shutil.which("nats-server", path="/usr/sbin:/usr/bin:/usr/local/bin"), reason="needs NATS")
def test_a_prompt_of_over_a_megabyte_passes_through_nats(pdctl):
    recipe = changed(
        MOCKER,
        dynamo={"request_plane": "nats"},
        engine={"speedup_ratio": 0, "block_size": 64, "max_num_batched_tokens": 200_000},
        roles={"prefill": None, "decode": None, "agg": {"workers": 1}},
        benchmark={"type": "custom", "command": 'python3 -c "$SCRIPT"', "env": {"SCRIPT": LONG_PROMPT}},
    )
    (run,) = pdctl.launch(recipe, "--local")
    assert "'prompt_tokens': 200000" in run.log("benchmark.out")


def test_only_a_high_concurrency_has_its_limit_checked():
    def at(concurrency, **more):
        return plan_of(changed(SGLANG, benchmark=SHORT_BENCHMARK | {"concurrencies": [4, concurrency]} | more))

    def options(plan):
        return [str(word) for p in plan.steps if p.name == "open-files" for word in p.argv[3:]]

    assert options(at(256)) == []
    assert options(at(2000)) == ["frontend-0", "--requests=2000", "--least=2016", "--likely=6016"]
    assert "--least=0" in options(at(2000, req_rate=5))
    assert flag(at(2000), "benchmark", "--concurrencies") == "4,2000"


def launch_under(pdctl, recipe, soft, hard):
    limits = f'ulimit -Sn {soft} && ulimit -Hn {hard} && exec "$@"'
    done = pdctl.shell(
        "bash", "-c", limits, "-", BIN / "pdctl", "launch", "--local", "-f", pdctl.write("r.yaml", recipe)
    )
    return done, Run(pdctl.cwd / "outputs/local-1")


def test_the_soft_limit_is_raised_to_the_hard_one(pdctl):
    recipe = faulty_recipe(
        script="print('client', __import__('resource').getrlimit(7)); post('/generate', "
        "sampling_params={'max_new_tokens': 1}).getresponse()",
        setup_script="limit.sh",
    )
    (pdctl.cwd / "configs").mkdir()
    pdctl.write("configs/limit.sh", "echo worker $(ulimit -Sn)")
    done, run = launch_under(pdctl, recipe, 256, 2000)
    assert done.status == 0, done.err
    assert "worker 2000" in run.log("*_agg_w0.out")
    assert "client (2000, 2000)" in run.log("benchmark.out")


def test_a_hard_limit_that_is_too_low_ends_the_job_while_the_model_loads(pdctl):
    recipe = faulty_recipe("hang") | {"benchmark": SHORT_BENCHMARK | {"concurrencies": [3000]}}
    done, run = launch_under(pdctl, changed(recipe, model={"path": "builtin:tiny"}), 256, 2000)
    cause = pdctl.status(run)["cause"]
    assert (done.status, cause["kind"]) == (1, "open_files_limit")
    assert "3,000 requests at once, and its node's hard limit is 2,000" in cause["message"]
