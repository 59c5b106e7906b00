"""Write a recipe and a cluster file to start from. A file that is already there is kept.

examples:
  pdctl init && pdctl launch -f recipe.yaml --local
  pdctl init --list
  pdctl init --example gb200/minimax-m3.1-flash --hardware gb200 campaign/
"""

from __future__ import annotations

import argparse
from pathlib import Path

from launcher.cli.output import Output
from launcher.diagnostics import choose_from, refusal
from launcher.recipe.cluster import CLUSTER_FILE
from launcher.shipped import shipped


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default=".", type=Path, metavar="DIR")
    parser.add_argument("--example", default="quickstart", metavar="NAME", help="the recipe (default: quickstart)")
    hardware = sorted(path.stem for path in shipped("slurm").glob("gb*.yaml"))
    parser.add_argument("--hardware", choices=hardware, help="write that rack's cluster file, not an empty one")
    parser.add_argument("--list", action="store_true", help="list the example recipes")


def run(args: argparse.Namespace, out: Output) -> int:
    top = shipped("recipes")
    examples = {str(path.relative_to(top).with_suffix("")): path for path in sorted(top.rglob("*.yaml"))}
    if args.list:
        for name in examples:
            out.object({"example": name}) if out.as_json else out.say(name)
        return 0
    if args.example not in examples:
        raise refusal("no-such-example", f"there is no example {args.example}", choose_from(args.example, examples))
    files = {
        "recipe.yaml": examples[args.example],
        CLUSTER_FILE: shipped("slurm") / f"{args.hardware or 'starter'}.yaml",
    }
    for name, source in files.items():
        written = _write_new(args.folder / name, source.read_bytes())
        out.object({"file": str(args.folder / name), "written": written})
        out.say(f"{'Wrote' if written else 'Kept the existing'} {args.folder / name}")
    out.say(f"Next: pdctl dry-run -f {args.folder / 'recipe.yaml'}")
    return 0


def _write_new(path: Path, content: bytes) -> bool:
    if path.exists():
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "xb") as file:
            file.write(content)
    except OSError as error:
        raise refusal("output", f"cannot write it: {error.strerror}", "choose another folder", path) from None
    return True
