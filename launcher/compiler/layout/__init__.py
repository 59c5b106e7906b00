"""Places workers, routers and the client on nodes and GPUs."""

from collections.abc import Mapping
from math import ceil

from msgspec import Struct

from launcher.diagnostics import plural
from launcher.engines.base import find_engine
from launcher.plan import ROLES, Slot, Worker
from launcher.recipe.cluster import Cluster
from launcher.recipe.schema import MAX_NODES, Recipe, Role
from launcher.recipe.source import Source
from launcher.values import Value


class Layout(Value):
    """Nodes are indices into the allocation."""

    gpus_per_node: int
    workers: tuple[Worker, ...]
    #: The number of nodes in each component of the job.
    components: tuple[int, ...]
    engine_nodes: tuple[int, ...]
    pools: Mapping[str, tuple[int, ...]]
    head: int
    infra: int
    frontend: int
    client: int
    spares: tuple[int, ...] = ()

    @property
    def nodes(self) -> int:
        return sum(self.components)

    def of(self, *roles: str) -> list[Worker]:
        return [worker for worker in self.workers if worker.role in roles]

    def nodes_of(self, *roles: str) -> list[int]:
        return sorted({slot.node for worker in self.of(*roles) for slot in worker.slots})


class Demand(Struct, frozen=True):
    """What one role asks for."""

    role: str
    workers: int
    gpus: int
    nodes: int
    needs: int
    #: A worker may need whole nodes and part of another. This many workers share that last node; 0 rounds each up.
    share_tail: int = 0
    #: The GPUs of each worker, where the recipe lists them.
    indices: tuple[tuple[int, ...], ...] = ()


def place(recipe: Recipe, cluster: Cluster, source: Source) -> Layout:
    """Raises Refusal if the roles make no deployment, or the workers do not fit."""
    size = recipe.resources.gpus_per_node or cluster.gpus_per_node or 4
    demands = _demands(recipe, source, size)
    spread = recipe.resources.spread_workers
    _check_packing(recipe, source, demands)
    services = [service for service in recipe.services if service.enabled]
    asks = {
        "infra": any(service.placement.node == "dedicated" for service in services),
        "frontend": recipe.frontend.placement.node == "dedicated",
        "client": recipe.benchmark.placement.node == "dedicated",
    }
    dedicated = [name for name, asked in asks.items() if asked]
    own_nodes = [dedicated] if dedicated and recipe.benchmark.colocate_with_frontend else [[one] for one in dedicated]
    front = [users for users in own_nodes if "client" not in users]
    first = len(front)

    total = sum(demand.nodes for demand in demands) + sum(service.nodes or 0 for service in services)
    if total + recipe.resources.spare_nodes > MAX_NODES or sum(demand.needs for demand in demands) > MAX_NODES:
        message = f"the job needs over {MAX_NODES:,} nodes, which is pdctl's limit"
        raise source.refused("too-large", ("roles",), message, "check the counts of nodes, workers and GPUs")
    split = _is_heterogeneous(recipe, cluster, source, demands, dedicated)
    workers: list[Worker] = []
    end = first
    for group in ([demand] for demand in demands) if split else [demands]:
        placed, length = _fit(recipe, source, group, size, end, spread and not split)
        workers += placed
        end += length
    engine_nodes = tuple(range(first, end))
    if listed := next((demand.role for demand in demands if demand.indices), None):
        _refuse_shared_gpus(source, workers, listed)

    spares = tuple(range(end, end + recipe.resources.spare_nodes))
    if spares and not workers:
        message = "resources.spare_nodes stand by for workers, and the job has none"
        raise source.refused("placement", ("resources", "spare_nodes"), message, "remove resources.spare_nodes")
    end += len(spares)

    pools = {}
    for service in services:
        if service.nodes:
            pools[service.name] = tuple(range(end, end + service.nodes))
            end += service.nodes
    end = max(end, first + 1)
    own = {user: node for node, users in enumerate(front) for user in users}
    own |= {user: end for users in own_nodes if "client" in users for user in users}
    nodes = end + (len(own_nodes) - len(front))
    head = own.get("frontend", first)

    def beside(where: str, block: str) -> int:
        if not where.endswith("_decode"):
            return head
        decode = [worker for worker in workers if worker.role == "decode"]
        if not decode:
            path = (block, "placement", "node")
            message = f"{source.spell(path)} is {where}, but the job has no decode worker"
            raise source.refused("placement", path, message, f"set {source.spell(path)} to head")
        return decode[0 if where == "first_decode" else -1].leader

    prefill_side = first + demands[0].nodes if split else nodes
    return Layout(
        gpus_per_node=size,
        workers=tuple(workers),
        components=(prefill_side, nodes - prefill_side) if split else (nodes,),
        engine_nodes=engine_nodes,
        pools=pools,
        head=head,
        infra=own.get("infra", head),
        frontend=beside(recipe.frontend.placement.node, "frontend"),
        client=own.get("client", beside(recipe.benchmark.placement.node, "benchmark")),
        spares=spares,
    )


