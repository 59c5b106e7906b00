"""`sglang-bench`: SGLang's own load client, under whichever name the image has it."""

from __future__ import annotations

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.compiler.workloads.common import checked, concurrencies, measuring_command, require, task
from launcher.recipe.flags import options
from launcher.steps import Results, Step

# srtctl's count, so that figures compare.
_REQUESTS = 128


def tasks(build: Build, deployment: Deployment) -> list[Step]:
    require(build, "isl", "osl", "concurrencies")
    benchmark = build.recipe.benchmark
    results = Results(f"sglang-bench_isl_{benchmark.isl}_osl_{benchmark.osl}", tuple(concurrencies(build)))
    argv = measuring_command(build, deployment, "sglang_bench", results.folder)
    argv += ["--concurrencies", ",".join(map(str, concurrencies(build)))]
    argv += ["--requests", str(benchmark.num_requests or _REQUESTS)]
    theirs = {
        "backend": "sglang-oai",
        # `random` downloads ShareGPT, and compute nodes often have no network.
        "dataset-name": "random-ids",
        "random-input-len": str(benchmark.isl),
        "random-output-len": str(benchmark.osl),
        "random-range-ratio": "1",
        "request-rate": str(benchmark.req_rate),
        "warmup-requests": "0",
    }
    return checked(task(build, deployment, [*argv, "--", *options(theirs)], reports=True, results=results))
