"""Holds a recipe to what its lock file recorded: the digest of a tag, and the commit of a model or of Dynamo.

A pin is an edit to the recipe, so it shows in the Plan and lasts through updates. There is none where the recipe leads
to the same thing anyway.
"""

import os
import re
from collections.abc import Iterator

from launcher.compiler.setup.containers import file_or_name, images_named
from launcher.diagnostics import Refusal
from launcher.recipe.cluster import Site
from launcher.recipe.document import Path, dotted
from launcher.recipe.edits import Edit, apply_edits, parse_edits
from launcher.recipe.flags import Flags
from launcher.recipe.load import Loaded, load_document
from launcher.recipe.schema import Recipe
from launcher.runtime.provenance import Record, at_digest, part
from launcher.values import replace


def pinned(loaded: Loaded, site: Site) -> Loaded:
    recipe, source, lock = loaded.recipe, loaded.source, loaded.lock
    if not (recipe and loaded.written and lock):
        return loaded
    pins = dict((*_images(recipe, lock, site), *_models(recipe, lock, site), *_dynamo(recipe, lock)))
    if not pins:
        return loaded
    try:
        edits = [Edit(_as_written(loaded, path), value, value) for path, value in pins.items()]
        again = load_document(replace(source, document=apply_edits(loaded.written, edits)))
    except Refusal:
        return loaded
    fix = "to take what is current, add --unset lock"
    pinning = ((path, edit) for path, edit in zip(pins, edits, strict=True) if edit.value)
    notes = [source.note("drift", at, f"the lock file pins {dotted(e.path)} to {e.value}", fix) for at, e in pinning]
    # What cannot be pinned is still reported if it drifts.
    return replace(again, diagnostics=(*loaded.diagnostics, *notes), lock=lock) if again.recipe else loaded


def _as_written(loaded: Loaded, path: Path) -> Path:
    """Return where the file's own schema has a key."""
    is_schema_1 = loaded.recipe and loaded.recipe.schema == 1
    if is_schema_1 and path == ("dynamo", "source", "rev") and not loaded.source.has(path):
        return ("dynamo", "hash")
    return parse_edits(unsets=[loaded.source.spell(path)])[0].path


def _images(recipe: Recipe, lock: Record, site: Site) -> Iterator[tuple[Path, str]]:
    locked = {str(part(lock, "images", role).get("name")): part(lock, "images", role) for role in part(lock, "images")}
    for path, written in images_named(recipe).items():
        name = site.image(written) or ""
        file, digest = (str(locked.get(name, {}).get(key) or "") for key in ("file", "digest"))
        if not digest or "sha256:" in name or file == file_or_name(name, recipe, site):
            continue
        if file.startswith(site.fetched.image_folder) and os.path.isfile(file):
            yield path, file
        elif exact := at_digest(name, digest):
            yield path, exact


def _models(recipe: Recipe, lock: Record, site: Site) -> Iterator[tuple[Path, str]]:
    name = site.model(recipe.model.path)
    for role, spec in recipe.roles.items():
        locked = part(lock, "models", role)
        ref, commit = str(Flags(spec.args, ()).get("revision") or "main"), str(locked.get("revision"))
        is_same_request = (locked.get("name"), locked.get("ref")) == (name, ref)
        is_fetched = any((f"hf:{m.name}", m.revision, m.commit) == (name, ref, commit) for m in site.fetched.models)
        if is_same_request and re.fullmatch("[0-9a-f]{40}", commit) and ref != commit and not is_fetched:
            yield ("roles", role, "args", "revision"), commit


def _dynamo(recipe: Recipe, lock: Record) -> Iterator[tuple[Path, str | None]]:
    dynamo, commit = recipe.dynamo, str(lock.get("dynamo_commit"))
    if (ref := dynamo.ref) == lock.get("dynamo_ref") and ref != commit and re.fullmatch("[0-9a-f]{40}", commit):
        yield ("dynamo", "source", "sha" if dynamo.source.sha else "rev"), commit
        if dynamo.top_of_tree:
            yield ("dynamo", "top_of_tree"), None
