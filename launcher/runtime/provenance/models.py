"""Finds which revision of a model a folder or a Hugging Face cache holds, and a cheap fingerprint of its files."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import re
from collections.abc import Iterator
from typing import Any

from launcher.runtime.provenance.images import fingerprint, samples
from launcher.runtime.survey.sysfs import names, read

COMMIT = "[0-9a-f]{40}"

_SNAPSHOT = re.compile(rf"/models--([^/]+)/snapshots/({COMMIT})(?:/|$)")
_WHOLE_BYTES = 1 << 20
_SAMPLES, _SAMPLE_BYTES = 3, 16 << 10
_MOST_FILES = 2000


def identify_model(model: dict[str, Any]) -> dict[str, Any]:
    """Add `repo`, `revision` and `fingerprint` to a model's record. What is not known is None.

    The record has the model's `name`: a folder, or `hf:REPO`, which is looked for under `ref` in the folder `cache`.
    """
    name, repo, revision = model["name"], None, None
    folder = name if name.startswith("/") else None
    if name.startswith("hf:"):
        repo, ref = name[3:], model.get("ref") or "main"
        home = model.get("cache") and os.path.join(model["cache"], "models--" + repo.replace("/", "--"))
        revision = _commit(ref) or (home and _commit(read(home, "refs", ref))) or None
        folder = os.path.join(home, "snapshots", revision) if home and revision else None
    elif folder and (snapshot := _SNAPSHOT.search(os.path.realpath(folder))):
        repo, revision = snapshot[1].replace("--", "/"), snapshot[2]
    elif folder:
        revision = _downloaded(folder) or _checked_out(os.path.join(folder, ".git"))
    return {**model, "repo": repo, "revision": revision, "fingerprint": _of_files(folder) if folder else None}


def _commit(text: str) -> str | None:
    return text.strip() if re.fullmatch(COMMIT, text.strip()) else None


def _downloaded(folder: str) -> str | None:
    """`hf download --local-dir` notes each file's commit, its etag and the time. The last download counts."""
    notes, found = os.path.join(folder, ".cache", "huggingface", "download"), []
    for name in names(notes)[: 2 * _MOST_FILES]:
        with contextlib.suppress(ValueError):
            if name.endswith(".metadata"):
                commit, _, when = read(notes, name).split()
                found += [(float(when), commit)] if _commit(commit) else []
    return max(found)[1] if found else None


def _checked_out(git: str) -> str | None:
    head = read(git, "HEAD")
    if not head.startswith("ref: "):
        return _commit(head)
    packed = re.search(rf"^({COMMIT}) {re.escape(head[5:])}$", read(git, "packed-refs"), re.MULTILINE)
    return _commit(read(git, head[5:])) or (packed[1] if packed else None)


def _of_files(folder: str) -> str | None:
    """Small files count whole. Of the weights, the size and a few pieces do."""
    lines = []
    try:
        for path in itertools.islice(_files(folder), _MOST_FILES):
            with open(path, "rb") as stream:
                size = os.fstat(stream.fileno()).st_size
                spans = [(0, size)] if size <= _WHOLE_BYTES else samples(size, _SAMPLES, _SAMPLE_BYTES)
                lines.append(f"{os.path.relpath(path, folder)} {fingerprint(stream, size, spans)}")
    except (OSError, ValueError):
        return None
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest()[:16] if lines else None


def _files(folder: str) -> Iterator[str]:
    """Engines load from the top of the folder. Below it, people keep caches and other checkpoints."""
    if os.path.isfile(folder):
        yield folder
    for name in sorted(names(folder)):
        if not (name.startswith(".") or name.endswith(".md")) and os.path.isfile(path := os.path.join(folder, name)):
            yield path
