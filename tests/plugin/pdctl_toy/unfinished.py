"""An engine that says nothing of its memory."""

from dataclasses import replace

import pdctl_toy
from launcher.engines.base import TP, RoleConfig


class UnfinishedConfig(RoleConfig):
    rank_factors = (TP,)
    context_flag = "longest"
    kv_transport = "tcp"


ENGINE = replace(pdctl_toy.ENGINE, name="unfinished", config=UnfinishedConfig)
