"""`sa-bench`: requests of fixed lengths at each concurrency, sent by pdctl's own client."""

from __future__ import annotations

from launcher.compiler.build import Build, client, logs_dir
from launcher.compiler.flags import options
from launcher.compiler.workloads.common import Deployment, client_container, concurrencies, require, task
from launcher.plan import Process, Text, cat


def tasks(b: Build, deployment: Deployment) -> list[Process]:
    require(b, "isl", "osl", "concurrencies")
    benchmark, image = b.recipe.benchmark, client_container(b)
    # Harnesses read the GPU counts from the name of a result file.
    prefill, decode, agg = (sum(w.gpu_count for w in b.layout.of(role)) for role in ("prefill", "decode", "agg"))
    gpus = f"gpus_{agg}" if agg else f"gpus_{prefill + decode}_ctx_{prefill}_gen_{decode}"
    settings: dict[str, Text | None] = {
        "url": deployment.front.url,
        "tokenizer": b.model(image),
        "isl": str(benchmark.isl),
        "osl": str(benchmark.osl),
        "concurrencies": ",".join(map(str, concurrencies(b))),
        "request-rate": str(benchmark.req_rate),
        "range-ratio": str(benchmark.random_range_ratio),
        "prompts-mult": str(benchmark.num_prompts_mult),
        "warmup-mult": str(benchmark.num_warmup_mult),
        "results": cat(logs_dir(image), f"/sa-bench_isl_{benchmark.isl}_osl_{benchmark.osl}"),
        "suffix": gpus,
    }
    switches = {"chat-template": benchmark.use_chat_template, "rehearsal": b.mode.rehearse}
    argv = [*client("load", image, b.python), f"--model={b.served_name}", *options(settings)]
    return [task(b, deployment, [*argv, *(f"--{name}" for name, on in switches.items() if on)], reports=True)]
