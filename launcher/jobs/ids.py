"""Many job ids in a few characters."""

import re
from collections.abc import Sequence

_LONGEST = 20


def id_ranges(ids: Sequence[str], longest: int | None = _LONGEST) -> str:
    """Such as `4-9, 12`. A range holds only these ids. A text above `longest` keeps only its first and last part."""
    ranges: list[tuple[str, int, int]] = []
    numbered = ((re.fullmatch(r"(.*?)([1-9][0-9]{0,18})", job_id), job_id) for job_id in ids)
    for prefix, number in sorted({(found[1], int(found[2])) if found else (name, -1) for found, name in numbered}):
        if ranges and ranges[-1][0] == prefix and ranges[-1][2] == number - 1:
            ranges[-1] = prefix, ranges[-1][1], number
        else:
            ranges.append((prefix, number, number))
    words = [
        prefix + str(first) * (first > 0) + f"{'..' if prefix else '-'}{last}" * (last != first)
        for prefix, first, last in ranges
    ]
    is_short = longest is None or len(words) < 3 or len(", ".join(words)) <= longest
    return ", ".join(words if is_short else (words[0], "...", words[-1]))
