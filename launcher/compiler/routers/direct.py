"""No router: the job's one aggregated worker serves on the public port."""

from __future__ import annotations

from collections.abc import Sequence

from launcher.compiler.build import Build, Endpoint
from launcher.compiler.routers.common import Front


def route(b: Build, endpoints: Sequence[Endpoint]) -> Front:
    (endpoint,) = endpoints
    return Front((), endpoint.worker.leader, endpoint.http or "")
