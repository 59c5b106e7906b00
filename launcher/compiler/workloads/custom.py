"""`custom`: the recipe's own command, run by bash exactly as written."""

from __future__ import annotations

from launcher.compiler.build import Build
from launcher.compiler.workloads.common import Deployment, client_container, require, task
from launcher.plan import Process


def tasks(b: Build, deployment: Deployment) -> list[Process]:
    require(b, "command")
    # An image's profile sets it up. The host's would replace the PATH that the job was submitted with.
    bash = ["bash", "-lc" if client_container(b) else "-c"]
    return [task(b, deployment, [*bash, b.recipe.benchmark.command or ""])]
