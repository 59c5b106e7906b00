"""A pytest plugin that records the diagnostic codes and the kinds of failure that pdctl emits in each test.

They are taken from what its commands and programs print, from its jobs' events, and from the objects that it makes in
this process. They travel with the tests' reports, and so from xdist's workers too. A test says what must be among them
with the fixture `must_be_emitted`, and that is judged when a whole run with PDCTL_TEST_ALL=1 has passed.
"""

import os
import re
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import launcher
from launcher.diagnostics import Diagnostic
from launcher.programs.setup.import_images import ImportFailed
from launcher.runtime.diagnose import Cause
from launcher.runtime.diagnose.finding import Finding
from launcher.runtime.survey.problems import Problem
from tests.support.command import printed

_FORMS = {
    "code": re.compile(r'\b(?:error|warning|note)\[([a-z-]+)\]: |"code": ?"([a-z-]+)"'),
    "kind": re.compile(r'\bcause\[([a-z_]+)\]: |"kind": ?"([a-z_]+)"'),
}
_MADE = {
    Diagnostic: lambda made: f"code {made.code}",
    Cause: lambda made: f"kind {made.kind}",
    ImportFailed: lambda made: f"kind {made.kind}",
    Problem: lambda made: f"kind {made.kind}",
    Finding: lambda made: f"kind {made.signature.kind}",
}
_SOURCE = str(Path(launcher.__file__).parent)
_made, _wanted = set(), []


def names_in(text):
    return {f"{what} {''.join(found)}" for what, form in _FORMS.items() for found in form.findall(text)}


def _record(cls, name_of):
    def init(self, *args, plain=cls.__init__, **fields):
        plain(self, *args, **fields)
        if sys._getframe(1).f_code.co_filename.startswith(_SOURCE):
            _made.add(name_of(self))

    cls.__init__ = init


@pytest.fixture
def must_be_emitted():
    """Demand a name such as `code yaml` or `kind frozen` of the whole run, or of the one test `by`."""
    return lambda name, by="": _wanted.append((name, by))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    if call.when == "teardown":
        report.emitted, report.wanted = sorted(_made.union(*map(names_in, printed))), list(_wanted)
        for own in (_made, _wanted, printed):
            own.clear()
    return report


class Ledger:
    def __init__(self):
        self.tests_of, self.wanted, self.missing = defaultdict(set), [], []

    def pytest_runtest_logreport(self, report):
        for name in getattr(report, "emitted", ()):
            self.tests_of[name] |= {"", report.nodeid.partition("[")[0]}
        self.wanted += getattr(report, "wanted", ())

    def pytest_sessionfinish(self, session):
        self.missing = [(name, by) for name, by in self.wanted if by not in self.tests_of[name]]
        if self.missing and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        for name, by in self.missing:
            terminalreporter.write_line(f"FAILED: pdctl did not emit the {name} in {by or 'any test'}", red=True)


def pytest_configure(config):
    for cls, name_of in _MADE.items():
        _record(cls, name_of)
    choices = ("file_or_dir", "keyword", "markexpr", "deselect", "ignore", "ignore_glob", "lf")
    is_whole = os.environ.get("PDCTL_TEST_ALL") and not any(config.getoption(name, None) for name in choices)
    if is_whole and not hasattr(config, "workerinput"):
        config.pluginmanager.register(Ledger())
