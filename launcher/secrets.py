"""Recognises secrets written in a recipe or cluster file, so that they reach no file, log or screen of ours."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

HIDDEN = "REDACTED"
#: The start of the names of the variables that carry a recipe's secrets into its job.
CARRIER = "PDCTL_SECRET_"

_NAME = r"(?:token|secret|password|passwd|credentials?|(?:api|access|secret|private)[-_]?key(?:[-_]id)?)"
_SECRET_NAME = re.compile(rf"(?:^|[-_]){_NAME}$", re.IGNORECASE)
# In a command or URL: HF_TOKEN=x, --api-key x, "Bearer x", https://user:x@host.
# It is compiled only when it is needed, because that is slow.
_INLINE = (
    rf"""(?i)(?:(?<![a-z]){_NAME}=|(?<=[-_]){_NAME} +|bearer +|://[^/:@\s]{{1,99}}:(?=[^\s@/]{{1,999}}@))"""
    r"""["']?([\w.+/~=-]+)"""
)
_SETTING = re.compile(r"[-+0-9.]+|[/$<{@-].*|" + HIDDEN, re.DOTALL)
_HINTS = ("token", "secret", "passw", "credential", "key", "bearer", "@")
# A shorter value is a switch or a count (`..._PER_TOKEN: "1"`), and hiding it would garble other text.
_MIN_LENGTH = 8


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def find_secrets(document: Any) -> tuple[str, ...]:
    """Return the secrets in a document, longest first."""
    found = {text for text in _candidates(document) if len(text) >= _MIN_LENGTH and not _SETTING.fullmatch(text)}
    return tuple(sorted(found, key=lambda text: (-len(text), text)))


def hide(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return text


def _candidates(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            if is_secret_name(key):
                yield from (text.strip() for text in (item if isinstance(item, list) else [item]) if type(text) is str)
            if isinstance(item, (dict, list)) or (isinstance(item, str) and len(item) > 2 * _MIN_LENGTH):
                yield from _candidates(item)
    elif isinstance(value, list):
        for before, item in zip([None, *value], value):
            if isinstance(item, str) and isinstance(before, str) and before[:1] == "-" and is_secret_name(before):
                yield item
            yield from _candidates(item)
    elif isinstance(value, str) and any(hint in value.lower() for hint in _HINTS):
        yield from re.findall(_INLINE, value)


def secrets_in_environment(environ: Mapping[str, str]) -> tuple[str, ...]:
    """Return what a job must keep out of its record: the recipe's secrets, and those that the user exported."""
    carried = [{"secret": value} for name, value in environ.items() if name.startswith(CARRIER)]
    return find_secrets([{name: value for name, value in environ.items() if is_secret_name(name)}, *carried])
