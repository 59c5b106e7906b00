"""What makes a point valid: tokens that really arrived, answers that make sense, and few enough failures."""

import asyncio
import json
import time
from pathlib import Path

import pytest

from launcher.measure.convert import from_aiperf, from_sglang
from launcher.programs.bench import stream
from launcher.programs.bench.answers import fail_miscounted
from launcher.programs.bench.sender import LoadRequest
from tests.results import clients
from tests.results.clients import exports, stand_in, writes
from tests.results.delay_server import event, serving
from tests.support.dumps import write_dump
from tests.support.recipes import MOCKER, SGLANG, SHORT_BENCHMARK, argv, changed, plan_of, said


def point(folder, *args, **server):
    with serving(**server) as url:
        ran = clients.load(folder, url, "--osl=128", "--warmup-mult=0", "--prompts-mult=1", *args, levels="20")
    (result,) = ran.results
    assert ran.status == (not result["valid"])
    return result


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ({"fault": "hollow"}, "but only 1 chunk with 0 bytes of text arrived"),
        ({"fault": "thin"}, "but only 5 chunks with 10 bytes"),
        ({"fault": "inflated"}, "were asked for"),
        ({"text": "bang"}, "20 of 20 answers only repeat one token ('!!!!'...)"),
        ({"text": "bang after prefill", "interval": 50}, "20 of 20 answers only repeat"),
        ({"text": "bang from one worker"}, "5 of 20 answers only repeat"),
        ({"text": "one word"}, " \u7684" * 4),
    ],
    ids=str,
)
def test_nonsense_makes_a_point_invalid(tmp_path, server, words):
    assert words in point(tmp_path, **server)["invalid_reason"]


@pytest.mark.parametrize(
    ("args", "server"),
    [
        ((), {"interval": 1000}),
        ((), {"text": "its own word"}),
        ((), {"text": "one phrase"}),
        ((), {"text": "only eos"}),
        ((), {"text": "soon eos", "interval": 50}),
        (("--stream-interval=128",), {"text": "only eos", "interval": 128}),
        (("--arbitrary-text",), {"text": "bang"}),
    ],
    ids=str,
)
def test_what_healthy_servers_do_is_valid(tmp_path, args, server):
    result = point(tmp_path, "--range-ratio=1", *args, **server)
    assert (result["invalid_reason"], result["total_output_tokens"]) == (None, 20 * 128)


@pytest.mark.parametrize(
    ("times", "text_bytes", "others", "is_believed"),
    [
        ([0.1, 0.11, 0.12, 1.4], 9, 0, True),
        ([0.1, 0.11, 0.12, 0.13], 9, 0, False),
        ([9.1, 9.11, 9.12, 9.13], 9, 5, False),
        ([1.4], 0, 5, True),
        ([0.1], 0, 5, False),
        ([1.4], 0, 0, False),
    ],
)
def test_tokens_that_no_chunk_carried_count_if_they_took_their_time(times, text_bytes, others, is_believed):
    replies = [stream.Reply(0, times, 9, 128, None, text_bytes, empty_chunks=1)]
    replies += [stream.Reply(0, [n / 100 for n in range(128)], 9, 128, None, 500) for _ in range(others)]
    fail_miscounted([LoadRequest(b"", 128)] * len(replies), replies)
    assert [not reply.error for reply in replies] == [is_believed, *[True] * others]


def read(events):
    async def reply():
        connection, reply = stream._Connection(), stream.Reply(0)
        connection.transport = type("Wire", (), {"is_closing": lambda: False, "write": len})
        connection.send(b"", reply)
        body = b"".join(map(event, [*events, b"[DONE]"]))
        connection.data_received(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + body + b"0\r\n\r\n")
        return reply

    return asyncio.run(reply())


@pytest.mark.parametrize(
    ("answer", "size", "token"),
    [
        (lambda n: {"text": "!" * n}, 20, "!"),
        (lambda n: {"text": "!"}, 20, "!"),
        (lambda n: {"text": "abcdefghijklmnopqrst"[:n]}, 20, None),
        (lambda n: {"output_ids": [0] * n}, 40, "#0"),
        (lambda n: {"output_ids": [n % 10]}, 40, None),
    ],
)
def test_sglangs_own_api_sends_the_whole_answer_or_its_end(answer, size, token):
    reply = read({**answer(n), "meta_info": {"prompt_tokens": 1, "completion_tokens": n}} for n in range(1, 21))
    assert (reply.error, reply.text_bytes, reply.repeats) == (None, size, token)


def test_a_chats_first_token_may_be_reasoning_and_is_not_its_role():
    deltas = [{"role": "assistant", "content": ""}, {"reasoning_content": 'so "'}, {"content": "yes"}]
    reply = read({"choices": [{"delta": delta}]} for delta in deltas)
    assert (len(reply.chunks), reply.text_bytes, reply.empty_chunks) == (2, 8, 0)


def test_a_count_that_is_no_number_fails_its_request():
    assert "not a stream" in read([{"usage": {"prompt_tokens": 1, "completion_tokens": float("inf")}}]).error


def aiperf(folder, url, *args, script=None):
    script = script or exports(request_count=5, total_osl=50)
    return clients.measure(folder, "aiperf", url, "--run=,4", *args, env=stand_in(folder, "aiperf", script))


def test_another_tools_point_is_checked_for_nonsense_too(tmp_path):
    with serving(text="bang") as url:
        assert "after the point, 4 of 4 answers only repeat" in aiperf(tmp_path, url).results[0]["invalid_reason"]


