"""A Value becomes a dataclass only once it is much used, so a field that a dataclass refuses would fail late."""

import dataclasses
import importlib
import pkgutil

import launcher
from launcher.values import Value


def test_every_value_can_become_a_dataclass():
    for module in pkgutil.walk_packages(launcher.__path__, "launcher."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    assert len([dataclasses.fields(kind) for kind in Value.__subclasses__()]) > 50
