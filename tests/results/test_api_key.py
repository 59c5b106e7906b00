"""Every client sends the servers' key, and leaves it in no file, log or command line."""

import json

import pytest

from launcher.programs.bench.keys import without_key
from tests.results import clients
from tests.results.clients import exports, stand_in, writes
from tests.results.delay_server import seen, serving
from tests.results.outputs import put

KEY = "made-up-key-1234"


def test_the_load_client_sends_it(tmp_path):
    with serving(key=KEY) as url:
        words = [f"--worker=w={url}", "--slow-down", "0.5", "600", f"--slow-down-worker={url}"]
        ran = clients.load(tmp_path, url, *words, env={"PDCTL_API_KEY": KEY})
        assert (ran.status, ran.results[0]["drained"], len(seen(url)["slow_down"])) == (0, True, 2)


@pytest.mark.parametrize(("key", "words"), [("", "wants an API key"), ("wrong", "refused the API key")])
def test_a_refusal_names_the_key(tmp_path, key, words):
    with serving(key=KEY) as url:
        (cause,) = clients.load(tmp_path, url, env={"PDCTL_API_KEY": key}).reports("cause")
    assert words in cause["message"]
    assert "api-key" in cause["fix"]


def test_a_tool_that_was_refused_names_the_key(tmp_path):
    env = stand_in(tmp_path, "aiperf", "sys.exit('all requests failed')")
    with serving(key=KEY) as url:
        assert "api-key" in clients.measure(tmp_path, "aiperf", url, "--run=,1", env=env).reports("cause")[0]["fix"]


SCORES = {"aggregate": {"score": 1}, "total_completion_tokens": 9}


@pytest.mark.parametrize(
    ("tool", "script", "words"),
    [
        ("aiperf", exports(request_count=5, total_osl=50), ["--run=,1"]),
        ("sgl-eval", writes("--out-dir", "a/metrics.json", SCORES), ["--eval=gpqa"]),
        ("lm_eval", writes("--output_path", "results.json", {"results": {"a": {"b,c": 1}}}), ["--eval=gsm8k"]),
    ],
    ids=["aiperf", "sgl-eval", "lm-eval"],
)
def test_a_tool_gets_it_and_cannot_spill_it(tmp_path, tool, script, words):
    put(tmp_path / "site/sitecustomize.py", "MARK = 1")
    script += f"""
assert os.environ["OPENAI_API_KEY"] == {KEY!r} and sys.modules["sitecustomize"].MARK
assert ("--api-key={KEY}" in sys.argv) == {tool != "lm_eval"}
assert {KEY!r} not in open("/proc/self/cmdline").read()
print(sys.argv, {KEY!r})
json.dump({KEY!r}, open(folder + "/spilt.json", "w"))"""
    env = stand_in(tmp_path, tool, script) | {"PDCTL_API_KEY": KEY, "PYTHONPATH": tmp_path / "site"}
    url = "http://127.0.0.1:1"
    if tool == "aiperf":
        ran = clients.measure(tmp_path, tool, url, *words, env=env)
    else:
        ran = clients.run(tmp_path, "evaluate", f"--url={url}", "--model=m", f"--logs={tmp_path}/logs", *words, env=env)
    assert (ran.status, KEY in ran.out) == (0, False), ran.out
    assert [json.loads(path.read_text()) for path in ran.logs.rglob("spilt.json")] == ["REDACTED"]


def test_a_short_key_garbles_nothing(monkeypatch):
    monkeypatch.setenv("PDCTL_API_KEY", "1")
    assert without_key(b'{"api_key": "1", "completed": 1}') == b'{"api_key": "REDACTED", "completed": 1}'
