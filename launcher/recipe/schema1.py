"""Translates a schema-1 document into the shape of schema 2, keeping each key's line and its old name."""

from collections.abc import Iterator
from typing import Any

from launcher.diagnostics import Diagnostic, choose_from
from launcher.recipe.document import Map, Mark, Path, Seq, dotted, wrap
from launcher.recipe.schema import EngineBlock, Recipe
from launcher.recipe.source import Source
from launcher.recipe.yamlfile import scalar
from launcher.values import replace

#: A role, and its name in `backend`.
ROLE_NAMES = {"prefill": "prefill", "decode": "decode", "agg": "aggregated"}
ENGINES = ("sglang", "vllm", "trtllm", "mocker")

#: Keys that only change their place.
MOVES: dict[tuple[str, str], tuple[str, ...]] = {
    ("backend", "set_cuda_visible_devices"): ("engine", "set_visible_devices"),
    ("frontend", "orchestrator_placement"): ("frontend", "placement", "node"),
    ("benchmark", "client_placement"): ("benchmark", "placement", "node"),
    ("dynamo", "version"): ("dynamo", "source", "pypi"),
    ("dynamo", "wheel"): ("dynamo", "source", "wheel"),
    ("dynamo", "hash"): ("dynamo", "source", "rev"),
    ("dynamo", "cargo_patches"): ("dynamo", "source", "patches"),
}
for _role, _long in ROLE_NAMES.items():
    MOVES |= {
        ("resources", f"{_role}_nodes"): ("roles", _role, "nodes"),
        ("resources", f"{_role}_workers"): ("roles", _role, "workers"),
        ("resources", f"gpus_per_{_role}"): ("roles", _role, "gpus"),
        ("resources", f"{_role}_critical"): ("roles", _role, "critical"),
        ("backend", f"{_long}_environment"): ("roles", _role, "env"),
        ("backend", f"{_long}_extra_args"): ("roles", _role, "extra_args"),
    }
#: Switches that become `placement.node: dedicated`.
DEDICATED = {"frontend": "dedicated_node", "benchmark": "client_dedicated_node"}

#: Schema 1's own keys in the blocks that both schemas have.
OWN_KEYS: dict[Path, list[str]] = {
    (block,): [key for home, key in (*MOVES, *DEDICATED.items()) if home == block]
    for block in ("resources", "frontend", "benchmark", "dynamo")
} | {(): ["backend", "infra"]}

_BACKEND_KEYS = [
    *(key for block, key in MOVES if block == "backend"),
    *(f"{engine}_config" for engine in ENGINES),
    *EngineBlock.__struct_fields__,
    "kv_events_config",
    "mooncake_kv_store",
]


def leftovers(source: Source) -> Iterator[Diagnostic]:
    """Yield an error for each schema-1 key in a document that says `schema: 2`."""
    for block, keys in OWN_KEYS.items():
        for key in keys:
            if source.has(path := (*block, key)):
                home = MOVES.get((dotted(block), key))
                fix = f"write {dotted(home)} instead" if home else f"move the settings of {key} to their schema-2 keys"
                message = f"{dotted(path)} is a schema-1 key, but the file says schema: 2"
                yield source.error("schema-mix", path, message, f"{fix}, or remove `schema: 2`")


def translate(source: Source, keep: frozenset[str] = frozenset()) -> tuple[Source, list[Diagnostic]]:
    """Roles with no workers are dropped, except those in `keep`."""
    work = _Translation(source, keep)
    work.run()
    return replace(source, document=work.new), work.diagnostics


def _is_set(value: Any) -> bool:
    return bool(scalar(value) if isinstance(value, str) else value)


