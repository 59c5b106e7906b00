"""Names and comments that describe another job than the one that the recipe runs."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache

from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic, plural
from launcher.hardware import SIZED_GPUS
from launcher.values import Value

_START, _END = r"(?<![a-z0-9.])", r"(?![a-z0-9])"
_PAIR = re.compile(rf"{_START}(\d{{1,3}})p ?[-_+:/]? ?(\d{{1,3}})d{_END}")
#: TensorRT-LLM's names, such as ctx1dep4_gen2tep8, count workers and never nodes.
_WORKERS = re.compile(rf"{_START}ctx(\d{{1,3}})(?:[a-z]{{2,3}}\d+)?_gen(\d{{1,3}})(?!\d)")
_LENGTHS = re.compile(rf"{_START}(\d{{1,4}})k[-_/]?(\d{{1,4}})k{_END}")
_GPU = re.compile(rf"{_START}({'|'.join(SIZED_GPUS)}){_END}")
_PRECISION = re.compile(rf"{_START}(?:nv|mx)?(fp4|fp8|bf16){_END}")
_WIDTH = re.compile(rf"{_START}(?:tp|tep|dep)(\d{{1,3}}){_END}")
_ROLE = re.compile(rf"{_START}(?<!-)(\d{{1,3}}) ?x? (prefill|decode|agg)(?:regated)?(?![\w-])(?: (\w+))?")
_TOTAL = re.compile(rf"(?:{_START}(\d{{1,4}}) nodes(?: in)? total|(?:total(?: of)?:?|\dd =) (\d{{1,4}}) nodes)")
#: What may follow "2 prefill" if it counts workers or nodes.
_COUNTED = (None, "worker", "workers", "node", "nodes", "instance", "instances", "and", "with", "on", "x", "at", "plus")


class Claim(Value):
    """What one comment line says: counts by role, and `nodes` for the job."""

    line: int
    counts: tuple[tuple[str, int], ...]


def names(build: Build) -> Iterator[Diagnostic]:
    # For a variant, only its own part of the name is checked: the base's name and the file's cover all variants.
    variant = build.source.variant and not build.source.variant.startswith("sweep:")
    labels = {"the name": build.recipe.name}
    if not variant:
        labels["the file name"] = os.path.splitext(os.path.basename(build.source.file))[0]
    elif build.recipe.name.endswith(
        own := re.sub(r"\[(\d+)\]", r"_\1", (build.source.variant or "").partition("override_")[2])
    ):
        labels["the name"] = own
    for what, label in labels.items():
        for word, truth in _contradictions(build, label.lower()):
            message = f"{what} {label} says {word}, but {truth}"
            yield build.source.warning("stale-label", ("name",), message, f"correct {what}, or the recipe")
            return


def comments(build: Build) -> Iterator[Diagnostic]:
    """Comments may mention other layouts for comparison, so nothing is reported if any one of them is right."""
    if not build.roles or (build.source.variant and not build.source.variant.startswith("sweep:")):
        return
    claims = _claims(build.source.text)
    for kind in ("roles", "nodes"):
        about = [c for c in claims if any((what == "nodes") == (kind == "nodes") for what, _ in c.counts)]
        wrong = [[(w, n) for w, n in c.counts if not _holds(build, w, n)] for c in about]
        if about and all(wrong):
            claimed = " and ".join(f"{count} {what}" for what, count in about[0].counts)
            message = f"a comment says {claimed}, but the job has {_layout(build)}"
            yield build.source.warning("stale-label", about[0].line, message, "correct the comment, or the recipe")
            return


def _contradictions(build: Build, label: str) -> Iterator[tuple[str, str]]:
    pairs = [(m[0], int(m[1]), int(m[2])) for m in _PAIR.finditer(label)]
    if (
        pairs
        and build.roles
        and not any(_holds(build, "prefill", p) and _holds(build, "decode", d) for _, p, d in pairs)
    ):
        yield pairs[0][0], f"the job has {_layout(build)}"
    workers = _WORKERS.search(label)
    if (
        workers
        and build.roles
        and [int(workers[1]), int(workers[2])] != [len(build.layout.of(r)) for r in ("prefill", "decode")]
    ):
        yield workers[0], f"the job has {_layout(build)}"
    isl, osl = build.recipe.benchmark.isl, build.recipe.benchmark.osl
    lengths = list(_LENGTHS.finditer(label))
    if (
        lengths
        and isl
        and osl
        and not any(_is_roughly(int(m[1]), isl) and _is_roughly(int(m[2]), osl) for m in lengths)
    ):
        yield lengths[0][0], f"the benchmark has isl {isl} and osl {osl}"
    gpus = _GPU.findall(label)
    if gpus and _GPU.fullmatch(build.gpu_type) and build.gpu_type not in gpus:
        yield gpus[0], f"gpu_type is {build.gpu_type}"
    written, precision = _PRECISION.findall(label), _PRECISION.fullmatch(build.recipe.model.precision.lower())
    if written and precision and precision[1] not in written and "kv" not in label:
        yield written[0], f"model.precision is {build.recipe.model.precision}"
    roles = build.roles.values()
    widths = {size for role in roles for size in (role.tp, role.gpus, role.ranks, role.tp // role.attention_dp)}
    for width in _WIDTH.finditer(label):
        if (
            build.roles
            and int(width[1]) not in widths
            and all(role.ranks_are_known and role.ranks == role.gpus for role in build.roles.values())
        ):
            sizes = " and ".join(f"{role.gpus} GPUs in {role.name}" for role in build.roles.values())
            yield width[0], f"the workers have {sizes}"


def _is_roughly(thousands: int, tokens: int) -> bool:
    return thousands * 800 <= tokens <= thousands * 1200


def _holds(build: Build, what: str, count: int) -> bool:
    """A count may be of workers or of nodes."""
    if what == "nodes":
        return count in (build.layout.nodes, len(build.layout.engine_nodes), len(build.layout.nodes_of(*build.roles)))
    if what not in build.roles:
        return count == 0
    return count in (len(build.roles[what].workers), len(build.layout.nodes_of(what)), build.roles[what].spec.nodes)


def _layout(build: Build) -> str:
    counts = (
        f"{plural(len(role.workers), f'{role_name} worker')} ({build.source.spell(('roles', role_name, 'workers'))})"
        for role_name, role in build.roles.items()
    )
    return f"{' and '.join(counts)} on {plural(build.layout.nodes, 'node')}"


@lru_cache(maxsize=8)
def _claims(text: str) -> list[Claim]:
    claims = []
    for number, line in enumerate(text.split("\n"), 1):
        found = re.search(r"(?:^|\s)#(.{,400})", line) if "#" in line else None
        if not found:
            continue
        comment = found[1].lower()
        # A comment that names another file says nothing about this recipe.
        comment = re.sub(r"\S+\.ya?ml|\S*/\S*/\S*", "", comment)
        counts = [(m[2], int(m[1])) for m in _ROLE.finditer(comment) if m[3] in _COUNTED or _WIDTH.match(m[3])]
        totals = [("nodes", int(m[1] or m[2])) for m in _TOTAL.finditer(comment)][-1:]
        pairs = [(int(m[1]), int(m[2])) for m in _PAIR.finditer(comment)]
        claims += [Claim(number, (("prefill", prefill), ("decode", decode))) for prefill, decode in pairs]
        if counts or totals:
            claims.append(Claim(number, (*counts, *totals)))
    return claims
