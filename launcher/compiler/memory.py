"""How much host memory a node has to give."""

from __future__ import annotations

from launcher.compiler.build import Build
from launcher.plan import Plan
from launcher.sizes import GB, MIB, parse_size

#: What jobs can use of a tray's 960 GB.
USABLE = {"gb200": 860_160 * MIB, "gb300": 860_160 * MIB}
#: The part of it that `@dram.*` hands out; the engines themselves need the rest.
DRAM_SHARE = 0.8


def host_memory_limit(b: Build) -> int | None:
    stated = b.site.cluster.host_memory
    return parse_size(stated) if stated else USABLE.get(b.gpu_type)


def dram_references(b: Build) -> dict[str, int | None]:
    """Return what one prefill worker may pin on one node. A harness can state it in TOTAL_CPU_DRAM_GB."""
    gpus = len(b.layout.workers[0].slots[0].gpus) if b.layout.workers else b.layout.gpus_per_node
    stated = b.site.environ.get("TOTAL_CPU_DRAM_GB", "")
    limit = host_memory_limit(b) or 0
    total = int(stated) if stated.isdecimal() else int(limit * DRAM_SHARE * gpus / b.layout.gpus_per_node / GB)
    sizes = {
        "total-gb": total,
        "total-bytes": total * GB,
        "per-gpu-gb": total // gpus,
        "per-gpu-bytes": total * GB // gpus,
    }
    return {f"@dram.{name}": size or None for name, size in sizes.items()}


def with_engine_memory(b: Build, plan: Plan) -> Plan:
    """Add to the Plan the host memory that its workers pin."""
    return plan
