"""The master config as a file: writing entries in its style, and comparing an existing one with its recipes."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from launcher.diagnostics import Diagnostic, choose_from, refusal
from launcher.export import AGENTIC, POOL_DEFAULTS, SIZE_FIX, Declared, Given
from launcher.recipe import yamlfile
from launcher.recipe.document import Map
from launcher.recipe.document import Path as KeyPath
from launcher.recipe.source import Source
from launcher.values import Value

_CODE = "inferencex-mismatch"
#: Where a checkout has kept its master configs.
_FOLDERS = ("configs", "inferencex-e2e/configs", ".github/configs")
#: Newest first: a config that has moved on may keep the older link in some rows.
_SIGNS = {
    "srt-recipe": re.compile(r"^[^#\n]*\bsrt-recipe(-dir)?[\"']?:", re.MULTILINE),
    "config-file": re.compile(r"^[^#\n]*\bCONFIG_FILE=", re.MULTILINE),
}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(float, lambda dumper, value: dumper.represent_scalar("tag:yaml.org,2002:float", f"{value:.2f}"))
_Dumper.add_representer(
    list, lambda d, items: d.represent_sequence("tag:yaml.org,2002:seq", items, all(isinstance(i, int) for i in items))
)
_Dumper.add_representer(dict, lambda d, pairs: d.represent_mapping("tag:yaml.org,2002:map", pairs, "name" in pairs))


def as_yaml(entries: Mapping[str, Any]) -> str:
    return "\n".join(
        yaml.dump({key: entry}, Dumper=_Dumper, sort_keys=False, width=10**6) for key, entry in entries.items()
    )


class _Row(Value):
    """A row of a search space, with what is around it. `at` is the path of the row."""

    at: KeyPath
    entry: Mapping[str, Any]
    block: Mapping[str, Any]
    row: Mapping[str, Any]

    @property
    def link(self) -> tuple[str, str | None] | None:
        """The recipe that it names, and the selector."""
        folder = str(self.entry.get("srt-recipe-dir", ""))
        text = self.row.get("srt-recipe") and os.path.join(folder, str(self.row["srt-recipe"]))
        for pool in ("prefill", "worker"):
            settings = _mapping(self.row.get(pool)).get("additional-settings")
            for setting in map(str, settings if isinstance(settings, list) else ()):
                if setting.startswith("CONFIG_FILE="):
                    text = setting.removeprefix("CONFIG_FILE=").removeprefix("recipes/")
        if not text:
            return None
        file, _, selector = text.partition(":")
        return os.path.normpath(file), selector or None


def check(name: str, declared: Sequence[Declared], given: Given) -> tuple[int, list[Diagnostic]]:
    """Return how many rows of the master config `name` are about these topologies, and what they get wrong."""
    file = yamlfile.read(name)
    if not isinstance(file.root, Map):
        message = "the file is not a master config of InferenceX"
        raise refusal("inferencex", message, "pass --check configs/nvidia-master.yaml", name, 1)
    if given.key and given.key not in file.root:
        message = f"the master config has no entry {given.key}"
        raise refusal("inferencex", message, choose_from(given.key, list(file.root)[:2000]), name)
    source = Source(name, file.text, file.root)
    rows = [row for row in _rows(file.root) if given.key in (None, row.at[0])]
    count, diagnostics = 0, list(_repeated_keys(source, file))
    claimed: dict[str, Declared] = {}
    for one in declared:
        own = _rows_of(one, rows, len(file.root) == 1 or bool(given.key))
        count += len(own)
        diagnostics += [diagnostic for row in own for diagnostic in _differences(source, one, row, given)]
        diagnostics += _concurrencies(source, one, own)
        for row in own:
            other = claimed.setdefault(_published_as(row), one)
            if (other.file, other.variant) != (one.file, one.variant) and other.offload != one.offload:
                message = (
                    f"the rows of {_label(other)} and {_label(one)} are alike, so their results cannot be told apart"
                )
                diagnostics.append(
                    source.error(_CODE, row.at, message, "give each the entry that export prints for it")
                )
        if not own:
            fix = "add the row that the same command prints without --check, or name its entry with --key"
            # A file of variants may hold more than are published.
            report = source.warning if len(declared) > 1 else source.error
            diagnostics.append(report(_CODE, (given.key,) if given.key else 1, f"no row names {_label(one)}", fix))
    return count, diagnostics


def _repeated_keys(source: Source, file: yamlfile.YamlFile) -> Iterator[Diagnostic]:
    lines = file.text.split("\n")
    for twice in (twice for twice in file.duplicates if not lines[twice.line - 1][:1].isspace()):
        message = f"the entry {twice.key} is on line {twice.first_line} too, and InferenceX reads only the last"
        yield source.error(_CODE, twice.line, message, "give one another key, or make them rows of one entry")


def _label(one: Declared) -> str:
    return one.file + (f":{one.variant}" if one.variant else "")


def _published_as(row: _Row) -> str:
    """Return all that InferenceX's results say of a row."""
    pools = {
        name: {key: _mapping(row.row.get(name)).get(key) for key in POOL_DEFAULTS}
        for name in ("prefill", "decode", "worker")
    }
    lengths = {key: value for key, value in row.block.items() if key != "search-space"}
    return repr((row.at[0], row.at[2], lengths, {**row.row, **pools, "srt-recipe": None}))


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _rows(root: Mapping[str, Any]) -> Iterator[_Row]:
    def items(value: Any) -> Iterator[tuple[int, Any]]:
        return ((n, item) for n, item in enumerate(value if isinstance(value, list) else ()) if isinstance(item, dict))

    for key, entry in root.items():
        for scenario, blocks in _mapping(_mapping(entry).get("scenarios")).items():
            for number, block in items(blocks):
                for index, row in items(block.get("search-space")):
                    yield _Row((key, "scenarios", scenario, number, "search-space", index), entry, block, row)


