"""Copies a model to this node's own disk. A file that an earlier job left there, unchanged, is not copied again."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from launcher.files import replacing
from launcher.programs.setup.once import locked
from launcher.sizes import format_size
from launcher.step_io import report

# One stream does not fill a parallel file system's link.
_STREAMS = 8


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="stage")
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    args = parser.parse_args(argv)
    try:
        args.target.mkdir(parents=True, exist_ok=True)
        with locked(args.target.parent / f".{args.target.name}.lock"):
            copied = _mirror(args.source, args.target)
    except OSError as error:
        print(f"pdctl: the model could not be staged in {args.target}: {error}", file=sys.stderr)
        return 1
    report("progress", f"the model is in {args.target}; {format_size(copied)} had to be copied")
    return 0


def _mirror(source: Path, target: Path) -> int:
    names = _files(source)
    # A stray file cannot stay, since engines load every weight file. It is not deleted: it may be the only copy.
    if strays := sorted(name for name in set(_files(target)) - set(names) if not name.name.endswith(".staging")):
        raise OSError(
            f"the folder holds {strays[0]}, which is not part of the model; remove that file, "
            "or choose another model.stage_dir"
        )
    stale = [name for name in names if _stamp(source / name) != _stamp(target / name)]
    size = sum((source / name).stat().st_size for name in stale)
    if size > (free := shutil.disk_usage(target).free):
        raise OSError(f"the model needs {format_size(size)}, but the disk has {format_size(free)} free")

    def copy(name: Path) -> None:
        with replacing(target / name, f".{name.name}.staging") as draft:
            shutil.copyfile(source / name, draft)
            times = (source / name).stat()
            os.utime(draft, ns=(times.st_atime_ns, times.st_mtime_ns))

    with ThreadPoolExecutor(_STREAMS) as pool:
        list(pool.map(copy, stale))
    return size


def _files(top: Path) -> list[Path]:
    """A snapshot in Hugging Face's cache is all links, so links count as what they point to."""

    def fail(error: OSError) -> None:
        raise error

    found = []
    for parent, folders, files in os.walk(top, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if name not in (".git", ".cache", "__pycache__")]
        found += [Path(parent, name).relative_to(top) for name in files]
    return found


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, int(path.stat().st_mtime)) if path.exists() else None
