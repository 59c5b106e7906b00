"""Writes a user's file whole or not at all."""

from __future__ import annotations

import os
import secrets
import stat
from pathlib import Path

from launcher.diagnostics import refusal


def replace_file(path: str | Path, data: bytes, mode: int = 0o666, like: str | None = None) -> None:
    """Write through a link, with the permissions of `like` if that is a file. Raises Refusal."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".pdctl-{secrets.token_hex(4)}")
    try:
        if target.exists() and not target.is_file():
            target.write_bytes(data)  # Such as /dev/stdout, which must not be replaced.
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
                if like and os.path.isfile(like):
                    os.fchmod(stream.fileno(), stat.S_IMODE(os.stat(like).st_mode))
                stream.write(data)
            os.replace(partial, target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise refusal("output", f"cannot write {path}: {error.strerror}", "choose another place") from None
