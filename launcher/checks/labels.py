"""Names and comments that describe another job than the one that the recipe runs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from launcher.compiler.build import Build
from launcher.compiler.engine_setup import Setup
from launcher.diagnostics import Diagnostic, plural

_START, _END = r"(?<![a-z0-9.])", r"(?![a-z0-9])"
_PAIR = re.compile(rf"{_START}(\d{{1,3}})p ?[-_+:/]? ?(\d{{1,3}})d{_END}")
#: TensorRT-LLM's names, such as ctx1dep4_gen2tep8, count workers and never nodes.
_WORKERS = re.compile(rf"{_START}ctx(\d{{1,3}})(?:[a-z]{{2,3}}\d+)?_gen(\d{{1,3}})(?!\d)")
_LENGTHS = re.compile(rf"{_START}(\d{{1,4}})k[-_/]?(\d{{1,4}})k{_END}")
_GPU = re.compile(rf"{_START}(gb200|gb300|b200|b300|h100|h200){_END}")
_PRECISION = re.compile(rf"{_START}(?:nv|mx)?(fp4|fp8|bf16){_END}")
_WIDTH = re.compile(rf"{_START}(?:tp|tep|dep)(\d{{1,3}}){_END}")
_ROLE = re.compile(rf"{_START}(?<!-)(\d{{1,3}}) ?x? (prefill|decode|agg)(?:regated)?(?![\w-])(?: (\w+))?")
_TOTAL = re.compile(rf"(?:{_START}(\d{{1,4}}) nodes(?: in)? total|(?:total(?: of)?:?|\dd =) (\d{{1,4}}) nodes)")
#: What may follow "2 prefill" if it counts workers or nodes.
_COUNTED = (None, "worker", "workers", "node", "nodes", "instance", "instances", "and", "with", "on", "x", "at", "plus")


class Claim(NamedTuple):
    """What one comment line says: counts by role, and `nodes` for the job."""

    line: int
    counts: tuple[tuple[str, int], ...]


def names(b: Build, roles: Mapping[str, Setup]) -> Iterator[Diagnostic]:
    # A variant's name is its base's and its own, and the file's name covers them all.
    variant = b.source.variant and not b.source.variant.startswith("sweep:")
    labels = {"the name": b.recipe.name}
    if not variant:
        labels["the file name"] = os.path.splitext(os.path.basename(b.source.file))[0]
    elif b.recipe.name.endswith(
        own := re.sub(r"\[(\d+)\]", r"_\1", (b.source.variant or "").partition("override_")[2])
    ):
        labels["the name"] = own
    for what, label in labels.items():
        for word, truth in _contradictions(b, roles, label.lower()):
            message = f"{what} {label} says {word}, and {truth}"
            yield b.source.warning("stale-label", ("name",), message, f"correct {what}, or the recipe")
            return


def comments(b: Build, roles: Mapping[str, Setup]) -> Iterator[Diagnostic]:
    """Comments also mention other layouts, for comparison, so one that is right excuses the others."""
    if not roles or (b.source.variant and not b.source.variant.startswith("sweep:")):
        return
    claims = _claims(b.source.text)
    for kind in ("roles", "nodes"):
        about = [c for c in claims if any((what == "nodes") == (kind == "nodes") for what, _ in c.counts)]
        wrong = [[(w, n) for w, n in c.counts if not _holds(b, roles, w, n)] for c in about]
        if about and all(wrong):
            said = " and ".join(f"{count} {what}" for what, count in about[0].counts)
            message = f"a comment says {said}, and the job has {_layout(b, roles)}"
            yield b.source.warning("stale-label", about[0].line, message, "correct the comment, or the recipe")
            return


def _contradictions(b: Build, roles: Mapping[str, Setup], label: str) -> Iterator[tuple[str, str]]:
    pairs = [(m[0], int(m[1]), int(m[2])) for m in _PAIR.finditer(label)]
    if (
        pairs
        and roles
        and not any(_holds(b, roles, "prefill", p) and _holds(b, roles, "decode", d) for _, p, d in pairs)
    ):
        yield pairs[0][0], f"the job has {_layout(b, roles)}"
    workers = _WORKERS.search(label)
    if workers and roles and [int(workers[1]), int(workers[2])] != [len(b.layout.of(r)) for r in ("prefill", "decode")]:
        yield workers[0], f"the job has {_layout(b, roles)}"
    isl, osl = b.recipe.benchmark.isl, b.recipe.benchmark.osl
    lengths = list(_LENGTHS.finditer(label))
    if lengths and isl and osl and not any(_about(int(m[1]), isl) and _about(int(m[2]), osl) for m in lengths):
        yield lengths[0][0], f"the benchmark has isl {isl} and osl {osl}"
    gpus = _GPU.findall(label)
    if gpus and _GPU.fullmatch(b.gpu_type) and b.gpu_type not in gpus:
        yield gpus[0], f"gpu_type is {b.gpu_type}"
    written, precision = _PRECISION.findall(label), _PRECISION.fullmatch(b.recipe.model.precision.lower())
    if written and precision and precision[1] not in written and "kv" not in label:
        yield written[0], f"model.precision is {b.recipe.model.precision}"
    widths = {size for s in roles.values() for size in (s.tp, s.gpus, s.ranks, s.tp // s.attention_dp)}
    for width in _WIDTH.finditer(label):
        if (
            roles
            and int(width[1]) not in widths
            and all(s.ranks_are_known and s.ranks == s.gpus for s in roles.values())
        ):
            yield width[0], "the workers have " + " and ".join(f"{s.gpus} GPUs in {s.role}" for s in roles.values())


def _about(thousands: int, tokens: int) -> bool:
    return thousands * 800 <= tokens <= thousands * 1200


def _holds(b: Build, roles: Mapping[str, Setup], what: str, count: int) -> bool:
    """A count may be of workers or of nodes."""
    if what == "nodes":
        return count in (b.layout.nodes, len(b.layout.engine_nodes), len(b.layout.nodes_of(*roles)))
    if what not in roles:
        return count == 0
    return count in (len(roles[what].workers), len(b.layout.nodes_of(what)), b.role(what).nodes)


def _layout(b: Build, roles: Mapping[str, Setup]) -> str:
    counts = (f"{len(s.workers)} {role} ({b.source.spell(('roles', role, 'workers'))})" for role, s in roles.items())
    return f"{' and '.join(counts)} workers on {plural(b.layout.nodes, 'node')}"


@lru_cache(maxsize=8)
def _claims(text: str) -> list[Claim]:
    claims = []
    for number, line in enumerate(text.split("\n"), 1):
        found = re.search(r"(?:^|\s)#(.{,400})", line) if "#" in line else None
        if not found:
            continue
        comment = found[1].lower()
        # A file's name is no claim about this one.
        comment = re.sub(r"\S+\.ya?ml|\S*/\S*/\S*", "", comment)
        counts = [(m[2], int(m[1])) for m in _ROLE.finditer(comment) if m[3] in _COUNTED or _WIDTH.match(m[3])]
        totals = [("nodes", int(m[1] or m[2])) for m in _TOTAL.finditer(comment)][-1:]
        pairs = [(int(m[1]), int(m[2])) for m in _PAIR.finditer(comment)]
        claims += [Claim(number, (("prefill", prefill), ("decode", decode))) for prefill, decode in pairs]
        if counts or totals:
            claims.append(Claim(number, (*counts, *totals)))
    return claims
