"""Writing the files that a command is asked for."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from launcher.diagnostics import refusal
from launcher.files import replacing


def save(
    path: str | Path, data: bytes | Iterable[bytes], mode: int = 0o666, like: str | None = None, code: str = "output"
) -> None:
    """Write through a link, with the permissions of `like` if that is a file. Raises a Refusal that has `code`."""
    blocks = [data] if isinstance(data, bytes) else data
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as stream:  # Such as /dev/stdout, which must not be replaced.
                stream.writelines(blocks)
            return
        with replacing(Path(os.path.realpath(path)), mode=mode) as draft, open(draft, "wb") as stream:
            if like and os.path.isfile(like):
                shutil.copymode(like, draft)
            stream.writelines(blocks)
    except OSError as error:
        message = f"pdctl cannot write {path}: {error.strerror}"
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = f"name a file in a folder that {'has room' if is_full else 'you can write to'}"
        raise refusal(code, message, fix, path) from None


def create(path: str | Path, data: bytes) -> None:
    """Write a file that does not exist yet. Raises OSError, and then leaves no part of it to be taken for the whole."""
    Path(path).touch(exist_ok=False)
    try:
        Path(path).write_bytes(data)
    except OSError:
        os.unlink(path)
        raise


def save_text(name: str, text: str | Iterable[str]) -> None:
    """Save a report or an export. A file that it replaces keeps its permissions."""
    lines = [text] if isinstance(text, str) else text
    save(name, (line.encode("utf-8", "backslashreplace") for line in lines), like=name, code="unwritable")
