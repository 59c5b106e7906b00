"""Lays out a table's text in columns that fit a width."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from functools import cache

_GAP = "  "
#: Text is wrapped to the first width before an optional column is left out, and to the second if none is left.
_READABLE, _NARROWEST = 18, 8


def wrapped(text: str, width: int | None, hanging: str = "") -> list[str]:
    if not width or len(text) <= width:
        return [text]
    return textwrap.wrap(text, width, subsequent_indent=hanging, break_on_hyphens=False) or [""]


def without_repeats(rows: Sequence[list[str]], columns: Sequence[int]) -> list[list[str]]:
    alike = itertools.groupby(rows, key=lambda row: [row[at] for at in columns])
    return [
        ["" if n and at in columns else cell for at, cell in enumerate(row)]
        for _, own in alike
        for n, row in enumerate(own)
    ]


def laid_out(
    headings: Sequence[str], rows: Sequence[Sequence[str]], width: int | None, optional: Sequence[str] = ()
) -> tuple[list[str], list[str]]:
    """Return the lines of the headings, and those of the rows. Figures are never wrapped or cut."""
    names = [heading.removesuffix(">") for heading in headings]
    columns = list(zip(names, *rows, strict=True))
    widths = {at: max(map(len, column)) for at, column in enumerate(columns)}

    @cache
    def least(at: int, of_text: int) -> int:
        if headings[at].endswith(">"):
            sizes = range(max(map(len, names[at].split()), default=1), len(names[at]) + 1)
            in_two_lines = next((size for size in sizes if len(wrapped(names[at], size)) <= 2), 0)
            return max([in_two_lines, *map(len, columns[at][1:])])
        return min(max(map(len, columns[at])), of_text)

    def excess(sizes: Sequence[int]) -> int:
        return sum(sizes) + len(_GAP) * (len(sizes) - 1) - width if width else 0

    for at in (names.index(name) for name in (one.removesuffix(">") for one in optional) if name in names):
        if excess([least(other, _READABLE) for other in widths]) > 0:
            del widths[at]
    # Headings of figures are wrapped first, since that costs one line and not one for each row.
    for at in sorted(widths, key=lambda at: least(at, widths[at]) - widths[at]):
        if excess(list(widths.values())) > 0:
            widths[at] = least(at, widths[at])
    for _ in range(excess(list(widths.values()))):
        if roomy := [at for at in widths if widths[at] > least(at, _NARROWEST)]:
            widths[max(roomy, key=widths.__getitem__)] -= 1

    def lines(row: Sequence[str]) -> Iterator[str]:
        for parts in itertools.zip_longest(*(wrapped(row[at], size) for at, size in widths.items()), fillvalue=""):
            cells = zip(parts, widths.items(), strict=True)
            padded = (
                part.rjust(size) if headings[at].endswith(">") else part.ljust(size) for part, (at, size) in cells
            )
            yield _GAP.join(padded).rstrip()

    return list(lines(names)), [line for row in rows for line in lines(row)]
