"""Takes what pdctl's own steps write into their logs: events for the record, causes, suspicions and settings."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from launcher.runtime.diagnose import Cause
from launcher.runtime.events import EventLog
from launcher.runtime.supervise.blame import Suspects
from launcher.runtime.supervise.child import Child
from launcher.runtime.supervise.link_settings import LinkSettings


class Reports:
    def __init__(self, record: EventLog, children: Mapping[str, Child], suspects: Suspects) -> None:
        self._record, self._children, self._suspects = record, children, suspects
        self.link_settings = LinkSettings()

    def read(self, child: Child) -> None:
        for report in child.reports(has_ended=child.handle.poll() is not None):
            with contextlib.suppress(KeyError, TypeError, ValueError):
                self._take(child, report)

    def _take(self, child: Child, report: dict[str, Any]) -> None:
        event, culprit = report["event"], self._children.get(report.get("culprit", ""), child)
        if event == "cause":
            words = (report["kind"], report["message"], report.get("fix", ""), culprit.name)
            evidence, nodes, blamed = (tuple(report.get(key, ())) for key in ("evidence", "nodes", "blamed"))
            child.reported = Cause(*words, report.get("node") or culprit.node, evidence, nodes, blamed)
        elif event == "setting":
            if self.link_settings.take(report, child, self._children.values()):
                self._record.add("warning", message=report["message"], kind="fabric_setting", process=child.name)
        elif event == "suspect" and culprit is not child and not culprit.gone:
            # What a check has found outlasts it.
            self._suspects.add(culprit, report, "" if child.process.is_task else child.name)
        elif event == "cleared":
            self._suspects.clear(culprit.name, report["kind"])
        elif event in ("progress", "result", "warning", "link_down", "link_up"):
            self._record.add(**{**report, "process": child.name})
        elif event == "answer":
            child.answers.append(report)
