"""A whole engine, in a package of its own. Its flags, metrics and log lines are like no other engine's."""

from typing import Literal

from launcher.engines.base import TP, Engine, RoleConfig
from launcher.engines.interface import Endpoint
from launcher.holes import url
from launcher.plan import Signals
from launcher.recipe.schema import EngineBlock
from launcher.sizes import GB
from launcher.steps import Probe


class ToyBlock(EngineBlock, frozen=True):
    colour: Literal["red", "blue"] = "red"


class ToyConfig(RoleConfig):
    spellings = {TP: ("ranks",)}
    rank_factors = (TP,)
    context_flag = "longest"
    memory_fraction_flag = "gpu-share"
    kv_transport = "tcp"

    def host_memory(self):
        return self.pin(self.find("cache-gb"), GB, "toy cache", "GB per rank")


def launch(owner):
    builder = owner.processes(owner.worker.slots[:1])[0]
    port = builder.http_port()
    argv = [owner.python, "-m", "pdctl_toy.server", "--host", owner.listen, "--port", port]
    argv += ["--colour", owner.role.engine_spec.colour]
    healthy = Probe("http", url(owner.worker.leader, port, "/health"), 200)
    return Endpoint(owner.worker, (builder.process([*argv, *builder.role_flags()], probes=[healthy]),), http=port)


ENGINE = Engine(
    name="toy",
    config=ToyConfig,
    launch=launch,
    fatal_lines=("the toy is broken",),
    signals=Signals(held=("toy_busy",), running=("toy_busy",), work_counters=("toy_steps$",)),
    serves_alone=True,
    keys=ToyBlock,
)
