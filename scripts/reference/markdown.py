"""What the pages share: the files of meanings, and Markdown's tables."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml

REPO = Path(__file__).resolve().parents[2]
CHOICES, CODES, FIELDS = "recipe/choices.yaml", "codes.yaml", "results/fields.yaml"
CAUSES, EVENTS = "runtime/diagnose/causes.yaml", "runtime/events.yaml"


@cache
def meanings(file: str) -> dict[str, dict[str, Any]]:
    """Return a file's sections. In a section, `a, b` stands for two names with one meaning."""
    return dict(yaml.safe_load((REPO / "launcher" / file).read_text(encoding="utf-8")))


def names(words: str | Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in (words.split(", ") if isinstance(words, str) else words))


def escaped(text: str) -> str:
    """Keep `<name>` and `*` outside backticks from being taken for markup."""
    return re.sub(r"`[^`]*`|[<*]", lambda found: found[0] if found[0][0] == "`" else f"\\{found[0]}", text)


def sentence(text: str) -> str:
    """Return a message as a sentence. One that starts with the name of a program or key keeps that name's case."""
    is_name = re.match(r"pdctl|srun|srtctl|hf:|\w+[_.]\w", text)
    return (text if is_name else text[:1].upper() + text[1:]) + "." * bool(text and text[-1] != ".")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    cells = ([escaped(cell).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |".replace("|  |", "| |") for line in cells) if lines[2:] else ""


def meanings_table(heading: str, section: Mapping[str, str]) -> str:
    return table((heading, "Meaning"), ((names(name), meaning) for name, meaning in section.items()))


def contents(titles: Iterable[str]) -> str:
    return " · ".join(link(title, title) for title in titles)


def link(text: str, title: str, page: str = "") -> str:
    anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
    return f"[{text}]({page}#{anchor})"
