"""Write each variant of a file as a recipe of its own, named <stem>_<variant>.yaml, beside the file.

examples:
  pdctl resolve-override -f recipe.yaml
  pdctl resolve-override -f recipe.yaml:override_x --set slurm.time_limit=02:00:00 --stdout
"""

import argparse
import os
from pathlib import Path

from launcher.cli import options
from launcher.cli.output import Output
from launcher.cli.saving import save
from launcher.diagnostics import refusal, refuse_errors
from launcher.recipe import yamlfile
from launcher.recipe.load import Loaded, load
from launcher.recipe.variants import file_suffix
from launcher.recipe.writer import write


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_file(parser)
    options.add_edits(parser)
    parser.add_argument("--stdout", action="store_true", help="print the recipes, with --- between them")
    parser.add_argument("-o", "--output", metavar="DIR", help="write the files into this folder")
    parser.add_argument("--force", action="store_true", help="replace files that are there with other content")


def run(args: argparse.Namespace, out: Output) -> int:
    named = {recipe: list(load(recipe, options.edits_of(args))) for recipe in options.recipes_of(args)}
    variants = [loaded for group in named.values() for loaded in group]
    refuse_errors(d for loaded in variants for d in loaded.diagnostics)
    recipes = [(loaded, _text(loaded)) for loaded in variants]
    if args.stdout or (not args.output and any(loaded.source.file == "-" for loaded in variants)):
        for loaded, text in recipes:
            out.object({"file": loaded.source.file, "variant": loaded.source.variant, "recipe": text})
        if not out.as_json:
            print("---\n".join(text for _, text in recipes), end="")
        return 0
    files: dict[Path, tuple[Loaded, bytes]] = {}
    for loaded, text in recipes:
        if label := loaded.source.variant:
            origin, data = Path(loaded.source.file), text.encode()
            file_name = f"{origin.stem.lstrip('-') or 'recipe'}_{file_suffix(label)}.yaml"
            path = Path(args.output or origin.parent, file_name)
            if path in files:
                fix = "select one variant with -f FILE:SELECTOR, or add --stdout"
                raise refusal("output", f"two variants would both be written to {path}", fix, origin)
            if not args.force and os.path.lexists(path) and not _holds(path, data):
                message = f"{path} already exists, with different content"
                raise refusal("output", message, "add --force to replace it", origin)
            files[path] = (loaded, data)
    for recipe, group in named.items():
        if not any(loaded.source.variant for loaded in group):
            raise refusal("selector", "there is no variant to resolve", "add --stdout to print the recipe", recipe)
    for path, (loaded, data) in files.items():
        # It has the file's secrets, so it gets the file's permissions.
        save(path, data, like=loaded.source.file)
        out.object({"file": loaded.source.file, "variant": loaded.source.variant, "path": str(path)})
        out.tell(f"Wrote {path}")
    return 0


def _text(loaded: Loaded) -> str:
    assert loaded.written is not None
    return write(loaded.written, yamlfile.parse(loaded.source.text, loaded.source.file))


def _holds(path: Path, data: bytes) -> bool:
    try:
        return path.read_bytes() == data
    except OSError:
        return False
