"""`custom`: the recipe's own command, run by bash exactly as written."""

from __future__ import annotations

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.compiler.workloads.common import client_container, refuse_misplaced_auto, require, task
from launcher.steps import Step


def tasks(build: Build, deployment: Deployment) -> list[Step]:
    require(build, "command")
    refuse_misplaced_auto(build)
    # An image's profile sets it up. The host's would replace the PATH that the job was submitted with.
    bash = ["bash", "-lc" if client_container(build) else "-c"]
    return [task(build, deployment, [*bash, build.recipe.benchmark.command or ""])]
