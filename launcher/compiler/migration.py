"""Rewrites a schema-1 file in schema 2, and proves it: every topology must compile to the Plan that it had."""

import contextlib
from dataclasses import fields
from functools import partial

from launcher.compiler.assemble import compile_plan
from launcher.compiler.build import Build, Mode
from launcher.diagnostics import Refusal, refusal, refuse_errors
from launcher.plan import Plan
from launcher.recipe.cluster import Site
from launcher.recipe.document import Map, Mark, Seq, wrap
from launcher.recipe.load import load_yaml
from launcher.recipe.migrate import migrated
from launcher.recipe.source import Source
from launcher.recipe.writer import write
from launcher.recipe.yamlfile import YamlFile, parse

#: Each topology of a file by its label; None if it has no Plan, as a sweep point may not.
Plans = dict[str | None, tuple[Plan, Build] | None]


def migrate(file: YamlFile, site: Site) -> tuple[str, int]:
    """Return the new text, and how many topologies it was proven on: none if it is schema 2 already. Raises Refusal."""
    root = file.root if isinstance(file.root, Map) else Map()
    base = root.get("base")
    if str(root.get("schema") or (base.get("schema") if isinstance(base, Map) else None)) == "2":
        return file.text, 0
    before = _plans(file, site)
    text = write(migrated(Source(file.name, file.text, root), partial(_amend, before)), file, every_comment=True)
    by_hand = f"run pdctl resolve-override -f {file.name}, and migrate each file that it writes"
    try:
        after = _plans(parse(text, file.name), site)
    except Refusal as error:
        message = f"this file cannot be written in schema 2: {error.diagnostics[0].message}"
        raise refusal("migrate", message, by_hand, file.name, 1) from None
    for label, old in before.items():
        new = after.get(label)
        if old and not (new and new[0] == old[0]):
            parts = [f.name for f in fields(Plan) if not new or getattr(old[0], f.name) != getattr(new[0], f.name)]
            message = f"in schema 2, {label or 'the recipe'} would have a different plan (its {parts[0]} would change)"
            raise refusal("migrate", message, by_hand, file.name, 1)
    return text, sum(map(bool, before.values()))


def _plans(file: YamlFile, site: Site) -> Plans:
    plans: Plans = {}
    topologies = list(load_yaml(file))
    refuse_errors(d for loaded in topologies for d in loaded.diagnostics)
    # A base need not be complete; one that is can be selected, and must stay as it was too.
    topologies += load_yaml(file, "base") if "base" in file.root else ()
    for loaded in topologies:
        plans[loaded.source.variant] = None
        if loaded.recipe:
            with contextlib.suppress(Refusal):
                plans[loaded.source.variant] = compile_plan(loaded.recipe, loaded.source, site, Mode())
    return plans


def _amend(plans: Plans, label: str | None, document: Map) -> None:
    """Add the settings that schema 1 implied and schema 2 must state."""
    points = [one for key, one in plans.items() if one and (label is None or (key or "").partition(":")[0] == label)]
    if not points:
        return
    build = points[0][1]
    services = document.get("services", Seq()).copy()
    if any(s.type == "nats" for s in build.recipe.services) and not any(s.get("type") == "nats" for s in services):
        services.add(wrap({"name": "nats", "type": "nats"}))
    if any(s.get("type") == "etcd" and "placement" in s for s in services):
        # srtctl requires etcd and NATS to have the same placement.
        for index in (n for n, s in enumerate(services) if s.get("type") == "nats" and "placement" not in s):
            services[index] = services[index].copy()
            services[index].put("placement", wrap({"node": "dedicated"}))
    if services:
        document.put("services", services, document.marks.get("services", Mark()))
    if build.recipe.frontend.type == "sglang-router" and build.recipe.benchmark.type == "custom":
        env = document.branch("benchmark").branch("env")
        env.put("SRTCTL_FRONTEND_TYPE", env.get("SRTCTL_FRONTEND_TYPE", "sglang"))
    colocated = any(role.nodes == "colocate" for role in build.recipe.roles.values())
    size = build.layout.gpus_per_node
    for name, role in build.recipe.roles.items():
        counts = {worker.gpu_count for _, point in points for worker in point.layout.of(name)}
        asked = role.gpus or (role.nodes * size // (role.workers or 1) if isinstance(role.nodes, int) else 0)
        # Schema 1 rounds a TensorRT-LLM worker up to whole nodes, and srtctl 2 wants colocated roles' sizes stated.
        rounded = name in build.roles and build.roles[name].engine.is_mpi and asked > size and asked % size
        if len(counts) == 1 and (rounded or (colocated and not role.gpus)):
            written = document.branch("roles").branch(name)
            written.put("gpus", counts.pop(), written.marks.get("gpus", Mark()))
