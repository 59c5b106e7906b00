"""Fills Hugging Face's cache with a model, so that the workers do not all fetch it at once."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
import sys
from pathlib import Path

from launcher.step_io import fail, report


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="download")
    parser.add_argument("--model", required=True)
    parser.add_argument("--revision")
    parser.add_argument("--cache", help="for pdctl fetch: fill this cache, and report the commit or the error")
    args = parser.parse_args(argv)
    if args.cache:
        return _fetch(args.model, args.revision, args.cache)
    folder = importlib.import_module("huggingface_hub").snapshot_download(args.model, revision=args.revision)
    report("progress", f"{args.model} is in {folder}")
    return 0


def _fetch(model: str, revision: str | None, cache: str) -> int:
    # The library reads these as it is imported. An image or a site may set them for the workers' sake.
    os.environ.update(HF_HUB_OFFLINE="0", TRANSFORMERS_OFFLINE="0", HF_HUB_DISABLE_PROGRESS_BARS="1")
    try:
        hub = importlib.import_module("huggingface_hub")
    except ImportError:
        return fail(f"{sys.executable} has no huggingface_hub", kind="no_library")
    try:
        # When it cannot reach the Hub, snapshot_download returns what the cache has, which may be half a model.
        hub.HfApi().model_info(model, revision=revision)
        folder = hub.snapshot_download(model, revision=revision, cache_dir=cache)
    except Exception as error:  # Its errors come from three HTTP libraries, and differ by release.
        return fail(" ".join(str(error).split())[:600] or type(error).__name__, kind=type(error).__name__)
    _remove_leftovers(Path(folder).parents[1] / "blobs")
    report("result", f"{model} is in {folder}", commit=os.path.basename(folder))
    return 0


def _remove_leftovers(blobs: Path) -> None:
    """Remove the parts that a killed download left of files that are now whole. The library never does."""
    for part in blobs.glob("*.incomplete"):
        if (blobs / part.name.partition(".")[0]).exists():
            with contextlib.suppress(OSError):
                part.unlink()
