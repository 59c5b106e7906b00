"""Loads recipes: finds the files that an argument names, and turns each variant of each into a Recipe."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import field
from typing import Any

from msgspec import structs

from launcher.diagnostics import Diagnostic, Refusal, errors_in, nearest, refusal
from launcher.recipe import schema1, variants, yamlfile
from launcher.recipe.cluster import CLUSTER_FILE
from launcher.recipe.document import Map, Seq, plain
from launcher.recipe.edits import Edit
from launcher.recipe.redacted import holds_secret_at, restored
from launcher.recipe.schema import Recipe
from launcher.recipe.source import Source
from launcher.recipe.validate import validate
from launcher.secrets import find_secrets, spellings
from launcher.values import Value, replace

MAX_BENCHMARKS = 32


class Loaded(Value):
    """One topology of a file. `recipe` is None if it has errors; `written` is its document in the file's schema."""

    source: Source
    recipe: Recipe | None
    diagnostics: tuple[Diagnostic, ...]
    written: Map | None = None
    swept: bool = False
    #: If `benchmark` is a list, `recipe` has the first, and these are the recipe with each of the others.
    later: tuple[Loaded, ...] = ()
    #: If the file is a job's lock file: what that job ran on.
    lock: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.recipe.name if self.recipe else str(self.source.document.get("name") or "")


def load(argument: str, edits: Sequence[Edit] = ()) -> Iterator[Loaded]:
    """Yield each topology of `FILE`, `FILE:SELECTOR`, a folder, a job or `-`. A bad file yields its errors."""
    name, selector = split_selector(argument)
    if not os.path.isdir(name):
        yield from load_file(name, selector, edits)
        return
    files = recipe_files(name)
    if selector:
        message = f"the selector {selector} cannot be used with a folder"
        yield _unloaded(name, refusal("selector", message, f"name one file, as in FILE:{selector}", name))
    elif not files:
        fix = "name a recipe, or a folder that has recipes"
        yield _unloaded(name, refusal("no-recipes", "the folder has no .yaml or .yml file", fix, name))
    else:
        for file in files:
            yield from load_file(file, None, edits)


def split_selector(argument: str) -> tuple[str, str | None]:
    """Split `FILE:SELECTOR`. Both halves may contain colons, so the file system decides."""
    if os.path.exists(argument):
        return argument, None
    cuts = [at for at, letter in enumerate(argument) if letter == ":"]
    cut = next((at for at in reversed(cuts) if argument[:at] == "-" or os.path.exists(argument[:at])), None)
    return (argument, None) if cut is None else (argument[:cut], argument[cut + 1 :] or None)


def recipe_files(folder: str) -> list[str]:
    """Return the recipes below a folder, leaving out hidden files, cluster files and jobs' output directories.

    A job's own directory has one recipe: the topology that it ran.
    """
    if own := _recipe_of_job(folder):
        return [own]
    found = []
    for parent, folders, files in os.walk(folder):
        if parent != folder and ("sbatch_script.sh" in files or _recipe_of_job(parent)):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".")]
        recipes = (name for name in files if name.lower().endswith((".yaml", ".yml")) and name != CLUSTER_FILE)
        found += [os.path.normpath(os.path.join(parent, name)) for name in recipes if not name.startswith(".")]
    return sorted(found)


def _recipe_of_job(folder: str) -> str | None:
    """srtctl writes its lock file only once a job runs. Until then, the resolved variant is next best."""
    from glob import escape, glob

    def matching(*patterns: str) -> list[str]:
        return [path for pattern in patterns for path in sorted(glob(os.path.join(escape(folder), pattern)))]

    recipes = matching("recipe.lock.yaml", "config_*.yaml", "config.yaml")
    is_job = recipes and matching("[0-9]*.json", "local-[0-9]*.json") and matching("sbatch_script.sh", "*.lock.yaml")
    return os.path.normpath(recipes[0]) if is_job else None


def is_of_rehearsal(recipe: str) -> bool:
    """Whether a recipe is the one that a rehearsal has stored in its directory."""
    from glob import escape, glob

    folder = os.path.dirname(recipe) or "."
    for name in glob(os.path.join(escape(folder), "*[0-9].json")) if _recipe_of_job(folder) else ():
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError), open(name, "rb") as metadata:
            return bool(json.load(metadata)["rehearsal"])
    return False


def load_file(name: str, selector: str | None = None, edits: Sequence[Edit] = ()) -> Iterator[Loaded]:
    try:
        file = yamlfile.read(name)
    except Refusal as error:
        yield _unloaded(name, error)
    else:
        yield from load_yaml(file, selector, edits)


