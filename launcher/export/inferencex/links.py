"""How rows name their recipe. InferenceX has had two ways, and its validator takes only the one of its day."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

#: Where a checkout has kept its master configs.
_FOLDERS = ("configs", "inferencex-e2e/configs", ".github/configs")
#: Newest first: a config that has moved on may keep the older link in some rows.
_SIGNS = {
    "srt-recipe": re.compile(r"^[^#\n]*\bsrt-recipe(-dir)?[\"']?:", re.MULTILINE),
    "config-file": re.compile(r"^[^#\n]*\bCONFIG_FILE=", re.MULTILINE),
}


def link_in_use(paths: Sequence[str]) -> str | None:
    """Return the link of the master configs in the first checkout that one of `paths` is in, if they have any."""
    for masters in _masters(paths):
        texts = []
        for master in masters:
            with contextlib.suppress(OSError):
                texts.append(master.read_text(encoding="utf-8", errors="replace"))
        for link, sign in _SIGNS.items():
            if any(map(sign.search, texts)):
                return link
    return None


def _masters(paths: Sequence[str]) -> Iterator[list[Path]]:
    for path in (Path(path).absolute() for path in paths):
        for folder in (path, *path.parents):
            with contextlib.suppress(OSError):
                yield [file for place in _FOLDERS for file in (folder / place).glob("*-master.yaml") if file.is_file()]
