"""Makes a spare ready for whatever may move to it.

Each spare gets an understudy for each role: a copy of one of its processes that never runs. The survey and the link
test are planned as if it did, so they ask of a spare all that they ask of the node that it may replace.
"""

from collections.abc import Iterator, Sequence

from launcher.compiler.fabric.node_requirements import as_surveyed
from launcher.compiler.fabric.traffic import StoreClient
from launcher.holes import T, map_holes
from launcher.plan import Plan
from launcher.steps import UNPACK, Step
from launcher.values import replace


def understudies(plan: Plan, clients: Sequence[StoreClient]) -> tuple[list[Step], list[StoreClient]]:
    """Return them, and those that are clients of the store."""
    client_of = {client.process.name: client for client in clients}
    models = {step.role: step for step in _movable(plan) if step.worker or step.name in client_of}
    steps, own_clients = [], []
    for spare in plan.spares:
        for role, model in models.items():
            name = f"spare-{spare}-{role}"
            gpus = tuple(sorted({gpu for step in _movable(plan) if step.role == role for gpu in step.gpus}))
            step = _moved(model, model.node, spare).on([spare], name=name, worker=model.worker and name, gpus=gpus)
            steps.append(replace(step, after=()))
            if client := client_of.get(model.name):
                env = _moved(dict(client.env), model.node, spare)
                own_clients.append(StoreClient(step, env, client.protocol, client.locked_bytes))
    return steps, own_clients


def unpacking(plan: Plan) -> Iterator[Step]:
    """Yield a step that does nothing in each image on each spare, which unpacks the image there."""
    images = {step.container.image: step for step in _movable(plan) if step.container}
    for spare in plan.spares:
        for number, model in enumerate(images.values()):
            name, argv = f"spare-{spare}-image-{number}", ("/bin/sh", "-c", "true")
            step = Step(name, "spare", UNPACK + " spares", spare, argv, "spares.out", "check", critical=False)
            srun = tuple(option for option in model.srun if "container-" in str(option))
            yield replace(step, container=as_surveyed(model.container), srun=srun)


def _movable(plan: Plan) -> list[Step]:
    fixed = plan.recovery.fixed if plan.recovery else ()
    return [step for step in plan.steps if step.serves and not step.is_task and step.node not in fixed]


def _moved(value: T, source: int, target: int) -> T:
    return map_holes(value, lambda hole: replace(hole, node=target) if hole.node == source else hole)
