"""Fills Hugging Face's cache with a model, so that the workers do not all fetch it at once."""

from __future__ import annotations

import argparse
import importlib

from launcher.programs import report


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="download")
    parser.add_argument("--model", required=True)
    parser.add_argument("--revision")
    args = parser.parse_args(argv)
    folder = importlib.import_module("huggingface_hub").snapshot_download(args.model, revision=args.revision)
    report("progress", f"{args.model} is in {folder}")
    return 0
