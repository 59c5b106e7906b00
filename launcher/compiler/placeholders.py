"""Fills `{name}` in a recipe's values."""

from __future__ import annotations

import re
from collections.abc import Mapping

from launcher.plan import Text, cat

_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")


def fill(text: str, values: Mapping[str, Text]) -> Text:
    """Replace each `{name}` that `values` has. All other braces stay as written."""
    if "{" not in text:
        return text
    pieces = _PLACEHOLDER.split(text)
    return cat(*(values.get(piece, f"{{{piece}}}") if n % 2 else piece for n, piece in enumerate(pieces)))
