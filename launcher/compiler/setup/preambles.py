"""The shell text that runs in a step before its command: the site's preamble, the setup script, Dynamo's install."""

from __future__ import annotations

import os
import shlex
from functools import partial

from launcher.compiler.build import Build
from launcher.compiler.paths import program
from launcher.plan import SCRATCH, Container, Shell, Text, cat

DYNAMO_REPOSITORY = "https://github.com/ai-dynamo/dynamo.git"
#: Installing needs root in the container.
REMAP_ROOT = "--export=ALL,ENROOT_REMAP_ROOT=yes"


def site_preamble(build: Build) -> tuple[Shell, ...]:
    text = build.site.cluster.default_bash_preamble
    return (Shell("cluster preamble", text, first=True),) if text and not build.mode.local else ()


def setup_script_paths(name: str, configs: str) -> list[str]:
    return [os.path.join(configs, name), os.path.join(configs, "patches", name)]


def prepare(build: Build, container: Container | None, ranks: int = 1) -> tuple[tuple[Shell, ...], tuple[str, ...]]:
    """Return the shell steps of a worker or Dynamo frontend, and the srun options that they need."""
    steps = list(site_preamble(build))
    if name := build.recipe.setup_script:
        first, second = map(shlex.quote, setup_script_paths(name, "/configs" if container else build.site.configs))
        text = f"if [ -f {first} ]; then bash {first}; else bash {second}; fi"
        # The ranks of a step share their node's container, and with no container all steps share the node.
        shared = ranks > 1 or not container
        steps.append(
            Shell("setup_script", _once(text, "setup-$SLURM_STEP_ID" if container else "setup") if shared else text)
        )
    # Never on the host: that would change the user's own environment.
    if not (container and build.under_dynamo and build.recipe.dynamo.install):
        return tuple(steps), ()
    version = build.site.cluster.git_http_version
    git = (
        ["env", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=http.version", f"GIT_CONFIG_VALUE_0={version}"]
        if version
        else []
    )
    steps.append(Shell("dynamo install", shlex.join([*git, *map(str, program("install", container)), *_origin(build)])))
    return tuple(steps), (REMAP_ROOT,)


def _once(text: str, name: str) -> Text:
    """Return shell text that runs `text` for the first to come on a node, while the others wait for its outcome."""
    mark = cat(SCRATCH, f'/"{name}"')
    attempt = cat("[ -e ", mark, f".status ] || {{ {{ {text}; }} 9>&-; echo $? >", mark, ".status; }")
    return cat(
        "mkdir -p ", SCRATCH, " && (flock 9 && { ", attempt, '; exit "$(cat ', mark, '.status)"; }) 9>', mark, ".lock"
    )


def _origin(build: Build) -> list[str]:
    dynamo = build.recipe.dynamo
    source = dynamo.source
    revision = source.sha or source.rev
    _check_origin(build)
    if revision or dynamo.top_of_tree:
        patches = [f"--patch={patch}" for patch in source.patches]
        return [f"--git={source.git or DYNAMO_REPOSITORY}", f"--rev={revision or 'HEAD'}", *patches]
    if source.wheel:
        return [f"--wheel={source.wheel}"]
    return [f"--version={source.pypi}"] if source.pypi else []


def _check_origin(build: Build) -> None:
    dynamo, spell, where = build.recipe.dynamo, build.source.spell, ("dynamo", "source")
    source, report = dynamo.source, partial(build.diagnostics.once, "error", "dynamo-source")
    named = [key for key in ("rev", "wheel", "pypi") if getattr(source, key)] + ["top_of_tree"] * dynamo.top_of_tree
    if len(named) > 1:
        keys = [spell(("dynamo", key) if key == "top_of_tree" else (*where, key)) for key in named]
        report((*where, named[0]), f"{' and '.join(keys)} each say which Dynamo to install", "keep one")
    elif (source.patches or source.git) and not (source.sha or source.rev or dynamo.top_of_tree):
        path = (*where, "patches" if source.patches else "git")
        report(path, f"{spell(path)} needs a commit to build", "name one, or remove it")
    elif source.wheel and (source.wheel.endswith(".whl") or "/" in source.wheel):
        path = (*where, "wheel")
        report(path, f"{spell(path)} takes a version, not a file's name", "write it as 1.2.0.dev20260426")
