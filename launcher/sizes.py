"""Byte counts, read as Mooncake spells them and written for people."""

from __future__ import annotations

import re

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40
GB = 10**9

_UNITS = {"": 1, "k": KIB, "m": MIB, "g": GIB, "t": TIB}
_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?) *(?:([kmgt])(?:i?b)?|b)?")


def parse_size(value: object) -> int | None:
    """Return the bytes in `4096`, `512mb`, `1.5g` or `100GiB`, or None. Every unit is a power of 1024."""
    match = _SIZE.fullmatch(str(value).strip().lower())
    if not match:
        return None
    whole, _, fraction = match[1].partition(".")
    return int(int(whole + fraction) * _UNITS[match[2] or ""] // 10 ** len(fraction))


def format_size(count: float) -> str:
    """Return a byte count in decimal units, such as `902 GB`."""
    for unit, size in (("GB", GB), ("MB", 10**6), ("kB", 1000)):
        if count >= size:
            return f"{count / size:,.0f} {unit}" if count >= 10 * size else f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"
