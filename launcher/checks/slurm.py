"""What the recipe asks of Slurm, read as Slurm reads it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic, plural
from launcher.recipe.document import Path
from launcher.recipe.flags import flag_name

_TIME = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})")
#: Numbers that are far likelier to be hours than the minutes that Slurm takes them for.
_HOURS = (*range(1, 15), 16, 18, 24, 36, 48, 72)
_LOAD_SECONDS = 10 * 60


def slurm_seconds(text: str) -> int | None:
    """Read M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. No limit is 0, and anything else is None."""
    if text.lower() in ("infinite", "unlimited", "-1"):
        return 0
    found = _TIME.fullmatch(text)
    if not found:
        return None
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    return int(found[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))


def keep_seconds(text: str) -> float | None:
    """Read a time such as 90s, 1.5h or 1h30m, or in one of Slurm's forms, where a bare number is minutes."""
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    part = r"([0-9]{1,6}(?:\.[0-9]{1,6})?) ?(s|m|h|d)(?:ec|in|r)?"
    if re.fullmatch(f"(?:{part}){{1,4}}", text := text.strip().lower()):
        return sum(float(count) * units[unit] for count, unit in re.findall(part, text))
    return slurm_seconds(text)


def time_limit(build: Build) -> Iterator[Diagnostic]:
    directive = next((key for key in build.recipe.sbatch_directives if flag_name(key) == "time"), None)
    path: Path = ("sbatch_directives", directive) if directive else ("slurm", "time_limit")
    source, text = (
        build.source,
        build.recipe.sbatch_directives[directive] if directive else build.recipe.slurm.time_limit,
    )
    if directive and build.recipe.slurm.time_limit not in (None, text):
        message = f"slurm.time_limit does nothing: sbatch_directives.{directive} replaces the time limit"
        fix = f"remove slurm.time_limit or sbatch_directives.{directive}"
        yield source.warning("no-effect", ("slurm", "time_limit"), message, fix)
    if text is None and build.site.source:
        source, path, text = build.site.source, ("default_time_limit",), build.site.cluster.default_time_limit
    if text is None or build.mode.local:
        return
    name, seconds = source.spell(path), slurm_seconds(text)
    if seconds is None:
        hours = re.fullmatch(r"([0-9]{1,3}) *h\w*", text)
        fix = f'write hours, minutes and seconds, as in "{int(hours[1]) if hours else 4:02}:00:00"'
        yield source.error("time-limit", path, f"{name} is {text!r}, which Slurm does not accept as a time limit", fix)
    elif seconds and any(not role.engine.is_simulated for role in build.roles.values()):
        first, _, rest = text.partition(":")
        if "-" not in text and ":" not in rest and (int(first) in _HOURS or seconds < _LOAD_SECONDS):
            message = f"Slurm reads {name} {text!r} as {_spoken(seconds)}, not as hours and minutes"
            yield source.warning("time-limit", path, message, f'for hours, write "{first}:{rest or "00"}:00"')
        elif seconds < _LOAD_SECONDS:
            message = f"the time limit, {name} {text!r}, is {_spoken(seconds)}, and a model seldom loads so fast"
            yield source.warning("time-limit", path, message, 'write hours first, as in "04:00:00"')


def unquoted_time(build: Build) -> Iterator[Diagnostic]:
    """pdctl reads 4:00:00 as it looks. YAML 1.1 makes it 14400, and recipes move between tools."""
    text, path = build.recipe.slurm.time_limit or "", ("slurm", "time_limit")
    if re.fullmatch(r"[1-9][0-9]{0,3}(:[0-5][0-9]){2}", text) and f"time_limit: {text}" in build.source.text:
        message = f"without quotes, srtctl reads the time limit {text} as {slurm_seconds(text)} minutes"
        yield build.source.warning("time-limit", path, message, f'write time_limit: "{text}"')


def gpu_requests(build: Build) -> Iterator[Diagnostic]:
    size = build.layout.gpus_per_node
    if (real := build.hardware.gpus_per_node) and size > real:
        message = f"gpus_per_node is {size}, but a {build.gpu_type} node has {real} GPUs"
        fix = f"set resources.gpus_per_node to {real} and raise the node counts, or correct gpu_type"
        yield build.source.warning("gpus-per-node", ("resources", "gpus_per_node"), message, fix)
    for key, value in build.recipe.sbatch_directives.items():
        count = re.fullmatch(r"(?:gpu:)?(?:[A-Za-z]\w*:)?([0-9]{1,4})", value)
        if flag_name(key) in ("gpus-per-node", "gres") and count and int(count[1]) < size and build.roles:
            message = (
                f"sbatch_directives.{key} asks for {count[1]} GPUs per node, "
                f"but the workers are placed on {size} GPUs per node"
            )
            fix = f"remove sbatch_directives.{key}, and set resources.gpus_per_node"
            yield build.source.error("gpus-per-node", ("sbatch_directives", key), message, fix)


def _spoken(seconds: int) -> str:
    minutes, rest = divmod(seconds, 60)
    return " ".join(plural(count, unit) for count, unit in ((minutes, "minute"), (rest, "second")) if count)
