"""The load client, as a process, against a server whose behaviour is chosen."""

import asyncio
import csv
import itertools
import json
import random
import statistics
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.compiler.setup.model import tiny_model_files
from launcher.programs.bench import load as load_client
from launcher.programs.bench import stream
from launcher.programs.bench.figures import figures
from launcher.programs.bench.prompts import Prompts
from launcher.programs.bench.sender import Batch, strain
from launcher.programs.bench.stream import Reply
from tests.results import clients
from tests.results.clients import load
from tests.results.delay_server import event, seen, serving
from tests.support.command import eventually


def test_requests_and_files_are_sa_benchs(tmp_path):
    with serving(gate=4) as url:
        ran = load(tmp_path, url, "--name==1+1", f"--worker=decode-0={url}", levels="4,2")
        requests, most = seen(url)["requests"], seen(url)["most_streams"]
    assert (ran.status, len(requests), most) == (0, 12 * 4 + 12 * 2, 4)
    assert {request["max_tokens"] for request in requests} == {8, 9, 10}
    lengths = [len(request["prompt"]) for request in requests]
    assert 80 <= min(lengths) < 85 < 95 < max(lengths) <= 100
    assert all(request["ignore_eos"] and request["stream"] for request in requests)
    assert len({tuple(request["prompt"][:4]) for request in requests}) == len(requests)

    result = json.loads((ran.logs / "isl_osl/results_concurrency_4_gpus_12_ctx_4_gen_8.json").read_text())
    assert (result["completed"], result["valid"], result["drained"]) == (40, True, True)
    assert result["total_output_tokens"] == sum(request["max_tokens"] for request in requests[8:48])
    assert result["total_input_tokens"] == sum(lengths[8:48])
    # What InferenceX's processor does to every key.
    assert all(isinstance(value, float) for key, value in result.items() if key.endswith("ms"))
    assert all(value > 0 for key, value in result.items() if "tpot" in key)

    rollup = json.loads((ran.logs / "benchmark-rollup.json").read_text())
    assert [(run["concurrency"], run["completed_requests"]) for run in rollup["runs"]] == [(4, 40), (2, 20)]
    rows = list(csv.DictReader((ran.logs / "benchmark-rollup.csv").open()))
    assert [(row["Config"], row["Concurrency"], row["Decode GPU Count"]) for row in rows] == [
        ("'=1+1", "2", "8"),
        ("'=1+1", "4", "8"),
    ]


def test_the_seed_alone_decides_the_requests(tmp_path):
    def sent(*args):
        with serving() as url:
            assert load(tmp_path, url, *args).status == 0
            return sorted(map(json.dumps, seen(url)["requests"]))

    assert sent("--processes=1") == sent("--processes=3") != sent("--seed=1")
    assert len(list(tmp_path.glob("logs/isl_osl/*.json"))) == 3


def test_long_prompts_are_written_by_several_processes(tmp_path):
    with serving() as url:
        ran = load(tmp_path, url, "--isl=20000", "--warmup-mult=0")
        assert len({tuple(request["prompt"]) for request in seen(url)["requests"]}) == 40
    assert ran.results[0]["total_input_tokens"] > 40 * 16000


def test_it_holds_5120_streams_at_once(tmp_path):
    with serving(gate=5120, remember=0) as url:
        ran = load(tmp_path, url, "--osl=2", "--warmup-mult=0", "--prompts-mult=1", "--processes=4", levels="5120")
        assert seen(url)["most_streams"] == 5120
    assert (ran.status, ran.results[0]["completed"], ran.results[0]["client_processes"]) == (0, 5120, 4)


@pytest.mark.parametrize(("switches", "connections"), [((), 40), (("--reuse-connections",), 4)])
def test_connections_are_reused_when_asked(tmp_path, switches, connections):
    with serving(gate=4) as url:
        assert load(tmp_path, url, "--warmup-mult=0", *switches).status == 0
        assert seen(url)["connections"] == connections