class _Translation:
    def __init__(self, source: Source, keep: frozenset[str]) -> None:
        self.old = source
        self.keep = keep
        self.new = source.document.copy()
        self.diagnostics: list[Diagnostic] = []

    def run(self) -> None:
        for key in ("roles", "engine"):
            if key in self.new:
                message = f"{key} is a schema-2 key, but the file has no `schema: 2` line"
                self.diagnostics.append(self.old.error("schema-mix", (key,), message, "add `schema: 2` at the top"))
                return
        self.new.put("schema", 1)
        backend = self.block(self.new, ("backend",), _BACKEND_KEYS)
        blocks = {"backend": backend}
        for (block, key), home in MOVES.items():
            if block not in blocks:
                blocks[block] = self.new.branch(block) if isinstance(self.new.get(block), Map) else Map()
            self.move(blocks[block], (block, key), home)
        for block, key in DEDICATED.items():
            self.dedicate(blocks[block], block, key)
        if str(blocks["frontend"].get("type")).lower() == "sglang":
            blocks["frontend"]["type"] = "sglang-router"
        origin = blocks["dynamo"].get("source")
        if isinstance(origin, Map) and ("rev" in origin or "wheel" in origin or blocks["dynamo"].get("top_of_tree")):
            origin.pop("pypi", None)
        if str(backend.get("type")).lower() == "trtllm" and "publish_metrics" not in backend:
            backend.put("publish_metrics", False)
        self.engine_flags(backend)
        self.drop_empty_roles()
        self.kv_events(backend)
        self.infra()
        self.store(backend)
        self.new.put("engine", backend, self.mark(("backend",)))

    def mark(self, path: Path, raw: str | None = None) -> Mark:
        return Mark(self.old.line(path), raw, dotted(path))

    def block(self, parent: Map, path: Path, valid: list[str]) -> Map:
        """Take a mapping out of its parent, and report the keys that it may not have."""
        value = parent.pop(str(path[-1]), None)
        if not isinstance(value, Map):
            if value is not None:
                fix = f"indent keys under {dotted(path)}, such as {valid[0]}"
                self.diagnostics.append(self.old.error("bad-value", path, f"{dotted(path)} must be a mapping", fix))
            return Map()
        block = value.copy()
        for key in [key for key in block if key not in valid][:50]:
            fix = choose_from(key, valid)
            if key in Recipe.__struct_fields__ and key not in ("environment", "name"):
                fix = f"{key} belongs at the top level; check its indentation"
            message = f"{dotted((*path, key))} is an unknown key"
            self.diagnostics.append(self.old.error("unknown-key", (*path, key), message, fix))
            del block[key]
        return block

    def reach(self, path: tuple[str, ...], line: int | None) -> Map:
        parent = self.new
        for step in path:
            # Top-level blocks have been copied already, so they are safe to change.
            own = parent is self.new and isinstance(parent.get(step), Map)
            parent = parent[step] if own else parent.branch(step, Mark(line))
        return parent

    def move(self, block: Map, old: Path, home: tuple[str, ...]) -> None:
        key = str(old[-1])
        value = block.pop(key, None)
        if value is None:
            return
        mark = block.marks[key]._replace(spelt=dotted(old))
        if home[0] == "engine":
            block.put(home[1], value, mark)
        else:
            self.reach(home[:-1], mark.line).put(home[-1], value, mark)

    def dedicate(self, block: Map, name: str, key: str) -> None:
        if not _is_set(block.pop(key, None)):
            return
        placement = block.branch("placement", Mark(self.old.line((name, key))))
        if placement.get("node", "head") != "head":
            message = f"{name}.{key} contradicts {placement.marks['node'].spelt}: {placement['node']}"
            fix = f"remove {name}.{key} or {placement.marks['node'].spelt}"
            self.diagnostics.append(self.old.error("placement", (name, key), message, fix))
        placement.put("node", "dedicated", self.mark((name, key)))

    def engine_flags(self, backend: Map) -> None:
        engine = str(backend.get("type") or "sglang").lower()
        for name in ENGINES:
            path = ("backend", f"{name}_config")
            config = self.block(backend, path, list(ROLE_NAMES.values()))
            if config and name != engine and engine in ENGINES:
                fix = f"set backend.type to {name}, or rename the block {engine}_config"
                message = f"the engine is {engine}, which does not read backend.{name}_config"
                self.diagnostics.append(self.old.error("unknown-key", path, message, fix))
            for role, long_name in ROLE_NAMES.items():
                self.move(config, (*path, long_name), ("roles", role, "args"))

    def drop_empty_roles(self) -> None:
        roles = self.new.get("roles", Map())
        for name, role in list(roles.items()):
            if name == "decode" and role.get("nodes") in (0, "0"):
                role["nodes"] = "colocate"
            uncounted = role.get("nodes") not in (None, 0, "colocate") and "workers" not in role
            if _is_set(role.get("workers")) or uncounted or name in self.keep:
                if role.get("nodes") == 0 and not _is_set(role.get("workers")):
                    del role["nodes"]
                continue
            del roles[name]
            for key in ("env", "args", "extra_args"):
                if role.get(key):
                    mark = role.marks[key]
                    message = f"{mark.spelt} has no effect, because the job has no {ROLE_NAMES[name]} workers"
                    fix = f"move the settings to a role that has workers, or remove {mark.spelt}"
                    self.diagnostics.append(self.old.warning("settings-for-absent-role", mark.line or 1, message, fix))

    def kv_events(self, backend: Map) -> None:
        path = ("backend", "kv_events_config")
        if isinstance(backend.get(path[1]), Map):
            wanted = self.block(backend, path, list(ROLE_NAMES.values()))
        else:
            wanted = wrap(dict.fromkeys(("prefill", "decode"), backend.pop(path[1], None)), self.mark(path))
        for role in list(self.new.get("roles", ())):
            self.move(wanted, (*path, ROLE_NAMES[role]), ("roles", role, "kv_events"))

    def add_service(self, name: str, origin: Path) -> Map:
        service: Map = wrap({"name": name, "type": name}, self.mark(origin))
        earlier = self.new.get("services")
        services = earlier.copy() if isinstance(earlier, Seq) else Seq()
        services.add(service, self.mark(origin))
        self.new.put("services", services, Mark(self.old.line(origin)))
        return service

    def infra(self) -> None:
        infra = self.block(self.new, ("infra",), ["etcd_nats_dedicated_node", "nats_max_payload_mb"])
        if _is_set(infra.get("etcd_nats_dedicated_node")):
            mark = self.mark(path := ("infra", "etcd_nats_dedicated_node"))
            self.add_service("etcd", path).put("placement", wrap({"node": "dedicated"}, mark), mark)
        if (size := infra.get("nats_max_payload_mb")) is not None:
            mark = self.mark(path := ("infra", "nats_max_payload_mb"))
            self.add_service("nats", path).put("options", wrap({"max_payload_mb": size}, mark), mark)

    def store(self, backend: Map) -> None:
        path = ("backend", "mooncake_kv_store")
        declared = backend.get(path[1]) is not None
        store = self.block(backend, path, ["container", "env", "master_extra_args", "store_config"])
        if not declared:
            return
        master = self.add_service("mooncake-master", path)
        for old, new in (("container", "container"), ("master_extra_args", "args")):
            if store.get(old) is not None:
                master.put(new, store[old], self.mark((*path, old)))
        if store.get("store_config") is not None:
            mark = self.mark((*path, "store_config"))
            master.put("options", wrap({"store_config": store["store_config"]}, mark), mark)
        variables = store.get("env")
        names = list(variables) if isinstance(variables, Map) else ["MOONCAKE_PROTOCOL"]
        env = self.block(store, (*path, "env"), names)
        shared = self.new.get("environment")
        for key, value, mark in env.entries():
            mark = mark._replace(spelt=dotted((*path, "env", key)))
            for role in list(self.new.get("roles", ())):
                self.reach(("roles", role, "env"), mark.line).put(key, value, mark)
            # In schema 1 the store's variables beat `environment`, which beats a role's.
            if isinstance(shared, Map) and key in shared:
                self.new.branch("environment").put(key, value, mark)
