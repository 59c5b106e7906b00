"""Where a job's processes find its logs and pdctl's own programs, on the host or in a container."""

from __future__ import annotations

from launcher.plan import OUTPUT_DIR, PYTHON, Container, Text, cat

BUNDLE = "runtime.pyz"
BUNDLE_IN_CONTAINER = f"/pdctl/{BUNDLE}"


def logs_dir(container: Container | None) -> Text:
    """Return the job's `logs/` as a process in `container` names it."""
    return "/logs" if container else cat(OUTPUT_DIR, "/logs")


def program(name: str, container: Container | None = None, python: Text = PYTHON) -> tuple[Text, ...]:
    """Return the start of the command that runs one of `launcher.programs`."""
    return ("python3", BUNDLE_IN_CONTAINER, name) if container else (python, cat(OUTPUT_DIR, f"/{BUNDLE}"), name)
