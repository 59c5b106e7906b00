"""What is wrong with a node. All nodes' problems are said in one table, and the first is the job's cause."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from launcher.runtime.diagnose import Cause
from launcher.runtime.survey.sysfs import natural
from launcher.values import Value, replace

#: The kinds that a cluster file can turn into warnings.
TOLERABLE = (
    *("rdma_device_missing", "rdma_port_down", "wrong_gid", "rdma_path_unreachable", "memlock_limit"),
    *("interface_missing", "gpu_missing", "gpu_busy", "nvlink_domain", "imex_not_working"),
    *("host_memory_exhausted", "port_in_use", "path_missing", "program_missing"),
    *("container_no_space", "container_read_only"),
)
_NAMES_SHOWN = 8


class Problem(Value):
    """The message names no node, so that nodes with the same problem share a row."""

    kind: str
    message: str
    fix: str
    fatal: bool = False
    node: str = ""
    #: Whether another node would do better.
    blamed: bool = False


def grouped(problems: Iterable[Problem]) -> list[tuple[Problem, str]]:
    """Return each distinct problem with the names of its nodes, fatal ones first."""
    rows: dict[tuple[bool, str], tuple[Problem, dict[str, None]]] = {}
    for problem in sorted(problems, key=lambda problem: not problem.fatal):
        rows.setdefault((problem.fatal, problem.message), (problem, {}))[1][problem.node] = None
    return [(problem, few(sorted(nodes, key=natural))) for problem, nodes in rows.values()]


def few(names: Sequence[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ",".join(names[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def table(problems: Iterable[Problem]) -> list[str]:
    rows = grouped(problems)
    width = max((len(nodes) for _, nodes in rows), default=0)
    lines = []
    for problem, nodes in rows:
        lines += [f"{nodes:{width}}  {problem.kind}: {problem.message}", f"{'':{width}}    fix: {problem.fix}"]
    return lines


def blamed_nodes(problems: Iterable[Problem]) -> list[str]:
    return sorted({problem.node for problem in problems if problem.fatal and problem.blamed}, key=natural)


def cause_of(problems: Sequence[Problem]) -> Cause:
    """Return the cause of a job with fatal problems: the first of them, with all as evidence."""
    fatal = [problem for problem in problems if problem.fatal]
    (first, nodes), *others = grouped(fatal)
    more = f" (and {len(others)} more in the table)" if others else ""
    every = tuple(sorted({problem.node for problem in fatal}, key=natural))
    cause = Cause(first.kind, f"{nodes}: {first.message}{more}", first.fix, "survey", first.node, tuple(table(fatal)))
    return replace(cause, nodes=every).blaming(blamed_nodes(fatal))
