"""Evaluations: the accuracy types of `benchmark`, and the one that a harness asks for with EVAL_ONLY or RUN_EVAL."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.compiler.workloads.common import (
    checked,
    client_command,
    client_container,
    concurrencies,
    failure_limit,
    task,
)
from launcher.engines.registry import find_engine
from launcher.holes import Text, fill
from launcher.recipe.flags import options
from launcher.secrets import find_secrets, is_secret_name
from launcher.steps import Step, logs_dir

_GSM8K = {"num_examples": 1319, "num_shots": 5, "max_tokens": 16384, "num_threads": 512}
#: Each type, and srtctl's values for the keys that a recipe leaves out.
DEFAULTS: dict[str, dict[str, Any]] = {
    "gsm8k": _GSM8K,
    # Worked examples and no chat template, as an earlier srtctl had it.
    "gsm8k-bench": {**_GSM8K, "max_tokens": 512, "api": "completion"},
    "gpqa": {"num_examples": 198, "max_tokens": 32768, "repeat": 8, "num_threads": 128},
    "mmlu": {"num_examples": 200, "max_tokens": 2048, "repeat": 8, "num_threads": 512},
    "longbenchv2": {"max_context_length": 128000, "num_threads": 16, "max_tokens": 16384},
}
_KEYS = (*_GSM8K, "repeat", "temperature", "top_p", "top_k", "max_context_length", "categories")
#: What InferenceX's evaluation reads from the environment that the job was submitted in.
_HARNESS_VARIABLES = (
    r"RUN_EVAL|EVAL_ONLY|IS_MULTINODE|FRAMEWORK|PRECISION|MODEL_PREFIX|RUNNER_TYPE|RESULT_FILENAME|SPEC_DECODING|[IO]SL"
    r"|MODEL|MODEL_PATH|(EVAL_)?MAX_MODEL_LEN|(PREFILL|DECODE)_(TP|EP|DP_ATTN|NUM_WORKERS)"
)
_DEFAULT_CONCURRENCY = 128


def tasks(build: Build, deployment: Deployment) -> list[Step]:
    benchmark = build.recipe.benchmark
    settings = dict(DEFAULTS[benchmark.type])
    if engine := find_engine(build.recipe.engine.type):
        settings |= engine.evaluation_defaults.get(benchmark.type, {})
    settings |= {key: value for key in _KEYS if (value := getattr(benchmark, key)) is not None}
    words = {k.replace("_", "-"): ",".join(v) if isinstance(v, list) else str(v) for k, v in settings.items()}
    argv = _command(build, deployment, benchmark.type.removesuffix("-bench"))
    argv += failure_limit(build) if benchmark.type in ("gpqa", "mmlu") else []
    return checked(
        task(build, deployment, [*argv, *(f"--{key}={value}" for key, value in words.items())], reports=True)
    )


def lm_eval(build: Build, deployment: Deployment) -> list[Step]:
    return _with_check(build, _harness(build, deployment))


def asked_for(build: Build, deployment: Deployment, variable: str) -> bool:
    wanted = build.site.environ.get(variable, "").lower() == "true"
    mode = build.mode
    return wanted and bool(deployment.endpoints) and not (mode.serve_only or mode.rehearse or mode.is_later)


def instead(build: Build, deployment: Deployment) -> list[Step]:
    return _with_check(build, replace(_harness(build, deployment), name="eval", role="eval", log="eval.out"))


def afterwards(build: Build, deployment: Deployment, work: Sequence[Step]) -> Step:
    """Return the evaluation that follows the benchmark. If it fails, the job and its results still count."""
    after = tuple(process.name for process in work if process.kind == "task")
    return replace(_harness(build, deployment), name="eval", role="eval", log="eval.out", after=after, critical=False)


def _with_check(build: Build, step: Step) -> list[Step]:
    return [step] if build.recipe.post_eval.command else checked(step)


def _command(build: Build, deployment: Deployment, name: str) -> list[Text]:
    image = client_container(build)
    argv = [*client_command(build, deployment, "evaluate"), "--eval", name, "--logs", logs_dir(image)]
    return argv + ["--install"] * bool(image) + ["--strict-api"] * (build.under_dynamo)


def _harness(build: Build, deployment: Deployment) -> Step:
    environ, benchmark, post_eval = build.site.environ, build.recipe.benchmark, build.recipe.post_eval
    workspace = environ.get("INFMAX_WORKSPACE")
    if workspace:
        workspace = "/infmax-workspace" if client_container(build) else build.site.absolute(workspace)
    if post_eval.command:
        if not workspace and any("{infmax_workspace}" in word for word in post_eval.command):
            message = "post_eval.command names {infmax_workspace}, but INFMAX_WORKSPACE is not set"
            fix = "export INFMAX_WORKSPACE=DIR, where DIR is InferenceX's checkout"
            build.diagnostics.warning("benchmark", ("post_eval", "command"), message, fix)
        values = {"endpoint": deployment.front.url, "infmax_workspace": workspace or "/infmax-workspace"}
        argv = [fill(word, values) for word in post_eval.command]
    else:
        given = {key: getattr(benchmark, key) for key in _KEYS if benchmark.type == "lm-eval"}
        argv = [*_command(build, deployment, "lm-eval"), *options({"workspace": workspace or None})]
        argv += [f"--{key.replace('_', '-')}={value}" for key, value in given.items() if value is not None]
    # Every step inherits the submitter's variables, but an image's own would win. A secret is left to inheritance,
    # since the plan is a file.
    env = {
        name: value
        for name, value in sorted(environ.items())
        if (re.fullmatch(_HARNESS_VARIABLES, name) or name in post_eval.passthrough_env)
        and not (is_secret_name(name) or find_secrets({name: value}))
    }
    env["MODEL_NAME"] = build.served_name
    env["EVAL_CONC"] = environ.get("EVAL_CONC") or str(max(concurrencies(build), default=_DEFAULT_CONCURRENCY))
    # InferenceX's scripts are given a port alone, and look for it on their own node.
    return replace(task(build, deployment, argv, env, reports=True), node=deployment.front.node)