def test_requests_arrive_at_the_rate():
    args = type("Args", (), {"url": "http://127.0.0.1:1", "model": "m"})
    requests = load_client._requests(load_client._Source(args, None, [("a", 1)] * 4000), 4000, 50, "seed")
    gaps = [later.at - earlier.at for earlier, later in itertools.pairwise(requests)]
    assert [statistics.fmean(gaps), statistics.pstdev(gaps)] == pytest.approx([0.02, 0.02], rel=0.1)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("refuse", "HTTP 503 X: no capacity"),
        ("short", "tokens came back"),
        ("empty", "0 of"),
        ("cut", "ended early"),
        ("error", "the transfer failed"),
    ],
)
def test_one_bad_request_makes_its_point_invalid(tmp_path, fault, words):
    with serving(fault=fault, faulty=[15]) as url:
        ran = load(tmp_path, url, levels="2,4")
    first, second = ran.results
    assert (ran.status, first["valid"], first["completed"], second["valid"]) == (1, False, 19, True)
    (cause,) = ran.reports("cause")
    assert cause["kind"] == "invalid_benchmark"
    assert "concurrency 2: 1 of 20 requests failed" in cause["message"]
    assert words in first["invalid_reason"]


def test_a_stalled_server_ends_the_benchmark(tmp_path):
    with serving(fault="hang") as url:
        ran = load(tmp_path, url, "--stall-seconds=0.2", levels="2,4")
    (result,) = ran.results
    assert ran.status == 1
    assert "in the warm-up, no token came for 0.2 s" in result["invalid_reason"]


def test_requests_that_a_worker_still_holds_make_the_point_invalid(tmp_path):
    with serving(held=3) as url:
        ran = load(tmp_path, url, f"--worker=decode-1={url}", "--drain-seconds=0.3", levels="2,4")
    (result,) = ran.results
    assert (ran.status, result["valid"], result["failed"], result["drained"]) == (1, False, 0, False)
    assert "decode-1 holds 3" in ran.reports("cause")[0]["message"]


def test_decode_is_slowed_after_the_warm_up_and_released(tmp_path):
    with serving() as url:
        assert load(tmp_path, url, "--slow-down", "0.5", "600", f"--slow-down-worker={url}").status == 0
        assert seen(url)["slow_down"] == [[0.5, 8], [None, 48]]


def test_a_custom_tokenizer_is_used_or_fails_the_job(tmp_path):
    (tmp_path / "mine.py").write_text(
        "class Letters:\n"
        "    vocab_size = 26\n"
        "    from_pretrained = classmethod(lambda cls, path, **options: cls())\n"
        "    def encode(self, text, **options): return [ord(c) - 97 for c in text]\n"
        "    def decode(self, ids): return ''.join(chr(97 + i) for i in ids)\n"
    )
    with serving() as url:
        ran = load(tmp_path, url, "--custom-tokenizer=mine.Letters", "--range-ratio=1", env={"PYTHONPATH": tmp_path})
        assert ran.status == 0
        assert all(len(r["prompt"]) == 100 and r["prompt"].isalpha() for r in seen(url)["requests"])
        ran = load(tmp_path, url, "--custom-tokenizer=mine.Letters")
    assert ran.status == 1
    assert "No module named 'mine'" in ran.reports("cause")[0]["message"]


@pytest.mark.stack
def test_prompts_have_their_length_with_the_template(tmp_path):
    from transformers import AutoTokenizer

    (tmp_path / "model").mkdir()
    for file in tiny_model_files():
        (tmp_path / file.path).write_text(file.text)
    model = str(tmp_path / "model")
    tokenizer, prompts = AutoTokenizer.from_pretrained(model), Prompts(model, True)
    assert prompts.chat_template and prompts.overhead > 0
    for length in (64, 1000):
        assert len(tokenizer.encode(prompts.make(length, random.Random(length)), add_special_tokens=False)) == length
    v4 = Prompts(model, True, "sa_bench_tokenizers.sglang_deepseek_v4.SGLangDeepseekV4Tokenizer")
    assert v4.make(200, random.Random(0)).endswith("Assistant\uff5c></think>")