def _rows_of(one: Declared, rows: Sequence[_Row], is_named: bool) -> list[_Row]:
    """Return a topology's rows: by their link, by file name if the recipe moved, or by entry if they have no link."""
    path = os.path.abspath(one.file)
    selectors = (one.variant, None if one.variant else "base")
    links = [(row, link[0]) for row in rows if (link := row.link) and link[1] in selectors]
    exact = [row for row, file in links if path.endswith(os.sep + file)]
    by_name = {file for _, file in links if os.path.basename(file) == os.path.basename(path)}
    if exact or len(by_name) == 1:
        return exact or [row for row, file in links if file in by_name]
    unlinked = [row for row in rows if not row.link and (is_named or row.at[0] == one.key)]
    return unlinked if len(unlinked) == 1 else [row for row in unlinked if not any(_pools(one, row))]


def _pools(one: Declared, row: _Row) -> Iterator[tuple[KeyPath, Any, Any]]:
    """Yield each key of the workers' blocks that differs, what it is, and what it should be."""
    names = {role: role for role in one.pools}
    if "agg" in one.pools:
        names = {"agg": "worker" if "worker" in row.row else "prefill"}
        if extra := _mapping(row.row.get("decode")).get("num-worker"):
            yield (*row.at, "decode", "num-worker"), extra, 0
    for role, name in names.items():
        theirs, ours = POOL_DEFAULTS | dict(_mapping(row.row.get(name))), POOL_DEFAULTS | dict(one.pools[role])
        # Context parallelism may be listed as the engine's own tp.
        if theirs["pcp-size"] == 1 and theirs["tp"] == ours["tp"] * ours["pcp-size"]:
            theirs |= {key: ours[key] for key in ("tp", "pcp-size")}
        yield from (((*row.at, name, key), theirs[key], ours[key]) for key in POOL_DEFAULTS if theirs[key] != ours[key])


