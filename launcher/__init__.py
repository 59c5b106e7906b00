"""pdctl: a recipe is compiled into a complete Plan before anything runs, and the job runs that Plan.

The Python API (see `launcher.api`) is imported when it is first used, so that the command starts quickly.
"""

from typing import TYPE_CHECKING, Any

from launcher.version import __version__ as __version__

if TYPE_CHECKING:
    from launcher.api import (
        Job,
        attach,
        check,
        gate,
        launch,
        load,
        plan_recipe,
        plan_retries,
        report,
        size,
        tune_recipe,
    )
    from launcher.diagnostics import Refusal

__all__ = [
    "Job",
    "Refusal",
    "attach",
    "check",
    "gate",
    "launch",
    "load",
    "plan_recipe",
    "plan_retries",
    "report",
    "size",
    "tune_recipe",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'launcher' has no attribute {name!r}")
    from launcher import api

    return getattr(api, name)