def _demands(recipe: Recipe, source: Source, size: int) -> list[Demand]:
    roles: dict[str, Role] = {name: role for name, role in recipe.roles.items() if role.workers != 0}
    for name, role in roles.items():
        if role.workers is None:
            key = f"resources.{name}_workers" if recipe.schema == 1 else f"roles.{name}.workers"
            message = f"the {name} role does not say how many workers it has"
            raise source.refused("no-workers", ("roles", name), message, f"set {key} to 1 or more")
        if role.nodes == "colocate" and name != "decode":
            message = f"roles.{name}.nodes is colocate, but only decode can share another role's nodes"
            fix = f"set roles.{name}.nodes to a number"
            raise source.refused("placement", ("roles", name, "nodes"), message, fix)
    if set(roles) not in ({"prefill", "decode"}, {"agg"}) and (roles or recipe.frontend.type != "none"):
        message = f"the job has {' and '.join(roles) or 'no'} workers, which is not a deployment that can serve"
        where = ("roles", next(iter(roles))) if roles else ("resources",)
        fix = "give the job prefill and decode workers, or agg workers alone"
        raise source.refused("roles", where, message, fix)
    demands: list[Demand] = []
    for name in ROLES:
        if name not in roles:
            continue
        role, workers = roles[name], roles[name].workers or 0
        gpus = role.gpus or (
            role.nodes * size // workers if isinstance(role.nodes, int) else demands[0].gpus if role.nodes else size
        )
        if gpus == 0:
            message = f"{workers} {name} workers do not fit on {plural(int(role.nodes or 0) * size, 'GPU')}"
            fix = f"raise {source.spell(('roles', name, 'nodes'))} to {ceil(workers / size)} or more"
            raise source.refused("workers-do-not-fit", ("roles", name, "workers"), message, fix)
        alone = gpus >= size or recipe.resources.spread_workers
        needs = workers * ceil(gpus / size) if alone else ceil(workers / (size // gpus))
        share_tail, engine = 0, find_engine((role.engine or recipe.engine).type)
        if recipe.schema == 2 and engine and engine.is_mpi and gpus > size and gpus % size:
            share_tail = 1 if recipe.resources.spread_workers else size // (gpus % size)
            needs = workers * (gpus // size) + ceil(workers / share_tail)
        nodes = 0 if role.nodes == "colocate" else role.nodes or needs
        demands.append(Demand(name, workers, gpus, nodes, needs, share_tail, _indices(source, name, role, gpus, size)))
    return demands


def _indices(source: Source, name: str, role: Role, gpus: int, size: int) -> tuple[tuple[int, ...], ...]:
    """Read `gpu_indices`: one list for every worker of the role, a list for each, or one for each on a node."""
    written = role.gpu_indices
    if not written:
        return ()
    lists = written if isinstance(written[0], list) else [written]

    def fits(own: object) -> bool:
        return isinstance(own, list) and len(own) == gpus == len({n for n in own if type(n) is int and 0 <= n < size})

    if not all(map(fits, lists)) or (len(lists) != role.workers and len(lists) * gpus > size):
        message = f"gpu_indices must give each of {plural(role.workers or 0, name + ' worker')} {plural(gpus, 'GPU')}"
        fix = f"write one list of {gpus} different numbers below {size}, or such a list for each worker of a node"
        raise source.refused("placement", ("roles", name, "gpu_indices"), message, fix)
    return tuple(tuple(lists[index % len(lists)]) for index in range(min(role.workers or 0, MAX_NODES * size)))


def _check_packing(recipe: Recipe, source: Source, demands: list[Demand]) -> None:
    resources = recipe.resources
    obstacles = {
        "the job has no prefill and decode workers": len(demands) != 2,
        "spread_workers gives each worker a node of its own": resources.spread_workers,
        "het_jobs gives each role nodes of its own": resources.het_jobs,
        "gpu_indices says where the workers go": any(demand.indices for demand in demands),
    }
    if resources.pack_prefill_decode and (reason := next((text for text, holds in obstacles.items() if holds), None)):
        message = f"pack_prefill_decode puts decode on the GPUs that prefill leaves free, but {reason}"
        where = ("resources", "pack_prefill_decode")
        raise source.refused("placement", where, message, "remove resources.pack_prefill_decode")


def _refuse_shared_gpus(source: Source, workers: list[Worker], role: str) -> None:
    holders: dict[tuple[int, int], Worker] = {}
    for worker in workers:
        for node, gpu in ((slot.node, gpu) for slot in worker.slots for gpu in slot.gpus):
            if (other := holders.setdefault((node, gpu), worker)) is not worker:
                message = f"{other.name} and {worker.name} both get GPU {gpu} of node {node}"
                fix = "give each worker its own list in gpu_indices, or set resources.spread_workers: true"
                raise source.refused("placement", ("roles", role, "gpu_indices"), message, fix)


def _is_heterogeneous(
    recipe: Recipe, cluster: Cluster, source: Source, demands: list[Demand], dedicated: list[str]
) -> bool:
    asked = recipe.resources.het_jobs
    if recipe.resources.pack_prefill_decode or not (cluster.use_het_jobs if asked is None else asked):
        return False
    pooled = recipe.resources.spare_nodes or any(service.enabled and service.nodes for service in recipe.services)
    possible = len(demands) == 2 and demands[1].nodes > 0 and set(dedicated) <= {"infra"} and not pooled
    if asked and not possible:
        message = "het_jobs needs prefill and decode on separate nodes, "
        message += "and cannot be used with spare nodes, a service's own nodes, or a dedicated frontend or client"
        raise source.refused("placement", ("resources", "het_jobs"), message, "set het_jobs: false")
    engine = find_engine(recipe.engine.type)
    return possible and bool(asked or (engine and engine.follows_het_default))


def _fit(
    recipe: Recipe, source: Source, demands: list[Demand], size: int, first: int, spread: bool
) -> tuple[list[Worker], int]:
    """Return the workers, and the length of their run of nodes."""
    if recipe.resources.pack_prefill_decode:
        return _pack(demands, size, first, spread, 0)
    length = sum(demand.nodes for demand in demands)
    gpus = sum(demand.workers * demand.gpus for demand in demands)
    engine, kind = recipe.engine, find_engine(recipe.engine.type)
    may_share = kind is not None and "allow_prefill_decode_colocation" in kind.engine_keys
    fits = gpus <= size or engine.allow_prefill_decode_colocation_across_nodes
    shared = len(demands) == 2 and may_share and engine.allow_prefill_decode_colocation and fits
    if shared:
        length = ceil(gpus / size)
    colocated = len(demands) == 2 and demands[1].nodes == 0
    workers, used = _pack(demands, size, first, spread, 0 if shared else length)
    if used > length and colocated:
        workers, used = _pack(demands, size, first, spread, 0)
        if recipe.roles["prefill"].nodes is None:
            length = used
    if used <= length:
        return workers, length
    short = next((demand for demand in demands if demand.needs > demand.nodes > 0), demands[0])
    wanted = " and ".join(f"{plural(d.workers, d.role + ' worker')} of {plural(d.gpus, 'GPU')}" for d in demands)
    message = f"{wanted} do not fit: they need {plural(used, 'node')} of {size} GPUs, but the job has {length}"
    path = ("roles", short.role, "nodes")
    fix = f"raise {source.spell(path)} to {short.nodes + used - length}, or use fewer or smaller workers"
    raise source.refused("workers-do-not-fit", path, message, fix)


def _pack(demands: list[Demand], size: int, first: int, spread: bool, room: int) -> tuple[list[Worker], int]:
    """Return the workers and the nodes used. Decode starts on a new node if any of the first `room` is still free."""
    workers = []
    node = offset = 0
    for demand in demands:
        if demand.role == "decode" and offset and node + 1 < room:
            node, offset = node + 1, 0
        if demand.share_tail:
            # Slurm numbers a step's tasks in the order of its nodes, and the ranks on whole nodes must come first.
            whole, rest = divmod(demand.gpus, size)
            for index in range(demand.workers):
                turn = index % demand.share_tail
                if not turn:
                    start = node + bool(offset)
                    node = start + whole * min(demand.share_tail, demand.workers - index)
                own = [Slot(first + start + turn * whole + n, tuple(range(size))) for n in range(whole)]
                offset = (turn + 1) * rest
                last_slot = Slot(first + node, tuple(range(offset - rest, offset)))
                workers.append(Worker(demand.role, index, (*own, last_slot)))
            continue
        for index in range(demand.workers):
            if offset and offset + demand.gpus > size:
                node, offset = node + 1, 0
            if demand.gpus >= size:
                slots = tuple(Slot(first + node + n, tuple(range(size))) for n in range(ceil(demand.gpus / size)))
                node += len(slots)
            else:
                slots = (Slot(first + node, tuple(range(offset, offset + demand.gpus))),)
                offset += demand.gpus
                if spread or offset == size:
                    node, offset = node + 1, 0
            if demand.indices:
                slots = (Slot(slots[0].node, demand.indices[index]),)
            workers.append(Worker(demand.role, index, slots))
    return workers, node + bool(offset)