def load_yaml(file: yamlfile.YamlFile, selector: str | None = None, edits: Sequence[Edit] = ()) -> Iterator[Loaded]:
    try:
        if not isinstance(file.root, Map):
            found = "is empty" if file.root is None else "is not a mapping of keys to values"
            fix = "write a recipe that starts with `name:` and `model:`, or run pdctl init for an example"
            raise refusal("not-a-recipe", f"the file {found}", fix, file.name, 1)
        secrets = find_secrets([file.root, *({str(edit.path[-1]): plain(edit.value)} for edit in edits)])
        source = Source(file.name, file.text, file.root, secrets=secrets)
        chosen, about_file = variants.expand(source, selector, edits)
    except Refusal as error:
        yield _unloaded(file.name, error)
        return
    about_file = [*_duplicates(file, source), *about_file]
    sweeps_a_secret = "sweep" in file.text and holds_secret_at(file.root, r"\{\w+\}")
    lock = {} if Edit(("lock",)) in edits else plain(file.root.get("lock")) or {}
    if lock:
        from launcher.runtime.provenance import is_readable

        lock = lock if is_readable(lock) else {}
    for variant in chosen:
        here = replace(source, document=variant.document, variant=variant.label)
        # An edit or a sweep can put a value beside the name that makes it a secret.
        if edits or sweeps_a_secret:
            here = replace(here, secrets=find_secrets(variant.document, secrets))
        loaded = load_document(here)
        yield replace(loaded, diagnostics=(*about_file, *loaded.diagnostics), swept=variant.swept, lock=lock)


def load_document(source: Source) -> Loaded:
    """Load one variant. A list of benchmarks is loaded as one recipe for each, so that every check sees every one."""
    listed = source.document.get("benchmark")
    if not isinstance(listed, Seq):
        return _load_variant(source)
    if not 0 < len(listed) <= MAX_BENCHMARKS:
        message = f"benchmark lists {len(listed):,} benchmarks, and may list from 1 to {MAX_BENCHMARKS}"
        fix = "add one, or remove `benchmark` to only serve" if not listed else "split the list over several recipes"
        return Loaded(source, None, (source.error("benchmark", ("benchmark",), message, fix),), source.document)
    each = []
    for index, (entry, mark) in enumerate(listed.entries()):
        document = source.document.copy()
        document.put("benchmark", entry, mark._replace(spelt=f"benchmark[{index}]"))
        each.append(_load_variant(replace(source, document=document)))
    secrets = spellings((), [secret for loaded in each for secret in loaded.source.secrets])
    first, *later = (replace(loaded, source=replace(loaded.source, secrets=secrets)) for loaded in each)
    diagnostics = tuple(dict.fromkeys(diagnostic for loaded in each for diagnostic in loaded.diagnostics))
    recipe = first.recipe if all(loaded.recipe for loaded in later) else None
    return Loaded(first.source, recipe, diagnostics, source.document, later=tuple(later))


def _load_variant(source: Source) -> Loaded:
    diagnostics: list[Diagnostic] = []
    written = source.document
    try:
        version = str(written.get("schema") or 1)
        if version not in ("1", "2"):
            message = f"schema is {version}, but pdctl reads only schemas 1 and 2"
            raise source.refused("schema", ("schema",), message, "write `schema: 2`")
        if version == "1":
            source, diagnostics = schema1.translate(source)
        else:
            diagnostics = list(schema1.leftovers(source))
        if any(diagnostic.code == "schema-mix" for diagnostic in diagnostics):
            raise Refusal
        source, notes = restored(_without_stray_variants(source, diagnostics), os.environ)
        diagnostics += notes
        recipe = _with_lower_case_types(validate(Recipe, source, schema1.OWN_KEYS if version == "1" else None))
    except Refusal as error:
        diagnostics += error.diagnostics
        return Loaded(source, None, tuple(diagnostics), written)
    return Loaded(source, None if errors_in(diagnostics) else recipe, tuple(diagnostics), written)


def _without_stray_variants(source: Source, diagnostics: list[Diagnostic]) -> Source:
    """Report and remove variants in a file with no `base`. "Unknown key" would not explain what is wrong."""
    strays = [key for key in source.document if variants.is_variant_key(key)]
    if not strays:
        return source
    document = source.document.copy()
    misspelt = nearest("base", document)
    fix = f"rename {misspelt} to base" if misspelt and misspelt not in Recipe.__struct_fields__ else None
    message = f"{strays[0]} is a variant, so it must be at the top level of a file that has `base:`"
    fix = fix or "put the shared settings under `base:`"
    diagnostics.append(source.error("unknown-key", (strays[0],), message, fix))
    for key in strays:
        del document[key]
    return replace(source, document=document)


def _with_lower_case_types(recipe: Recipe) -> Recipe:
    """Put the GPU type and the types of the engine, frontend and benchmark in lower case."""

    def lower(block: object, key: str) -> dict[str, str]:
        value = getattr(block, key)
        return {key: value.lower()} if value else {}

    return structs.replace(
        recipe,
        resources=structs.replace(recipe.resources, **lower(recipe.resources, "gpu_type")),
        engine=structs.replace(recipe.engine, **lower(recipe.engine, "type")),
        frontend=structs.replace(recipe.frontend, **lower(recipe.frontend, "type")),
        benchmark=structs.replace(recipe.benchmark, **lower(recipe.benchmark, "type")),
    )


def _duplicates(file: yamlfile.YamlFile, source: Source) -> Iterator[Diagnostic]:
    for twice in file.duplicates[:50]:
        message = f"duplicate key: {twice.key} is set twice, on lines {twice.first_line} and {twice.line}"
        fix = f"remove one of the two {twice.key} lines"
        if twice.differs:
            yield source.warning("duplicate-key", twice.line, message + ", and the first value is dropped", fix)
        else:
            yield source.note("duplicate-key", twice.line, message + ", to the same value", fix)


def _unloaded(name: str, error: Refusal) -> Loaded:
    return Loaded(Source(name, "", Map()), None, tuple(replace(d, file=name) for d in error.diagnostics))
