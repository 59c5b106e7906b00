"""What `--vary` names: the values of some keys, or the variants of a file. Each becomes edits of the job's recipe."""

import itertools
import json
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

from launcher.diagnostics import refusal
from launcher.recipe import variants, yamlfile
from launcher.recipe.document import Map, Path, dotted, plain, rewritten, wrap
from launcher.recipe.edits import Edit, parse_edits
from launcher.recipe.load import split_selector
from launcher.recipe.source import Source
from launcher.secrets import find_secrets
from launcher.submit.origin import stand_ins_in
from launcher.values import replace

MOST_COMBINATIONS = variants.MAX_VARIANTS
#: A variant may differ in these, and a running job cannot.
_IGNORED = ("name", "schema", "slurm", "sbatch_directives", "tune", "lock")
_EXAMPLE = "write --vary roles.decode.args.max-running-requests=128,256,512, or name a file of variants"


def combinations_of(arguments: Sequence[str], recipe: Map) -> list[tuple[Edit, ...]]:
    """Return each combination's edits, which are of the same keys in the same order. Raises Refusal."""
    axes = [_of_key(one) if _is_key(one) else _of_file(one, recipe) for one in arguments]
    paths = [edit.path for axis in axes for edit in axis[0]]
    for one, other in itertools.permutations(paths, 2):
        if one == other[: len(one)]:
            raise refusal("vary", f"{dotted(one)} is varied twice", "give all its values in one --vary")
    if (count := math.prod(map(len, axes))) > MOST_COMBINATIONS:
        message = f"these values make {count:,} combinations, and pdctl's limit is {MOST_COMBINATIONS:,}"
        raise refusal("too-many-variants", message, "give fewer keys or values")
    if count < 2 or not paths:
        raise refusal("vary", "there is only one combination, so nothing varies", _EXAMPLE)
    return [tuple(itertools.chain(*parts)) for parts in itertools.product(*axes)]


def _is_key(argument: str) -> bool:
    """A selector may have `=` in it too."""
    is_file = os.path.isfile(split_selector(argument)[0])
    if not (is_file or "=" in argument):
        raise refusal("vary", f"--vary {argument} has no values, and is not a file", _EXAMPLE)
    return not is_file


def _of_key(argument: str) -> list[tuple[Edit, ...]]:
    (whole,) = parse_edits([argument], option="--vary")
    key, edits = argument[: len(argument) - len(whole.raw or "") - 1], []
    for text in map(str.strip, _split(whole.raw or "")):
        if not text:
            raise refusal(
                "vary", f"--vary {key} has an empty value", "remove the comma, or write null to unset the key"
            )
        (edit,) = parse_edits([f"{key}={text}"])
        edits.append(Edit(edit.path) if edit.value is None else edit)
        if edits[-1] in edits[:-1]:
            raise refusal("vary", f"--vary {key} has {text} twice", "remove one; --repeats measures a setting again")
    return [(edit,) for edit in edits]


def _split(text: str) -> Iterator[str]:
    """Split at the commas that are in no brackets or quotes."""
    start, depth, quote = 0, 0, ""
    for index, character in enumerate(text):
        if quote or character in "\"'":
            quote = "" if character == quote else quote or character
        elif character in "[]{}":
            depth += 1 if character in "[{" else -1
        elif character == "," and not depth:
            yield text[start:index]
            start = index + 1
    yield text[start:]


def _of_file(argument: str, recipe: Map) -> list[tuple[Edit, ...]]:
    """A file with a model has whole recipes. Any other is laid over the job's recipe."""
    name, selector = split_selector(argument)
    file = yamlfile.read(name)
    root = file.root.copy() if isinstance(file.root, Map) else Map()
    source = Source(name, file.text, root, secrets=find_secrets(root))
    ours: Map = rewritten(recipe, lambda value, mark: (value, mark._replace(line=None)))
    has_overrides = "base" in root or any(variants.is_variant_key(str(key)) for key in root)
    base = root.get("base") or Map() if has_overrides else root
    if isinstance(base, Map) and "model" not in base:
        if has_overrides:
            root.put("base", variants.merge(ours, base))
        else:
            root = variants.merge(ours, root)
    elif root.get("schema", 1) != ours.get("schema", 1):
        message = f"the file is in schema {root.get('schema', 1)}, and the job's recipe in {ours.get('schema', 1)}"
        raise source.refused("vary", ("schema",), message, "write it as the job's recipe.lock.yaml is written")
    each = [dict(_leaves(one.document)) for one in variants.expand(replace(source, document=root), selector)[0]]
    running = dict(_leaves(ours))
    # The job's recipe has stand-ins for its secrets, so those are not compared.
    paths = [
        path
        for path in {path: None for leaves in (*each, running) for path in leaves}
        if any(leaves.get(path) != running.get(path) for leaves in each) and not stand_ins_in(str(running.get(path)))
    ]
    found = {repr(edits := tuple(edit_of(path, leaves.get(path)) for path in paths)): edits for leaves in each}
    if len(found) < 2:
        fix = "add override_* or zip_override_* variants, or a sweep, as docs/recipes.md shows"
        raise source.refused("vary", (), "the file has no two variants that differ", fix)
    return list(found.values())


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if not isinstance(value, dict):
        yield path, value
        return
    for key, item in value.items():
        if path or key not in _IGNORED:
            yield from _leaves(item, (*path, key))


def edit_of(path: Path, value: Any) -> Edit:
    """A value of None removes the key."""
    if value is None:
        return Edit(path)
    return Edit(path, wrap(value), value if isinstance(value, str) else json.dumps(plain(value)))
