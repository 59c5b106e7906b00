"""Places a changed recipe on the nodes of a running job, so that as few of its workers as can be must move."""

import itertools
from collections.abc import Collection, Sequence

from launcher.compiler.layout import Layout
from launcher.diagnostics import plural
from launcher.plan import ROLES, Plan, Slot, Worker
from launcher.recipe.schema import Recipe
from launcher.recipe.source import Source
from launcher.values import replace


def on_nodes_of(running: Plan, lost: Collection[int], fresh: Layout, recipe: Recipe, source: Source) -> Layout:
    """Return `fresh`, which is how a launch would place the recipe, on the job's nodes. Raises Refusal."""
    has = tuple(component.nodes for component in running.job.components)
    if len(has) != len(fresh.components) or any(own < n for own, n in zip(has, fresh.components, strict=True)):
        needed, held = (" + ".join(map(str, counts)) for counts in (fresh.components, has))
        message = f"the recipe needs {needed} {'node' if needed == '1' else 'nodes'}, and the job has {held}"
        fix = "use fewer or smaller workers, or start a new job with pdctl launch"
        raise source.refused("more-nodes", ("roles",), message, fix)
    if fresh.gpus_per_node > running.gpus_per_node:
        message = f"the job has {plural(running.gpus_per_node, 'GPU')} on each node, not {fresh.gpus_per_node}"
        fix = "start a new job with pdctl launch"
        raise source.refused("more-nodes", ("resources", "gpus_per_node"), message, fix)
    layout = _stretched(fresh, has)
    is_dictated = recipe.resources.spread_workers or any(role.gpu_indices for role in recipe.roles.values())
    if lost:
        layout = replace(layout, workers=_named_as_survivors(layout.workers, running.workers, lost))
    workers = None if is_dictated and not lost else _left_in_place(layout, running.workers, lost, is_dictated)
    if not workers:
        return layout
    decode = [worker.leader for worker in workers if worker.role == "decode"]
    beside = {"first_decode": decode[0], "last_decode": decode[-1]} if decode else {}
    frontend = beside.get(recipe.frontend.placement.node, layout.frontend)
    client = beside.get(recipe.benchmark.placement.node, layout.client)
    return replace(layout, workers=workers, frontend=frontend, client=client)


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
        spares=tuple(map(moved, layout.spares)),
        frontend=moved(layout.frontend),
        client=moved(layout.client),
    )


def _named_as_survivors(
    wanted: Sequence[Worker], running: Sequence[Worker], lost: Collection[int]
) -> tuple[Worker, ...]:
    """Return the workers with such indices that a role which shrinks gives up its lost workers first."""
    renamed: list[Worker] = []
    for role in ROLES:
        own = [worker for worker in wanted if worker.role == role]
        living = [worker.index for worker in running if worker.role == role and not _is_on(worker, lost)]
        others = (index for index in itertools.count() if index not in living)
        indices = sorted(itertools.islice(itertools.chain(living, others), len(own)))
        renamed += (replace(worker, index=index) for worker, index in zip(own, indices, strict=True))
    return tuple(renamed)


def _is_on(worker: Worker, nodes: Collection[int]) -> bool:
    return any(slot.node in nodes for slot in worker.slots)


def _left_in_place(
    layout: Layout, running: Sequence[Worker], lost: Collection[int], is_dictated: bool
) -> tuple[Worker, ...] | None:
    """Return the workers with those that run already where they are, unless the others then do not fit.

    One that was on a lost node stays there if it finds no other room. With `is_dictated`, each keeps its GPUs and
    moves only to an empty node.
    """
    free = {node: set(range(layout.gpus_per_node)) for node in layout.engine_nodes}
    placed: dict[str, Worker] = {}

    def take(worker: Worker) -> bool:
        if not all(free.get(slot.node, set()).issuperset(slot.gpus) for slot in worker.slots):
            return False
        for slot in worker.slots:
            free[slot.node].difference_update(slot.gpus)
        placed[worker.name] = worker
        return True

    def move(worker: Worker) -> bool:
        places = (one for one in (worker, *_places_for(worker, layout, lost, is_dictated)) if not _is_on(one, lost))
        used = {slot.node for one in placed.values() for slot in one.slots} if is_dictated else ()
        return any(take(one) for one in places if not _is_on(one, used))

    earlier = {worker.name: worker for worker in running}
    same = {
        w.name: earlier[w.name] for w in layout.workers if w.name in earlier and _sizes(earlier[w.name]) == _sizes(w)
    }
    for worker in same.values():
        if not _is_on(worker, lost):
            take(worker)
    for worker in sorted(layout.workers, key=lambda worker: -worker.gpu_count):
        if worker.name not in placed and not (move(worker) or (lost and take(same.get(worker.name, worker)))):
            return None
    return tuple(placed[worker.name] for worker in layout.workers)


def _sizes(worker: Worker) -> list[int]:
    return [len(slot.gpus) for slot in worker.slots]


def _places_for(worker: Worker, layout: Layout, lost: Collection[int], keeps_gpus: bool) -> list[Worker]:
    """Return the worker on each run of nodes of its component, and on each aligned run of GPUs."""
    sizes, split = _sizes(worker), layout.components[0]
    nodes = [node for node in layout.engine_nodes if (node < split) == (worker.leader < split) and node not in lost]
    starts = range(0, layout.gpus_per_node, sizes[0]) if len(sizes) == 1 else [0]
    gpus = [[tuple(range(start, start + size)) for size in sizes] for start in starts]
    return [
        replace(worker, slots=tuple(map(Slot, nodes[first:], own)))
        for first in range(len(nodes) - len(sizes) + 1)
        for own in ([[slot.gpus for slot in worker.slots]] if keeps_gpus else gpus)
    ]