def _differences(source: Source, one: Declared, row: _Row, given: Given) -> Iterator[Diagnostic]:
    found = list(_pools(one, row))
    keys = ["precision", "disagg", *(key for key in ("model", "runner") if getattr(given, key))]
    # An alias or a file says nothing about the image that it stands for.
    keys += ["image"] if given.image or re.fullmatch(r"\w[^:]*/.*[:@].+", one.entry["image"]) else []
    keys += ["framework"] if any("dynamo" in str(entry.get("framework")) for entry in (one.entry, row.entry)) else []
    for key in keys:
        theirs, ours = row.entry.get(key, False if key == "disagg" else None), one.entry[key]
        if ours not in (None, "") and str(theirs).replace("#", "/") != str(ours).replace("#", "/"):
            found.append(((row.at[0], key), theirs, ours))
    for at, holder in ((row.at, row.row), (row.at[:1], row.entry)):
        theirs, ours = holder.get("kv-p2p-transfer"), one.entry.get("kv-p2p-transfer")
        found += [((*at, "kv-p2p-transfer"), theirs, ours)] if theirs and ours and theirs != ours else []
    if one.entry["disagg"] and not (row.row.get("kv-p2p-transfer") or row.entry.get("kv-p2p-transfer")):
        found.append(((row.at[0], "kv-p2p-transfer"), None, one.entry["kv-p2p-transfer"]))
    if (row.row.get("spec-decoding", "none") != "none") != ("spec-decoding" in one.row):
        found.append(((*row.at, "spec-decoding"), row.row.get("spec-decoding"), one.row.get("spec-decoding", "none")))
    if row.at[2] == AGENTIC:
        theirs, ours = row.row.get("kv-offloading", "none"), "dram" if one.offload else "none"
        found += [((*row.at, "kv-offloading"), theirs, ours)] if theirs != ours else []
        backend = _mapping(row.row.get("kv-offload-backend")).get("name")
        # InferenceX has several names for an engine's own cache, and one for the store.
        if theirs == ours and one.offload and (backend == "mooncake") != (one.offload == "mooncake"):
            found.append(((*row.at, "kv-offload-backend", "name"), backend, one.offload))
        yield from _dram(source, one, row)
    else:
        found += [((*row.at[:4], k), row.block.get(k), v) for k, v in one.lengths.items() if row.block.get(k) != v]
    for at, theirs, ours in found:
        key = ".".join(map(str, at[len(row.at) :] if len(at) > len(row.at) else at[-1:]))
        message = f"{key} is {_shown(theirs)}, but {os.path.basename(one.file)} has {_shown(ours)}"
        yield source.error(_CODE, at, message, f"write {at[-1]}: {_shown(ours)}, or change the recipe")


def _shown(value: Any) -> str:
    return "not set" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _dram(source: Source, one: Declared, row: _Row) -> Iterator[Diagnostic]:
    at, theirs = (*row.at[:4], "dram-utilization"), row.block.get("dram-utilization")
    if one.offload and not one.dram:
        message = "dram-utilization was not checked: the size of the cache, or of the node's memory, is not known"
        yield source.note(_CODE, at, message, f"{SIZE_FIX}, and pass --runners")
    elif one.dram and (ours := one.dram.utilization) and theirs != ours:
        claim = "is not a fraction"
        if isinstance(theirs, (int, float)) and 0 <= theirs <= 100:
            claim = f"{theirs} declares {one.dram.declared_gb(theirs):,} GB"
        message = f"dram-utilization {claim}, but {os.path.basename(one.file)} has {one.dram}"
        fix = f"write dram-utilization: {ours:.2f} ({one.dram.declared_gb(ours):,} GB)"
        yield source.error(_CODE, at, message, fix)


def _concurrencies(source: Source, one: Declared, rows: Sequence[_Row]) -> list[Diagnostic]:
    """A recipe's concurrencies may be spread over several rows."""
    theirs: set[int] = set()
    for row in rows:
        listed, level, end = (row.row.get(key) for key in ("conc-list", "conc-start", "conc-end"))
        theirs |= {level for level in listed if isinstance(level, int)} if isinstance(listed, list) else set()
        while isinstance(level, int) and isinstance(end, int) and 0 < level <= end:
            theirs.add(level)
            level = min(level * 2, end) if level < end else 0
    ours = sorted(set(one.row["conc-list"]))
    if not (rows and ours) or sorted(theirs) == ours:
        return []
    message = f"the concurrencies are {sorted(theirs)}, but {os.path.basename(one.file)} runs {ours}"
    return [source.error(_CODE, (*rows[0].at, "conc-list"), message, f"write conc-list: {ours}, or change the recipe")]


def link_in_use(paths: Sequence[str]) -> str | None:
    """Return the link of the master configs in the first checkout that one of `paths` is in, if they have any."""
    for masters in _masters(paths):
        texts = []
        for master in masters:
            with contextlib.suppress(OSError):
                texts.append(master.read_text(encoding="utf-8", errors="replace"))
        for link, sign in _SIGNS.items():
            if any(map(sign.search, texts)):
                return link
    return None


def _masters(paths: Sequence[str]) -> Iterator[list[Path]]:
    for path in (Path(path).absolute() for path in paths):
        for folder in (path, *path.parents):
            with contextlib.suppress(OSError):
                yield [file for place in _FOLDERS for file in (folder / place).glob("*-master.yaml") if file.is_file()]
