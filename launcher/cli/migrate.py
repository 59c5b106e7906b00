"""Rewrite schema-1 recipes in schema 2, with their comments, variants and sweeps.

Nothing is written unless every topology of the file compiles to the very plan that it had.

examples:
  pdctl migrate -f old.yaml > new.yaml
  pdctl migrate -f recipes/ --in-place
"""

import argparse
import os
import sys
from pathlib import Path

from launcher.cli.output import Output, printable
from launcher.cli.saving import save
from launcher.compiler.migration import migrate
from launcher.diagnostics import Refusal, plural, refusal
from launcher.recipe import yamlfile
from launcher.recipe.cluster import Site, load_site
from launcher.recipe.load import recipe_files


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="files or folders")
    parser.add_argument("-f", "--file", action="append", default=[], metavar="PATH", help="the same, as srtctl has it")
    parser.add_argument("--cluster", metavar="FILE", help="the cluster file to compare the plans with")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("-i", "--in-place", action="store_true", help="replace each file")
    where.add_argument("-o", "--output", metavar="FILE", help="write the one recipe here, not to standard output")
    where.add_argument("--verify", action="store_true", help="only say whether each file can be migrated")


def run(args: argparse.Namespace, out: Output) -> int:
    paths = [*args.paths, *args.file]
    files = [name for path in paths for name in (recipe_files(path) if os.path.isdir(path) else [path])]
    if not paths or (args.in_place and "-" in files):
        args.parser.error("name a file or folder")
    if not files:
        fix = "name a recipe, or a folder that has recipes"
        raise refusal("no-recipes", "the folder has no .yaml or .yml file", fix, paths[0])
    if len(files) > 1 and not (args.in_place or args.verify or (out.as_json and not args.output)):
        args.parser.error("several files need --in-place or --verify")
    site, failed = load_site(args.cluster), 0
    for name in files:
        try:
            _migrate(name, site, args, out)
        except Refusal as error:
            failed += 1
            out.diagnostics(error.diagnostics)
            out.object({"file": name, "status": "error", "diagnostics": [d.to_json() for d in error.diagnostics]})
    return int(bool(failed))


def _migrate(name: str, site: Site, args: argparse.Namespace, out: Output) -> None:
    file = yamlfile.read(name)
    text, proven = migrate(file, site)
    changed = text != file.text
    result = {"file": name, "status": "migrated" if changed else "unchanged", "equal_plans": proven}
    if args.output:
        save(args.output, text.encode(), like=name)
    elif args.in_place and changed:
        crlf = b"\r\n" in Path(name).read_bytes()
        save(name, (text.replace("\n", "\r\n") if crlf else text).encode(), like=name)
    elif not (args.in_place or args.verify):
        result["recipe"] = text
        if not out.as_json:
            sys.stdout.buffer.write(text.encode())
    out.object(result)
    news = f"{plural(proven, 'plan')} equal in schema 2" if changed else "is in schema 2 already"
    print(printable(f"{name}: {news}"), file=sys.stderr)
