"""Dynamo's mocker: a real Dynamo worker with a simulated engine."""

from __future__ import annotations

from launcher.engines.base import TP, Engine, RankPin, RoleConfig
from launcher.engines.mocker.launch import KEYS, launch
from launcher.plan import Signals


class MockerConfig(RoleConfig):
    served_name_flag = "model-name"
    rank_factors = (TP,)
    context_flag = ""
    memory_fraction_flag = ""
    kv_transport = ""

    @property
    def caches_prefixes(self) -> bool:
        return self.engine_spec.enable_prefix_caching and not self.on("no-enable-prefix-caching")

    def host_memory(self) -> list[RankPin]:
        return []


ENGINE = Engine(
    name="mocker",
    config=MockerConfig,
    launch=launch,
    fatal_lines=(),
    signals=Signals(),
    is_simulated=True,
    engine_keys=KEYS,
)
