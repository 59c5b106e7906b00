"""A user's data set: sent as it is written, however it was saved, or refused with its line."""

import json

import pytest

from launcher.programs import ProgramError
from launcher.programs.bench.dataset import read_dataset
from launcher.programs.bench.dumps import BadDump, read_dump
from tests.results import clients
from tests.results.delay_server import seen, serving
from tests.results.outputs import put
from tests.support.dumps import write_dump

TURNS = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "One?"},
    {"role": "assistant", "content": "1"},
    {"role": "user", "content": "Two?"},
]
ROWS = [{"prompt": "z\u00e9ro\u2028", "expected_output_len": 3}, {"input": {"messages": TURNS, "max_tokens": 5}}]
TOKENIZER = """
class Tagged:
    vocab_size = 26
    from_pretrained = classmethod(lambda cls, path, **options: cls())
    def encode(self, text, **options): return [ord(c) % 26 for c in text]
    def decode(self, ids): return "".join(chr(104 + i) for i in ids)
    def apply_chat_template(self, messages, **options):
        assert messages[0]["role"] != "assistant", "the user speaks first"
        return "".join("<{role}>{content}".format(**message) for message in messages)
"""


def own_template(folder):
    put(folder / "mine.py", TOKENIZER)
    return ["--chat-template", "--custom-tokenizer=mine.Tagged"]


@pytest.mark.parametrize(
    ("has_template", "no_chat", "sent"),
    [
        (True, 1, "<system>Be brief.<user>One?<assistant>1<user>Two?"),
        (False, 0, TURNS),
        (False, 1, "Be brief.\n\nOne?\n\n1\n\nTwo?"),
    ],
    ids=["our template", "the server's template", "no template"],
)
def test_every_turn_is_sent(tmp_path, has_template, no_chat, sent):
    words = [f"--dataset={put(tmp_path / 'set.jsonl', ROWS)}", "--warmup-mult=0"]
    words += own_template(tmp_path) if has_template else ["--chat-template"]
    with serving(no_chat=no_chat, chat_field="reasoning_content") as url:
        ran = clients.load(tmp_path, url, *words, env={"PYTHONPATH": tmp_path})
        requests = {r["max_tokens"]: r.get("prompt") or r["messages"] for r in seen(url)["requests"][-2:]}
    assert (ran.status, requests) == (0, {3: ROWS[0]["prompt"], 5: sent})
    warnings = " ".join(warning["message"] for warning in ran.reports("warning"))
    assert "the data set has only 2" in warnings
    assert ("sent as plain text" in warnings) == (not has_template and no_chat)


def test_no_prompt_is_sent_before_it_is_measured(tmp_path):
    path = put(tmp_path / "set.jsonl", [{"prompt": f"question {n}", "max_tokens": 2} for n in range(30)])
    with serving() as url:
        clients.load(tmp_path, url, f"--dataset={path}", levels="1,2,1")
        prompts = [str(request["prompt"]) for request in seen(url)["requests"]]
    assert ["question" in p for p in prompts[:36]] == [False] * 2 + [True] * 10 + [False] * 4 + [True] * 20
    assert len(set(prompts[:36])) == 36


def test_a_point_that_repeats_requests_is_marked_if_no_cache_can_be_emptied(tmp_path):
    path = put(tmp_path / "set.jsonl", [{"prompt": f"question {n}", "max_tokens": 2} for n in range(30)])
    with serving() as url:
        ran = clients.load(tmp_path, url, f"--dataset={path}", f"--emptier={tmp_path}/logs/gone", levels="1,2,3")
    assert ["warm_cache" in result["marks"] for result in ran.results] == [False, False, True]
    assert ran.status == 0


def test_the_check_names_a_conversation_that_the_template_refuses(tmp_path):
    path = put(tmp_path / "set.jsonl", [*ROWS, {"messages": TURNS[2:]}])
    words = [f"--dataset={path}", "--check", *own_template(tmp_path)]
    (cause,) = clients.load(tmp_path, "http://127.0.0.1:1", *words, env={"PYTHONPATH": tmp_path}).reports("cause")
    assert cause["message"] == f"{path}:3: the model's chat template refuses this conversation: the user speaks first"


@pytest.mark.parametrize(
    "form", ["\ufeff{}\r\n{}\r\n", "\n{}\n \t\n\n{}", "{}\r{}\r", "\ufeff{}\n\ufeff{}\n", "  {}  \n{}\n\n"], ids=ascii
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, form):
    rows = [ROWS[0] | {"expected_output_len": 3.0}, ROWS[1]]
    (tmp_path / "set").write_bytes(form.format(*(json.dumps(row, ensure_ascii=False) for row in rows)).encode())
    first, (conversation, tokens) = read_dataset(tmp_path / "set")
    assert (first, conversation.messages, tokens) == ((ROWS[0]["prompt"], 3), TURNS, 5)


LENGTHS = ["Infinity", "-Infinity", "NaN", "1e999", "1e30", "9" * 400, "-1", "0", "2.5", "true", '"many"', "[1]"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        *((b'{"prompt": "a", "max_tokens": %s}' % length.encode(), "max_tokens is") for length in LENGTHS),
        (b'{"text": "a"}', "neither messages nor a prompt"),
        (b'{"prompt": "a"', "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b'["input"]', "JSON objects"),
        (b'{"input": "a"}', "JSON objects"),
        (b'{"prompt": "caf\xe9"}', "UTF-8"),
        (b'{"prompt": "\\ud800"}', "UTF-8"),
        (b'{"messages": []}', "no text"),
        (b'{"messages": ["a"]}', "message 1 has no role"),
        (b'{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', "message 1 is not text"),
    ],
    ids=lambda value: ascii(value[-24:]),
)
def test_a_bad_row_is_named(tmp_path, line, words):
    (tmp_path / "set").write_bytes(b'{"prompt": "a"}\n\n' + line)
    with pytest.raises(ProgramError, match=f"/set:3: this line is not a request: .*{words}"):
        read_dataset(tmp_path / "set")


def test_keys_that_are_not_sent_are_named(tmp_path, capsys):
    read_dataset(put(tmp_path / "set.jsonl", [{"prompt": "a", "system": "b"}]))
    assert "keys that are not sent (system)" in capsys.readouterr().out


@pytest.mark.parametrize("number", [float("inf"), float("nan"), -1, 10**30, 1.5])
def test_a_bad_number_in_a_dump_is_named(tmp_path, number):
    for sample in ({"tokens": [1, 2], "response_length": number}, {"tokens": [number, 2], "response_length": 1}):
        with pytest.raises(BadDump, match="sample 0"):
            read_dump(write_dump(tmp_path / "0.pt", {"samples": [sample]}))
