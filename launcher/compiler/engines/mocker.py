"""Dynamo's mocker: a real Dynamo worker with a simulated engine. One process stands for a whole worker."""

from __future__ import annotations

from launcher.compiler.build import Build, Endpoint
from launcher.compiler.engines.common import disaggregation_mode, seats, under_dynamo
from launcher.compiler.flags import flag_name, options
from launcher.diagnostics import Refusal
from launcher.plan import Text, Worker, join
from launcher.recipe.schema import Engine

_ALWAYS = (
    "engine_type",
    "speedup_ratio",
    "data_parallel_size",
    "num_gpu_blocks_override",
    "max_num_seqs",
    "max_num_batched_tokens",
)
_WHEN_SET = (
    "decode_speedup_ratio",
    "num_workers",
    "block_size",
    "startup_time",
    "kv_transfer_bandwidth",
    "kv_cache_dtype",
    "preemption_mode",
)
_SWITCHES = ("enable_prefix_caching", "enable_chunked_prefill")
_DEFAULT = Engine()


def launch(b: Build, worker: Worker) -> Endpoint:
    if not under_dynamo(b):
        message = f"the mocker is a Dynamo worker, and the frontend is {b.recipe.frontend.type}"
        raise Refusal(b.source.error("frontend", ("frontend", "type"), message, "use the dynamo frontend"))
    engine, flags = b.engine(worker.role), b.flags(worker.role)
    seat = seats(b, worker, worker.slots[:1])[0]
    instances = min(flags.integer("num-workers", default=engine.num_workers), 1024)
    bootstrap: Text | None = None
    if worker.role == "prefill" and not flags.find("bootstrap-ports"):
        bootstrap = join(",", [seat.bootstrap_port("") or "" for _ in range(instances)])
    settings = [*_ALWAYS, *(key for key in _WHEN_SET if getattr(engine, key) != getattr(_DEFAULT, key))]
    own: dict[str, Text | None] = {"disaggregation-mode": disaggregation_mode(worker), "bootstrap-ports": bootstrap}
    own |= {flag_name(key): str(getattr(engine, key)) for key in settings}
    argv = [b.python, "-m", "dynamo.mocker", "--model-path", seat.model, "--model-name", b.served_name]
    argv += options(own, unless=flags)
    argv += [f"--no-{flag_name(key)}" for key in _SWITCHES if not getattr(engine, key)]
    argv += seat.role_flags(without=("model-path", "model-name"))
    # Without this, a mocker's own health endpoint answers 503 while it serves.
    process = seat.process(argv, {"DYN_SYSTEM_USE_ENDPOINT_HEALTH_STATUS": '["generate"]'})
    return Endpoint(worker, (process,), system=seat.system_port, instances=instances)
