"""Turns a recipe into its rehearsal: the same nodes, workers, routers and services, with nothing that needs a GPU."""

from msgspec.structs import replace

from launcher.compiler.services.mooncake import BUFFER
from launcher.engines.interface import SEGMENT
from launcher.recipe.cluster import NO_CONTAINER, TINY_MODEL
from launcher.recipe.flags import Flags
from launcher.recipe.schema import (
    BenchmarkBlock,
    EngineBlock,
    HealthCheck,
    ModelBlock,
    Profiling,
    Recipe,
    Role,
    Service,
)

SEGMENT_BYTES = 64 << 20
TIME_LIMIT = "00:15:00"

_BENCHMARK = BenchmarkBlock(type="sa-bench", isl=128, osl=16, concurrencies=[4], num_prompts_mult=4, num_warmup_mult=1)


def rehearsal_of(recipe: Recipe, keeps_benchmark: bool = False) -> Recipe:
    """With `keeps_benchmark`, which is for `pdctl bench`, the benchmark loses only what the tiny model cannot have."""
    benchmark = _BENCHMARK if recipe.roles else BenchmarkBlock(type="custom", command="true")
    if keeps_benchmark:
        benchmark = replace(recipe.benchmark, custom_tokenizer=None, tokenizer_mode=None)
    # The host's Dynamo need not be the image's, so of the router's flags only the one that all versions have is kept.
    mode = Flags(recipe.frontend.args, ()).get("router-mode") if recipe.frontend.type == "dynamo" else None
    kind, args = "dynamo" if recipe.roles else recipe.frontend.type, {"router-mode": mode} if mode else {}
    frontend = replace(recipe.frontend, type=kind, args=args, env={}, worker_selection=None, router_policy_config=None)
    return replace(
        recipe,
        model=ModelBlock(path=TINY_MODEL, container=NO_CONTAINER),
        engine=EngineBlock(type="mocker", engine_type="sglang"),
        roles={
            name: Role(nodes=role.nodes, workers=role.workers, gpus=role.gpus) for name, role in recipe.roles.items()
        },
        frontend=frontend,
        services=[_service(service) for service in recipe.services],
        benchmark=benchmark,
        slurm=replace(recipe.slurm, time_limit=TIME_LIMIT),
        health_check=HealthCheck(max_attempts=30),
        profiling=Profiling(),
        srun_options={key: value for key, value in recipe.srun_options.items() if "container" not in key},
        setup_script=None,
    )


def _service(service: Service) -> Service:
    if service.type == "mooncake-master":
        return replace(service, args=[], options={})
    if service.type != "mooncake-store":
        return replace(service, terminal=False)
    env = {"MOONCAKE_PROTOCOL": "tcp", SEGMENT: str(SEGMENT_BYTES), BUFFER: str(SEGMENT_BYTES // 4)}
    return replace(service, env=env, args=[], readiness=None, preamble=None)
