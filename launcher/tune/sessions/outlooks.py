"""What `size` expects of each split of a tuning, and the cache sizes that it sets for it."""

import math
from collections.abc import Callable
from functools import cache

from launcher.advice.fitted_caches import fitted_caches
from launcher.advice.settings import edits_of
from launcher.checks import Checker
from launcher.checks.capacity import outlook_for
from launcher.compiler.build import Mode
from launcher.measure.sessions.script import Means
from launcher.pipeline import Topology, plan_one
from launcher.recipe.cluster import Site
from launcher.recipe.edits import Edit, apply_edits
from launcher.recipe.load import Loaded, load_document
from launcher.sizing.outlook import Outlook
from launcher.tune.trials import Split
from launcher.values import replace

#: Caches are sized for so many times the sessions that the workers are expected to keep up with.
_HEADROOM = 2
#: The seconds for each token of an answer, where nothing is known of the model.
_USUAL_TPOT = 0.02


class Outlooks:
    def __init__(
        self, site: Site, local: bool, as_written: Callable[[Split], Loaded], means: Means, sizes_caches: bool
    ) -> None:
        self._site, self._checker, self._as_written = site, Checker(site), as_written
        self._mode, self._means, self._sizes_caches = Mode(local, only_checks=True, is_sizing=True), means, sizes_caches
        self._sized = cache(self._size)

    def outlook(self, split: Split) -> Outlook:
        return self._sized(split)[0]

    def cache_sizes(self, split: Split) -> tuple[Edit, ...]:
        return self._sized(split)[1]

    def _size(self, split: Split) -> tuple[Outlook, tuple[Edit, ...]]:
        topology, outlook = self._planned(loaded := self._as_written(split))
        if not outlook:
            # Only how it grows with the workers is known.
            gpus, decoding = split.workers(split.shapes[0]) * split.shapes[0].gpus, self._means.output * _USUAL_TPOT
            return Outlook(gpus, 1, gpus, math.inf, decoding, self._means.pause + decoding, is_known=False), ()
        wanted = _HEADROOM * outlook._replace(carried=math.inf).sessions / outlook.carried
        settings = fitted_caches(topology, max(wanted, 1)) if self._sizes_caches else {}
        if not (edits := edits_of(topology, settings)):
            return outlook, ()
        assert loaded.written is not None
        sized = load_document(replace(loaded.source, document=apply_edits(loaded.written, edits)))
        return self._planned(sized)[1] or outlook, edits

    def _planned(self, loaded: Loaded) -> tuple[Topology, Outlook | None]:
        topology = plan_one(loaded, self._site, self._mode, checker=self._checker)
        return topology, outlook_for(topology.build, topology.plan, topology.model) if topology.plan else None
