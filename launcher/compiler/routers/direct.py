"""No router: the job's one aggregated worker serves on the public port."""

from __future__ import annotations

from collections.abc import Sequence

from launcher.compiler.build import Build
from launcher.compiler.routers.common import Front
from launcher.compiler.services.offers import Services
from launcher.compiler.workers.builder import Endpoint


def route(build: Build, endpoints: Sequence[Endpoint], services: Services) -> Front:
    (endpoint,) = endpoints
    return Front((), endpoint.worker.leader, endpoint.http or "")
