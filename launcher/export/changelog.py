"""InferenceX's `perf-changelog.yaml`: appending an entry, and the rules that its merge tool applies after the sweep."""

import itertools
import json
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from typing import Any, cast

from launcher.diagnostics import Diagnostic, choose_from, refusal
from launcher.recipe import yamlfile
from launcher.recipe.document import Map, Seq, plain
from launcher.recipe.source import Source

PULLS = "https://github.com/SemiAnalysisAI/InferenceX/pull/"
_PLACEHOLDERS = ("XXX", PULLS + "XXX")
_KEYS = (
    *("config-keys", "description", "pr-link"),
    *("scenario-type", "evals-only", "all-evals", "append-only", "eval-min-prefill-ep"),
)
_CODE = "changelog"


def read(name: str) -> str:
    """Return the file with every byte kept, whatever it holds."""
    try:
        with open(name, "rb") as stream:
            return stream.read().decode("utf-8", "surrogateescape")
    except (OSError, ValueError) as error:
        message = f"the changelog cannot be read: {getattr(error, 'strerror', error)}"
        raise refusal("unreadable", message, "check the path", name) from None


def base_text(name: str, base: str | None) -> tuple[str, str]:
    """Return the git revision to compare with, by default the main branch, and the file's text in that revision."""
    folder, file = os.path.split(os.path.abspath(name))
    reason = ""
    for revision in [base] if base else ["origin/main", "main", "HEAD"]:
        command = ["git", "-C", folder, "cat-file", "blob", "--end-of-options", f"{revision}:./{file}"]
        try:
            done = subprocess.run(command, capture_output=True, timeout=60, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise refusal(_CODE, f"git cannot be run: {error}", "install git", name) from None
        if not done.returncode:
            return revision, done.stdout.decode("utf-8", "surrogateescape")
        reason = done.stderr.decode("utf-8", "replace").strip().partition("\n")[0]
    fix = "run git fetch, and give --base a revision that has the file, such as origin/main"
    raise refusal(_CODE, f"git has no base revision of this file to compare with ({reason})", fix, name)


def appended(text: str, keys: Sequence[str], descriptions: Sequence[str], pr: int | None, is_agentic: bool) -> str:
    """Return the changelog with an entry at its end, unless it ends with that one already."""
    lines = [
        "- config-keys:",
        *(f"    - {k if re.fullmatch(r'[a-z][a-z0-9.]*(-[a-z0-9.]+)+', k) else _quoted(k)}" for k in keys),
    ]
    lines += ["  scenario-type:", "    - agentic-coding"] if is_agentic else []
    lines += ["  description:", *(f"    - {_quoted(line)}" for line in descriptions)]
    lines.append(f"  pr-link: {PULLS}{pr or 'XXX'}")
    entry = "\n".join(lines) + "\n"
    return text if text.endswith(entry) else text + _gap(text) + entry


def check(name: str, text: str, base: str, pr: int | None, on_main: bool) -> tuple[int, list[Diagnostic]]:
    """Return the number of new entries, and the broken rules. Raises Refusal if the file is not YAML."""
    clean = re.sub("[\ud800-\udfff\0]", "?", text)
    source = Source(name, clean, Map())
    diagnostics = list(_bytes(source, text))
    file = yamlfile.parse(clean, name)
    diagnostics += [
        source.error(_CODE, d.line, f"{d.key} is written twice", f"remove one of the two {d.key} lines")
        for d in file.duplicates
    ]
    entries = Seq() if file.root is None else file.root
    if not isinstance(entries, Seq):
        raise refusal(_CODE, "the file is not a list of entries", "start each entry with `- config-keys:`", name, 1)
    source = Source(name, clean, cast(Map, entries))  # It finds lines in a list just as well.
    old = plain(yamlfile.parse(re.sub("[\ud800-\udfff\0]", "?", base), f"{name} in the base").root)
    old = old if isinstance(old, list) else []
    # The old entries are looked for in order, so that a new one among them is told from a change to them.
    new: list[int] = []
    kept: list[int] = []
    for index, entry in enumerate(entries):
        is_old = len(kept) < len(old) and _without_link(entry) == _without_link(old[len(kept)])
        (kept if is_old else new).append(index)
    if len(kept) < len(old):
        at = kept[-1] + 1 if kept else 0
        line = source.line((at,)) if at < len(entries) else clean.count("\n") or 1
        message = f"entry {len(kept) + 1} of the base has been changed or removed, or has not been merged yet"
        fix = "take the base's file, and append your entry to it again"
        return 0, [*diagnostics, source.error(_CODE, line, message, fix)]
    relinked = [index for index, was in zip(kept, old, strict=True) if entries[index] != was]
    misplaced = [index for index in new if kept and index < kept[-1]]
    for index in misplaced:
        fix = "move this entry below the last entry"
        diagnostics.append(source.error(_CODE, (index,), "this new entry is not at the end", fix))
    for index in relinked:
        if new:
            message = "this change both edits an old entry's pr-link and appends a new entry"
            fix = "correct the old pr-link in a pull request of its own"
            diagnostics.append(source.error(_CODE, (index, "pr-link"), message, fix))
        elif not re.fullmatch(re.escape(PULLS) + "[1-9][0-9]*", str(entries[index].get("pr-link"))):
            message = "pr-link is not the URL of a pull request"
            diagnostics.append(source.error(_CODE, (index, "pr-link"), message, f"write {PULLS}<number>"))
    ours, theirs = (re.sub(r"(?m)^( +pr-link:).*$", r"\1", t) if relinked else t for t in (text, base))
    if not misplaced and not ours.startswith(theirs):
        pairs = itertools.zip_longest(ours.split("\n"), theirs.split("\n"))
        line = next(number for number, (now, was) in enumerate(pairs, 1) if now != was)
        fix = "restore the base's text exactly, with its spaces and comments (an editor may have tidied them)"
        message = "the old entries must match the base byte for byte, but differ from this line on"
        diagnostics.append(source.error(_CODE, line, message, fix))
    taken = {str(entry.get("pr-link")) for entry in old if isinstance(entry, dict)}
    for index in new:
        diagnostics += _layout(source, index, base.count("\n"))
        diagnostics += _entry(source, index, entries[index])
        diagnostics += _link(source, index, entries[index], pr, on_main, taken)
    return len(new), diagnostics


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _gap(text: str) -> str:
    return "" if not text or text.endswith("\n\n") else "\n" if text.endswith("\n") else "\n\n"


def _without_link(entry: Any) -> Any:
    return {key: value for key, value in entry.items() if key != "pr-link"} if isinstance(entry, dict) else entry


def _bytes(source: Source, text: str) -> Iterator[Diagnostic]:
    for pattern, what in (
        ("\t", "a tab"),
        ("\r", "a carriage return"),
        ("\0", "a NUL"),
        ("[\ud800-\udfff]", "bytes that are not UTF-8"),
    ):
        if found := re.search(pattern, text):
            line = text.count("\n", 0, found.start()) + 1
            fix = "save the file as UTF-8 with spaces and Unix line ends"
            yield source.error(_CODE, line, f"this line has {what}", fix)
    if not text.endswith("\n") or text.endswith("\n\n"):
        fix = "leave exactly one newline after the last line"
        yield source.error(_CODE, text.rstrip("\n").count("\n") + 1, "the file must end with one newline", fix)


def _layout(source: Source, index: int, base_lines: int) -> Iterator[Diagnostic]:
    line, lines = source.line((index,)), source.text.split("\n")
    if not lines[line - 1].startswith("- config-keys:"):
        message = "an entry must start with `- config-keys:` in column 0"
        yield source.error(_CODE, line, message, "make config-keys the entry's first key")
    # Empty lines that the base itself ends with cannot be removed.
    elif line > 1 and (lines[line - 2] or (line - 1 > max(base_lines, 1) and not lines[line - 3].strip())):
        fix = "leave exactly one empty line, with no spaces in it"
        yield source.error(_CODE, line, "one empty line must come before a new entry", fix)


def _entry(source: Source, index: int, entry: Any) -> Iterator[Diagnostic]:
    entry = entry if isinstance(entry, dict) else {}
    for key in entry:
        if key not in _KEYS:
            yield source.warning(_CODE, (index, key), f"InferenceX may not know the key {key}", choose_from(key, _KEYS))
    for key in ("config-keys", "description"):
        value = entry.get(key)
        if not (isinstance(value, list) and value and all(isinstance(item, str) and item for item in value)):
            message = f"{key} must be a list of text, and not empty"
            yield source.error(_CODE, (index, key), message, f'write {key}: ["..."]')


def _link(
    source: Source, index: int, entry: Any, pr: int | None, on_main: bool, taken: set[str]
) -> Iterator[Diagnostic]:
    link, at = str(entry.get("pr-link", "") if isinstance(entry, dict) else ""), (index, "pr-link")
    fix = f"write {PULLS}{pr or ('<number>' if on_main else 'XXX')}"
    number = re.fullmatch(re.escape(PULLS) + "([1-9][0-9]{0,9})", link)
    if link in _PLACEHOLDERS:
        if on_main:
            yield source.error(_CODE, at, "on main, pr-link must have the pull request's number", fix)
    elif not number:
        message = f"pr-link is {link!r}, which is neither a pull request's URL nor the placeholder XXX"
        if found := re.search(r"(?:^|/)([Xx]+)$", link):
            message = f"pr-link has {found[1]}, but the placeholder is exactly XXX, alone or after {PULLS}"
        yield source.error(_CODE, at, message, fix)
    elif pr and int(number[1]) != pr:
        yield source.error(_CODE, at, f"pr-link names pull request {number[1]}, but this pull request is {pr}", fix)
    elif not pr and link in taken:
        message = f"pr-link names pull request {number[1]}, which an older entry already uses"
        yield source.error(_CODE, at, message, fix)
    elif not (pr or on_main):
        message = f"pdctl did not check that {number[1]} is this pull request's number"
        yield source.note(_CODE, at, message, "pass --pr with this pull request's number")