def test_the_plan_says_how_to_judge():
    def options(recipe, **how):
        words = argv(plan_of(changed(recipe, benchmark=SHORT_BENCHMARK), **how), "benchmark")
        return [word for word in words if word.startswith(("--arbitrary", "--stream-interval", "--max-failure"))]

    assert options(SGLANG) == []
    assert options(MOCKER) == options(SGLANG, rehearse=True) == ["--arbitrary-text"]
    tuned = changed(SGLANG, roles={"decode": {"args": {"stream_interval": 50}}}, benchmark={"max_failure_rate": 0.05})
    assert options(tuned) == ["--stream-interval=50", "--max-failure-rate=0.05"]


@pytest.mark.parametrize(("kind", "codes"), [("gsm8k", ["no-effect"]), ("manual", ["no-effect"]), ("gpqa", [])])
def test_a_type_that_counts_no_requests_says_so(kind, codes):
    recipe = changed(SGLANG, benchmark={"type": kind, "max_failure_rate": 0.05})
    assert [d.code for d in said(recipe, "warning") if "max_failure_rate" in d.message] == codes


@pytest.mark.parametrize(("faulty", "rate", "is_valid"), [([2, 15], 0.05, True), ([15, 16], 0.1, False)])
def test_failures_within_the_limit_are_tolerated(tmp_path, faulty, rate, is_valid):
    before = time.time()
    with serving(fault="error", faulty=faulty) as url:
        ran = clients.load(tmp_path, url, "--max-failure-rate=0.05", "--range-ratio=1", levels="2")
    (result,) = ran.results
    assert (ran.status == 0, result["valid"]) == (is_valid, is_valid)
    assert (result["failure_rate"], result["max_failure_rate"]) == (rate, 0.05)
    assert result["total_output_tokens"] == 10 * result["completed"]
    assert any("1 of 20 requests failed" in warning["message"] for warning in ran.reports("warning")) == is_valid
    assert before < result["started_at"] < result["ended_at"] < time.time()


def test_a_stall_is_never_tolerated(tmp_path):
    result = point(tmp_path, "--max-failure-rate=0.99", "--stall-seconds=0.5", fault="hang", faulty=[20])
    assert "no token came for 0.5 s" in result["invalid_reason"]


def test_a_replay_has_the_same_limit(tmp_path):
    samples = [{"tokens": [n] * 30, "response_length": 20} for n in range(10)]
    dump = write_dump(tmp_path / "0.pt", {"samples": samples})
    words = [f"--dump={dump}", f"--pause-file={tmp_path}/logs/paused", "--max-failure-rate=0.1"]
    with serving(fault="refuse", faulty=[4]) as url:
        assert clients.measure(tmp_path, "replay", url, *words).status == 0
    result = json.loads((tmp_path / "logs/isl_osl/rollout_0.json").read_text())
    assert (result["failure_rate"], result["valid"], result["started_at"] < result["ended_at"]) == (0.1, True, True)
    with serving(text="bang") as url:
        assert "only repeat" in clients.measure(tmp_path, "replay", url, *words).reports("cause")[0]["message"]


@pytest.mark.parametrize(("limit", "status"), [(0.05, 0), (0.01, 1)])
def test_sgl_eval_has_the_same_limit(tmp_path, limit, status):
    figures = {"aggregate": {"score": 0.5, "error_rate": 0.02}, "total_completion_tokens": 9}
    env = stand_in(tmp_path, "sgl-eval", writes("--out-dir", "a/metrics.json", figures))
    words = ["--url=http://127.0.0.1:1", "--model=m", f"--logs={tmp_path}/logs", "--eval=gpqa"]
    assert clients.run(tmp_path, "evaluate", *words, f"--max-failure-rate={limit}", env=env).status == status
    assert (tmp_path / "logs/accuracy/a/metrics.json").exists()


@pytest.mark.parametrize(("phase", "drained"), [({"duration": 60}, None), ({"requests": 5}, False)])
def test_what_a_timed_run_cancelled_is_not_a_leak(tmp_path, phase, drained):
    script = exports({"input_config": {"phases": [phase]}}, request_count=5, total_osl=50)
    with serving(held=3) as url:
        ran = aiperf(tmp_path, url, f"--worker=decode-0={url}", "--drain-seconds=0", script=script)
    assert (ran.results[0]["drained"], ran.status) == (drained, int(drained is False))


def test_what_aiperf_was_asked_to_cancel_has_not_failed():
    errors = [{"error_details": {"code": 499, "type": "RequestCancellationError"}, "count": 3}]
    result = from_aiperf({"request_count": {"avg": 7.0}, "error_request_count": {"avg": 3.0}, "error_summary": errors})
    assert (result["completed"], result["failed"], result["cancelled"]) == (7, 0, 3)


def test_counts_may_be_written_as_floats():
    line = dict.fromkeys(["max_concurrency", "completed", "total_input_tokens", "total_output_tokens"], 40.0)
    line |= dict.fromkeys(["duration", "request_throughput", "input_throughput", "output_throughput"], 1.0)
    assert [repr(from_sglang(line, 41)[key]) for key in ("max_concurrency", "completed", "failed")] == ["40", "40", "1"]


def test_a_finished_request_holds_no_port(tmp_path):
    def waiting():
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        return {row[1] for row in rows if row[2].endswith(f":{int(url.rpartition(':')[2]):04X}") and row[3] == "06"}

    with serving() as url:
        before = waiting()
        assert clients.load(tmp_path, url).status == 0
        assert waiting() <= before
