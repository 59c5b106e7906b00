"""Marks: what a reader must know of a point, and what each does to its ranking."""

from __future__ import annotations

from collections.abc import Iterable

#: The kinds of run. A point is compared only with those that have the same of these.
KINDS = {
    "rehearsal": "A rehearsal: Dynamo's mocker stood in for every worker. These figures say nothing about any GPU.",
    "mocker": "Mocker figures: the engine was simulated. They say nothing about any GPU.",
    "deterministic": "Deterministic inference, which costs speed. These runs are not compared with ordinary ones.",
    "tcp_fallback": "Mooncake found no RDMA device, and sent the KV cache over TCP, which is slower than it should be.",
    "token_ids": "The client could not load the tokenizer. It sent token ids, so the server did not tokenize.",
    "no_chat_template": "The client could not load the chat template, and sent the prompts without it.",
}
#: A point with one of these does not measure the deployment, and is not ranked. Each ends "not ranked, because ...".
SPOILERS = {
    "disturbed": "something happened to the job meanwhile",
    "warm_cache": "a cache that could not be emptied may have held its prompts",
    "client_bottleneck": "the load client could not keep up",
    "screen": "it is a short screen, which only steered the search",
}
#: These are only shown. `drain_unchecked`: no worker says how many requests it holds, so a leak would not be seen.
#: `not_for_submission`: AgentX's client says that the run breaks a rule for publishing.
NOTES = ("drain_unchecked", "not_for_submission")
MARKS = (*KINDS, *SPOILERS, *NOTES)


def in_order(*marks: Iterable[str]) -> tuple[str, ...]:
    given = {mark for some in marks for mark in some}
    return tuple(mark for mark in MARKS if mark in given)
