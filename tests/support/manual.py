"""Follows a walk-through of the manual: runs the commands on its page, and compares what they print with the page."""

import re
from typing import NamedTuple

from tests.support.recipes import REPO

_STEP = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


class Step(NamedTuple):
    script: str
    shown: str


def follow(page, user, replacements=None):
    """Run each `sh` block in the user's empty folder, and return what each printed.

    A block must succeed, unless it ends in `# exits with 1`. A `text` block right after it is its output.
    `replacements` puts the test's own values in the place of the page's examples.
    """
    assert not list(user.cwd.iterdir())
    text = (REPO / "docs" / page).read_text()
    for example, value in (replacements or {}).items():
        assert example in text
        text = text.replace(example, value)
    steps = [Step(*found) for found in _STEP.findall(text)]
    assert sum(bool(step.shown) for step in steps) == text.count("```text"), "some output follows no command"
    jobs, printed = re.findall(r"Job (\d+) submitted", text), []
    for step in steps:
        done = user.shell("bash", "-ec", f"exec 2>&1\n{step.script}", timeout=600)
        assert done.status == step.script.endswith("# exits with 1\n"), step.script + done.out
        if step.shown:
            assert _matches(step.shown, done.out, jobs), f"the page shows\n{step.shown}and not\n{done.out}"
        printed.append(done.out)
    return printed


def _matches(shown, printed, jobs):
    """Whether this is the whole output. `...` is any text, spaces may differ, and so may the ids of Slurm's `jobs`."""
    pattern = re.escape(" ".join(shown.split()))
    pattern = re.sub(r"(?:\\ )?\\\.\\\.\\\.(?:\\ )?", ".*", pattern)
    for job in jobs:
        pattern = re.sub(rf"\b{job}\b", r"\\d+", pattern)
    return bool(re.fullmatch(pattern, " ".join(printed.split())))
