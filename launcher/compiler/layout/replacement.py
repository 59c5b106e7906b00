"""Places an updated recipe on a running job's nodes. A worker that keeps its size keeps its GPUs, where it can."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from launcher.compiler.layout.placement import Layout
from launcher.diagnostics import Refusal, plural
from launcher.plan import Plan, Slot, Worker
from launcher.recipe.schema import Recipe
from launcher.recipe.source import Source


def on_nodes_of(job: Plan, fresh: Layout, recipe: Recipe, source: Source) -> Layout:
    """Return `fresh`, which is how a launch would place the recipe, on the job's nodes. Raises Refusal."""
    has = tuple(component.nodes for component in job.components)
    if len(has) != len(fresh.components) or any(own < n for own, n in zip(has, fresh.components, strict=True)):
        needed, held = (" + ".join(map(str, counts)) for counts in (fresh.components, has))
        message = f"the recipe needs {needed} {'node' if needed == '1' else 'nodes'}, and the job has {held}"
        fix = "use fewer or smaller workers, or start a new job with pdctl launch"
        raise Refusal(source.error("more-nodes", ("roles",), message, fix))
    if fresh.gpus_per_node > job.gpus_per_node:
        message = f"the job has {plural(job.gpus_per_node, 'GPU')} on each node, not {fresh.gpus_per_node}"
        fix = "start a new job with pdctl launch"
        raise Refusal(source.error("more-nodes", ("resources", "gpus_per_node"), message, fix))
    layout = _stretched(fresh, has)
    is_dictated = recipe.resources.spread_workers or any(role.gpu_indices for role in recipe.roles.values())
    workers = None if is_dictated else _left_in_place(layout, job.workers)
    if not workers:
        return layout
    decode = [worker.leader for worker in workers if worker.role == "decode"]
    beside = {"first_decode": decode[0], "last_decode": decode[-1]} if decode else {}
    return replace(
        layout,
        workers=workers,
        frontend=beside.get(recipe.frontend.placement.node, layout.frontend),
        client=beside.get(recipe.benchmark.placement.node, layout.client),
    )


def _stretched(layout: Layout, components: tuple[int, ...]) -> Layout:
    """Give the nodes that the recipe does not ask for to the engines, so that the nodes after those keep their jobs."""
    if not layout.engine_nodes:
        return replace(layout, components=components)
    last, spare = layout.engine_nodes[-1], sum(components) - layout.nodes

    def moved(node: int) -> int:
        if node > last:
            return node + spare
        return node + components[0] - layout.components[0] if node >= layout.components[0] else node

    return replace(
        layout,
        workers=tuple(replace(w, slots=tuple(Slot(moved(s.node), s.gpus) for s in w.slots)) for w in layout.workers),
        components=components,
        engine_nodes=tuple(range(layout.engine_nodes[0], last + spare + 1)),
        pools={name: tuple(map(moved, nodes)) for name, nodes in layout.pools.items()},
        frontend=moved(layout.frontend),
        client=moved(layout.client),
    )


def _left_in_place(layout: Layout, running: Sequence[Worker]) -> tuple[Worker, ...] | None:
    """Return the workers with those that run already where they are, unless the others then do not fit."""
    free = {node: set(range(layout.gpus_per_node)) for node in layout.engine_nodes}
    placed: dict[str, Worker] = {}

    def take(worker: Worker) -> bool:
        if not all(free.get(slot.node, set()).issuperset(slot.gpus) for slot in worker.slots):
            return False
        for slot in worker.slots:
            free[slot.node].difference_update(slot.gpus)
        placed[worker.name] = worker
        return True

    earlier = {worker.name: worker for worker in running}
    for worker in layout.workers:
        if worker.name in earlier and _sizes(earlier[worker.name]) == _sizes(worker):
            take(earlier[worker.name])
    for worker in sorted(layout.workers, key=lambda worker: -worker.gpu_count):
        if worker.name not in placed and not any(map(take, (worker, *_places_for(worker, layout)))):
            return None
    return tuple(placed[worker.name] for worker in layout.workers)


def _sizes(worker: Worker) -> list[int]:
    return [len(slot.gpus) for slot in worker.slots]


def _places_for(worker: Worker, layout: Layout) -> list[Worker]:
    """Return the worker on each run of nodes of its component, and on each aligned run of GPUs."""
    sizes, split = _sizes(worker), layout.components[0]
    nodes = [node for node in layout.engine_nodes if (node < split) == (worker.leader < split)]
    starts = range(0, layout.gpus_per_node, sizes[0]) if len(sizes) == 1 else [0]
    return [
        replace(worker, slots=tuple(Slot(node + n, tuple(range(gpu, gpu + size))) for n, size in enumerate(sizes)))
        for node in nodes[: len(nodes) - len(sizes) + 1]
        for gpu in starts
    ]
