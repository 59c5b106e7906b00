"""Asks a deployment for a few tokens, and knows an answer that no sound model gives."""

from __future__ import annotations

import json
import random
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from launcher.programs.health.workers import WorkerAddress
from launcher.web import fetch

TOKENS = 8
#: They end differently, since a model with random weights may repeat a prompt's last token.
PROMPTS = ("The capital of France is", "Monday, Tuesday, Wednesday,", "She opened the door and")
# The first request may compile kernels. The supervisor holds the deadline of the whole start.
_ANSWER_SECONDS = 3600
#: Prefill makes the first token, so an answer can begin well although its KV cache did not arrive.
_ONE_TOKEN_TO_THE_END = re.compile(rf"(.{{1,32}}?)\1{{{TOKENS - 3}}}\Z", re.DOTALL)


class Question(NamedTuple):
    prompt: str
    tokens: int = TOKENS
    #: Whether the answer must have all of those tokens.
    is_exact: bool = True


class Completion(NamedTuple):
    #: Who was asked, as in "a request to decode-0".
    request: str
    #: What was wrong with the reply, if anything.
    fault: str | None
    #: None if the server sends no text, only token ids.
    text: str | None = None


class KeyRefused(Exception):
    """A server wants an API key, or another one. Asking again will not help."""


def varied(prompt: str) -> Question:
    """A new prefix each time, or a router that follows caches would send them all to one worker."""
    return Question(f"{random.getrandbits(40)}. {prompt}")


def ask_router(url: str, model: str, question: Question) -> Completion:
    request = {"model": model, "max_tokens": question.tokens, "temperature": 0, "ignore_eos": question.is_exact}
    status, text = fetch(url + "/v1/completions", {**request, "prompt": question.prompt}, _ANSWER_SECONDS)
    if status == 404:  # A deployment may serve chat alone.
        messages = [{"role": "user", "content": question.prompt}]
        status, text = fetch(url + "/v1/chat/completions", {**request, "messages": messages}, _ANSWER_SECONDS)
    return _answer("a request", question, status, text)


def ask_workers(prefill: WorkerAddress | None, last: WorkerAddress, question: Question) -> Completion:
    """Ask SGLang's own servers as its router does: a prefill and a decode worker get the same request."""
    sampling = {"max_new_tokens": question.tokens, "temperature": 0, "ignore_eos": question.is_exact}
    body: dict[str, Any] = {"text": question.prompt, "sampling_params": sampling}
    with ThreadPoolExecutor(1) as beside:
        if prefill:
            room = random.getrandbits(62)
            body.update(bootstrap_host=prefill.host, bootstrap_port=int(prefill.bootstrap), bootstrap_room=room)
            beside.submit(fetch, prefill.url + "/generate", body, _ANSWER_SECONDS)
        reply = fetch(last.url + "/generate", body, _ANSWER_SECONDS)
    return _answer(f"a request to {prefill.name + ' and ' if prefill else ''}{last.name}", question, *reply)


def _answer(request: str, question: Question, status: int, text: str) -> Completion:
    if status != 200:
        fault = f"{request} got {status} {' '.join(text.split())[:200]}".strip()
        if status in (401, 403):
            raise KeyRefused(fault)
        return Completion(request, fault)
    reply = json.loads(text)
    tokens = (reply.get("usage") or reply.get("meta_info") or {}).get("completion_tokens") or 0
    if question.is_exact and tokens < question.tokens:
        return Completion(request, f"{request} for {question.tokens} tokens came back with {tokens}")
    choice = (reply.get("choices") or [reply])[0]
    places = choice.get("message") or choice
    pieces = [places.get(key) for key in ("reasoning_content", "reasoning", "content", "text")]
    texts = [piece for piece in pieces if isinstance(piece, str)]
    return Completion(request, None, "".join(texts) if texts else None)


class RepeatedAnswers:
    """Collects the answers that are one token again and again, or no text at all.

    A sound model may do that for one prompt, but not with the same token for all three. `!` needs no second prompt:
    it is the first token of most vocabularies, which wins when the logits are NaN.
    """

    def __init__(self) -> None:
        self._by_token: dict[str, dict[str, Completion]] = defaultdict(dict)

    def __bool__(self) -> bool:
        return bool(self._by_token)

    def add(self, prompt: str, answer: Completion) -> None:
        if answer.text == "":
            self._by_token[""][prompt] = answer
        elif answer.text and (match := _ONE_TOKEN_TO_THE_END.search(answer.text[-1000:])):
            self._by_token[match[1]][prompt] = answer

    def proof(self) -> list[tuple[str, Completion]]:
        """Return the prompts and answers that show the deployment to be broken, if any do."""
        for token, answers in self._by_token.items():
            if set(token) == {"!"} or len(answers) == len(PROMPTS):
                return list(answers.items())
        return []