def test_figures_of_known_times():
    replies = [Reply(10, [10.1, 10.2, 10.4], 50, 4), Reply(10, [10.3, 10.9], 70, 2), Reply(10, [10.1], error="cut")]
    result = figures(replies, 2)
    expected = {"completed": 2, "failed": 1, "output_throughput": 3, "total_token_throughput": 63}
    expected |= {"median_ttft_ms": 200, "p99_ttft_ms": 298, "std_ttft_ms": 100, "mean_e2el_ms": 650}
    expected |= {"median_tpot_ms": 350, "median_itl_ms": 200, "mean_itl_ms": 300, "p90_itl_ms": 520}
    assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert "std_tpot_ms" not in figures(replies[:1], 1)


@pytest.mark.parametrize(("cpu", "lag", "flagged"), [(0.5, 0.001, False), (0.97, 0.001, True), (0.3, 0.05, True)])
def test_a_busy_or_late_client_is_flagged(capsys, cpu, lag, flagged):
    assert strain(Batch([], 0, 30, 1, cpu, lag), 64, 0.2)["client_bottleneck"] is flagged
    assert ("the client was the bottleneck" in capsys.readouterr().out) is flagged


@given(st.lists(st.integers(0, 400), max_size=8), st.booleans())
def test_a_stream_reads_the_same_however_it_is_cut(cuts, is_chunked):
    values = [{"choices": [{"text": text}]} for text in ("error", '"usage": {', "data: [DONE]\n")]
    values += [{"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}, b"[DONE]"]
    events = [event(value) if is_chunked else event(value).split(b"\r\n")[1] for value in values]
    head, end = (b"Transfer-Encoding: chunked\r\n", b"0\r\n\r\n") if is_chunked else (b"", b"")
    data = b"HTTP/1.1 200 OK\r\n" + head + b"\r\n" + b"".join(events) + end

    async def read():
        connection, reply = stream._Connection(), Reply(0)
        connection.transport = type("Wire", (), {"is_closing": lambda: False, "write": len})
        done = connection.send(b"", reply)
        for start, stop in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
            connection.data_received(data[start:stop])
        assert done.done()
        return reply

    reply = asyncio.run(read())
    assert (len(reply.chunks), reply.input_tokens, reply.output_tokens, reply.error) == (3, 7, 3, None)


def test_the_sampler_keeps_only_changes_and_survives_a_bad_source(tmp_path):
    output = tmp_path / "logs" / "samples.jsonl"
    with serving() as url:
        args = [f"--output={output}", "--interval=0.05", f"decode-0={url}/metrics", f"gone={url}/absent"]
        with subprocess.Popen(
            clients.command(tmp_path, "metrics", *args), stdout=subprocess.PIPE, text=True
        ) as sampler:
            try:
                eventually(lambda: output.exists() and output.read_text().count("\n") >= 3)
            finally:
                sampler.terminate()
            assert sampler.communicate(timeout=60)[0].count("HTTP 404") == 1
    first, second, *_ = map(json.loads, output.read_text().splitlines())
    assert first["values"] == {'dynamo_component_inflight_requests{dynamo_endpoint="generate"}': 0, "scrapes_total": 1}
    assert (second["source"], second["values"], sampler.returncode) == ("decode-0", {"scrapes_total": 2}, 0)


@pytest.mark.sglang
def test_the_deepseek_v4_template_is_vllms():
    from launcher.programs.bench.prompts import _DEEPSEEK_V4
    from tests.support import sglang

    path = min(sglang.RELEASES.glob("vllm-*/vllm/tokenizers/deepseek_v4_encoding.py"))
    script = (
        "import runpy, sys; print(ascii(runpy.run_path(sys.argv[1])['encode_messages'](eval(sys.argv[2]), 'chat')))"
    )
    messages = [{"role": "system", "content": ""}, {"role": "user", "content": "hello"}]
    theirs = subprocess.check_output([sys.executable, "-c", script, path, repr(messages)], text=True)
    assert theirs.strip() == ascii("hello".join(_DEEPSEEK_V4))
