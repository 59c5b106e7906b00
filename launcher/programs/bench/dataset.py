"""A user's own requests: a file of JSON lines, each with a prompt or with a whole conversation."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from launcher.programs import ProgramError
from launcher.programs.bench.tools import need_file
from launcher.step_io import report
from launcher.values import Value

_DEFAULT_TOKENS, _MOST_TOKENS = 128, 10**7
_LENGTH_KEYS = ("expected_output_len", "max_tokens", "max_completion_tokens")
_FORMS = 'write {"prompt": "...", "expected_output_len": N} or {"input": {"messages": [...], "max_tokens": N}}'
_TURN = 'write each message as {"role": "user", "content": "..."}'


class Conversation(Value):
    """`place` is its file and line."""

    place: str
    messages: list[dict[str, Any]]
    tools: list[Any] | None = None

    def as_plain_text(self) -> str:
        """Return every turn, for a model that has no chat template."""
        parts = [json.dumps(self.tools)] if self.tools else []
        for message in self.messages:
            parts += filter(None, [message.get("content"), (calls := message.get("tool_calls")) and json.dumps(calls)])
        return "\n\n".join(parts)


class _BadRow(Exception):
    """Its arguments are what is wrong, and the fix."""


def read_dataset(path: Path) -> list[tuple[str | Conversation, int]]:
    """Return each request, and how many tokens to ask for after it. Raises Unusable."""
    need_file(path, "dataset_path")
    rows, unread, place = [], set[str](), str(path)
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as stream:
            for number, line in enumerate(stream, 1):
                place = f"{path}:{number}"
                if line.strip():
                    entry = _entry(line)
                    tokens = _length(entry)
                    rows.append((_request(entry, place), tokens))
                    unread.update(entry)
    except OSError as error:
        fix = "set benchmark.dataset_path to a file that you can read"
        raise ProgramError(f"{path} cannot be read: {error.strerror}", fix) from error
    except _BadRow as error:
        raise ProgramError(f"{place}: this line is not a request: {error.args[0]}", error.args[1]) from error
    if not rows:
        raise ProgramError(f"{path} has no requests", _FORMS)
    if unread:
        names = ", ".join(sorted(unread)[:10])
        report("warning", f"{path} has keys that are not sent ({names}); only prompts, messages, tools and lengths are")
    return rows


def _entry(line: str) -> dict[str, Any]:
    """Return a line's keys, with those of its `input` among them."""
    try:
        # Files that were joined have a byte-order mark where each began.
        entry = json.loads(line.lstrip("\ufeff").encode().decode())
        json.dumps(entry, ensure_ascii=False).encode()
    except UnicodeError:
        raise _BadRow("it is not valid UTF-8 text", "save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise _BadRow(f"it is not JSON ({str(error)[:100]})", f"on each line, {_FORMS}") from None
    inner = entry.pop("input", {}) if isinstance(entry, dict) else None
    if not isinstance(inner, dict):
        raise _BadRow("it and its input must be JSON objects", f"on each line, {_FORMS}")
    return {key: value for key, value in {**entry, **inner}.items() if value is not None}


def _length(entry: dict[str, Any]) -> int:
    given = [(key, entry.pop(key)) for key in _LENGTH_KEYS if key in entry]
    key, value = given[0] if given else ("", _DEFAULT_TOKENS)
    number = int(value) if isinstance(value, str) and value.strip().isdecimal() and len(value) < 20 else value
    if type(number) not in (int, float) or not 1 <= number <= _MOST_TOKENS or number % 1:
        fix = f"write {key} as a whole number from 1 to {_MOST_TOKENS}"
        raise _BadRow(f"{key} is {json.dumps(value)[:40]}", fix)
    return int(number)


def _request(entry: dict[str, Any], place: str) -> str | Conversation:
    if "messages" not in entry:
        prompt = entry.pop("prompt", None)
        if not (isinstance(prompt, str) and prompt):
            raise _BadRow("it has neither messages nor a prompt of text", _FORMS)
        return prompt
    messages, tools = entry.pop("messages"), entry.pop("tools", None)
    if not isinstance(messages, list) or not isinstance(tools or [], list):
        raise _BadRow("messages and tools must be lists", _FORMS)
    conversation = Conversation(place, [_turn(message, n) for n, message in enumerate(messages, 1)], tools or None)
    if not any(message.get("content") for message in conversation.messages):
        raise _BadRow("its messages have no text", _TURN)
    return conversation


def _turn(message: Any, number: int) -> dict[str, Any]:
    if not (isinstance(message, dict) and isinstance(message.get("role"), str)):
        raise _BadRow(f"message {number} has no role", _TURN)
    content = message.get("content")
    if isinstance(content, list) and all(map(_is_text, content)):
        return {**message, "content": "\n".join(part["text"] for part in content)}
    if not (isinstance(content, str) or (content is None and message.get("tool_calls"))):
        raise _BadRow(f"the content of message {number} is not text", _TURN)
    return message


def _is_text(part: Any) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)
