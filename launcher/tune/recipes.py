"""The ordinary recipes that a tuning makes from the user's: one for each trial, and the best."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from launcher.recipe import yamlfile
from launcher.recipe.document import Map, Seq, wrap
from launcher.recipe.edits import Edit, apply_edits
from launcher.recipe.flags import flag_name
from launcher.recipe.load import Loaded, load_document
from launcher.recipe.source import Source, ignore_comment
from launcher.recipe.variants import merge
from launcher.recipe.writer import write
from launcher.secrets import hide_in_file
from launcher.tune.block import ROLE_KEYS, TuneSpec
from launcher.tune.trials import Split, TrialBenchmark
from launcher.values import replace


class TunedPoint(NamedTuple):
    """A recommended point."""

    split: Split
    concurrency: int
    tpot_ms: float | None


class Recipes:
    """Each document keeps the lines of the user's file, so that a diagnostic points there."""

    def __init__(self, block: TuneSpec, colocated: Collection[Split]) -> None:
        self._block = block
        #: The splits that fit only if decode shares a node with prefill.
        self._colocated = colocated
        #: Returns what sizes a split's caches.
        self.cache_sizes: Callable[[Split], Sequence[Edit]] = lambda split: ()

    def as_written(self, split: Split) -> Loaded:
        """Return a split's recipe with the caches and the benchmark that the user wrote."""
        document = self._unsized(split)
        document["benchmark"] = self._benchmark([1], {})
        return load_document(replace(self._block.source, document=document))

    def for_trial(
        self,
        split: Split,
        benchmarks: Sequence[TrialBenchmark],
        name: str = "",
        directives: Mapping[str, str] | None = None,
    ) -> Loaded:
        """`directives` are options of sbatch that replace the recipe's own."""
        document, listed = self._deployment(split), Seq()
        for benchmark in benchmarks:
            listed.add(self._measuring(benchmark), document.marks["benchmark"])
        document["benchmark"] = listed if len(listed) > 1 else listed[0]
        if name:
            document.put("name", name)
        for option, value in (directives or {}).items():
            own = document.branch("sbatch_directives")
            for key in [key for key in own if flag_name(key) == option]:
                del own[key]
            own.put(option, value)
            if option == "time" and document.get("slurm"):
                document.branch("slurm").pop("time_limit", None)
        return load_document(replace(self._block.source, document=document))

    def best(self, choice: TunedPoint) -> str:
        source, document = self._block.source, self._deployment(choice.split)
        document["benchmark"] = self._benchmark([choice.concurrency], self._limits(choice.tpot_ms))
        return as_stored(source, document, yamlfile.parse(source.text, source.file))

    def front(self, choices: Sequence[TunedPoint]) -> str:
        """Return one recipe with a variant for each choice."""
        base = self._deployment(choices[0].split)
        deployments = [self._deployment(choice.split) for choice in choices]
        # A router or the size of a store may differ too.
        differing = [
            key for key in ("frontend", "services") if any(one.get(key) != base.get(key) for one in deployments)
        ]
        for key in ("roles", "schema", *differing):
            base.pop(key, None)
        base["benchmark"] = self._benchmark(None, self._limits(None))
        document = wrap({"schema": 2, "base": base})
        for choice, own in zip(choices, deployments, strict=True):
            ((key, value),) = (limit := self._block.tpot_limits[choice.tpot_ms]).items()
            benchmark = {"concurrencies": [choice.concurrency], "limits": dict(limit)}
            variant = {**{name: own[name] for name in ("roles", *differing) if name in own}, "benchmark": benchmark}
            document.put(f"override_{key}_" + re.sub(r"\W+", "_", str(value)), wrap(variant))
        return as_stored(self._block.source, document)

    def _deployment(self, split: Split) -> Map:
        return apply_edits(self._unsized(split), self.cache_sizes(split))

    def _unsized(self, split: Split) -> Map:
        document, roles = self._block.source.document.copy(), Map()
        for shape, workers in ((split.prefill, split.prefill_workers), (split.decode, split.decode_workers)):
            if shape:
                own = self._block.roles[shape]
                role = wrap({"workers": workers})
                for key, value, mark in own.entries():
                    role.put(key, value, mark)
                if shape.role == "decode" and split in self._colocated:
                    role.put("nodes", "colocate")
                roles.put(ROLE_KEYS[shape.role], role, own.marks["gpus"]._replace(raw=None))
        document.put("roles", roles, document.marks.get("roles", document.marks["tune"]))
        if split.frontend:
            change = document["tune"]["frontend"]
            own = merge(document.get("frontend") or Map(), change[split.frontend] or Map())
            document.put("frontend", own, change.marks[split.frontend])
        del document["tune"]
        return document

    def _measuring(self, benchmark: TrialBenchmark) -> Map:
        if not (search := benchmark.search):
            entry = self._benchmark(list(benchmark.concurrencies), {})
        elif self._block.has_sessions:
            own = min(self._block.tpot_limits, key=lambda ms: abs((ms or 0) - 1000 * (search.limits.tpot or 0)))
            entry, screen = self._benchmark("auto", self._limits(own)), self._block.recipe.benchmark.auto.screen
            keys = {key: getattr(search, key) for key in ("first", "most", "screens", "full_points")}
            entry.put("auto", wrap(keys | ({"screen": screen} if screen else {})))
        else:
            times = {key: search.limits.ms(key) for key in search.limits.seconds if key == "ttft" or benchmark.osl > 1}
            aim = {key: f"{round(max(ms, 0.001), 3):.12g}ms" for key, ms in times.items()}
            # The search aims a little under a limit, or at one of its own. Results and logs name the user's.
            looser = [ms for ms in self._block.tpot_limits if ms and ms >= times.get("tpot", math.inf) * (1 - 1e-9)]
            entry = self._benchmark("auto", self._limits(min(looser, default=None)) if aim else {}, bool(aim))
            auto: dict[str, Any] = {"first": search.first, "most": search.most, "points": max(search.points, 2)}
            entry.put(
                "auto", wrap(auto | ({"aim": aim} if aim else {}) | ({"fit": True} if search.fit and aim else {}))
            )
        if not self._block.has_sessions:
            entry.put("osl", benchmark.osl, entry.marks["osl"]._replace(raw=None))
        return entry

    def _limits(self, tpot_ms: float | None) -> dict[str, Any]:
        limits = self._block.recipe.benchmark.limits
        given = {key: value for key in ("ttft", "e2e_intvty") if (value := getattr(limits, key))}
        return {**given, **self._block.tpot_limits.get(tpot_ms, {})}

    def _benchmark(self, concurrencies: list[int] | str | None, limits: Mapping[str, Any], aims: bool = False) -> Map:
        entry: Map = self._block.source.document["benchmark"].copy()
        for key in ("concurrencies", "limits", "auto"):
            entry.pop(key, None)
        statistic = self._block.recipe.benchmark.limits.statistic
        # The base of a front has no concurrencies, and its variants add limits.
        if statistic != "median" and (limits or aims or not concurrencies):
            limits = {**limits, "statistic": statistic}
        for key, value in (("concurrencies", concurrencies), ("limits", dict(limits))):
            if value:
                entry.put(key, wrap(value))
        return entry


def as_stored(source: Source, document: Map, origin: yamlfile.YamlFile | None = None) -> str:
    """Return a document as YAML that has no secret, and that silences what `source` does."""
    return hide_in_file(write(document, origin), source.secrets) + ignore_comment(source)
