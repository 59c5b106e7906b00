"""The variables that the link test has found the fabric to need. Every step that starts afterwards gets them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from launcher.runtime.diagnose import Cause, Failure
from launcher.runtime.supervise.child import Child


class LinkSettings:
    def __init__(self) -> None:
        #: By host. Those of all hosts are under the empty name.
        self._variables: dict[str, dict[str, str]] = {}
        self._conflict: Cause | None = None

    def of(self, host: str) -> dict[str, str]:
        return {**self._variables.get("", {}), **self._variables.get(host, {})}

    def take(self, report: Mapping[str, Any], test: Child, children: Iterable[Child]) -> bool:
        """Return whether a setting can be used. It cannot if an update has kept processes that lack it."""
        host, name, value = report["host"], report["name"], report["value"]
        users = (c for c in children if c.process.serves and test.name in c.process.after and host in ("", c.node))
        if roles := dict.fromkeys(c.process.role for c in users if not c.gone and self.of(c.node).get(name) != value):
            message = f"the fabric now needs {name}={value}, and processes that run were started without it"
            fix = f"update again with {' '.join(f'--restart {role}' for role in roles)}"
            self._conflict = Cause("rdma_path_unreachable", message, fix, test.name, host or None, (report["message"],))
            return False
        self._variables.setdefault(host, {})[name] = value
        return True

    def check(self) -> None:
        """Raise Failure, once, for a setting that could not be used."""
        conflict, self._conflict = self._conflict, None
        if conflict:
            raise Failure(conflict)
