"""What the readiness gate and the emptying of caches make of workers' answers."""

import contextlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from launcher.programs.bench import empty_caches
from launcher.programs.health import canary
from launcher.step_io import REPORT_PREFIX
from tests.support.recipes import SGLANG, changed, flag, plan_of

SERVED = 'dynamo_component_requests_total{dynamo_endpoint="generate"} 3\n'
COMPLETION = json.dumps({"usage": {"completion_tokens": 8}, "choices": [{"text": "a b"}]})


@contextlib.contextmanager
def answering(answer):
    """Yield the address of a server that gives `answer(path)` with the status 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(answer(self.path).encode())

        def do_POST(self):
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def last_report(capsys):
    return json.loads(capsys.readouterr().out.splitlines()[-1].removeprefix(REPORT_PREFIX))


@pytest.mark.parametrize(
    ("decode", "more", "instances"),
    [
        ({"args": {"tokenizer-worker-num": 3}}, {}, "6"),
        ({"args": {"gateway-workers": 3}}, {}, "6"),
        ({"env": {"DYN_SGL_GATEWAY_WORKERS": "3"}}, {}, "6"),
        ({"args": {"tokenizer-worker-num": 3, "tp-size": 8}, "gpus": 8}, {}, "6"),
        ({"args": {"tokenizer-worker-num": 3}}, {"frontend": {"type": "sglang-router"}}, "2"),
        ({"args": {"tokenizer-worker-num": 3}}, {"dynamo": {"sidecar": True}}, "2"),
    ],
)
def test_the_gate_expects_an_instance_for_each_of_dynamos_gateways(decode, more, instances):
    plan = plan_of(changed(SGLANG, more, roles={"decode": {"workers": 2, **decode}}))
    assert (flag(plan, "canary", "--prefill"), flag(plan, "canary", "--decode")) == ("1", instances)


def test_a_worker_that_cannot_be_reached_has_not_served(monkeypatch, capsys):
    monkeypatch.setattr(canary, "_REFUSAL_SECONDS", 0)
    with answering(lambda path: SERVED if path == "/metrics" else COMPLETION) as url, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        args = ["--model=m", f"--url={url}", "--decode=2", "--worker", "agg-0", url, "-", "log", "--worker", "agg-1"]
        assert canary.main([*args, url, "-", "log"]) == 0
        assert canary.main([*args, f"http://127.0.0.1:{deaf.getsockname()[1]}", "-", "log"]) == 1
    assert "agg-1 cannot be reached" in last_report(capsys)["message"]


def test_the_gate_keeps_a_routers_first_reason(monkeypatch, capsys):
    left = ["", COMPLETION.replace("8", "1")]
    # The time runs out with the second request.
    clock = SimpleNamespace(monotonic=lambda: -100 * len(left), sleep=lambda seconds: None)
    monkeypatch.setattr(canary, "time", clock)
    with answering(lambda path: left.pop()) as url:
        assert canary.main(["--model=m", f"--url={url}"]) == 1
    cause = last_report(capsys)
    assert "no usable answer" in cause["message"]
    assert cause["evidence"] == ["before that, a request for 8 tokens came back with 1"]


@pytest.mark.parametrize(
    ("answers", "seconds", "kind"),
    [
        (['{"success": false}', '{"success": true}'], 600, None),
        (['{"success": false}'], -1, "warm_cache"),
        ([""], -1, None),
        (["Cache flushed."], -1, None),
    ],
)
def test_a_refusal_to_empty_a_cache_is_tried_again_and_then_marked(monkeypatch, capsys, answers, seconds, kind):
    monkeypatch.setattr(empty_caches, "_BUSY_SECONDS", seconds)
    left = list(answers)
    with answering(lambda path: left.pop(0)) as url:
        assert empty_caches.main(["--role", "agg", "/reset_prefix_cache", "--worker", "agg-0", url, "-", "log"]) == 0
    assert (last_report(capsys).get("kind"), left) == (kind, [])
