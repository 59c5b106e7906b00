"""argparse, made to drop nothing in silence: neither an option's earlier value, nor help that it cannot print."""

from __future__ import annotations

import argparse
import sys
from typing import Any

from launcher.cli.output import show


class Parser(argparse.ArgumentParser):
    """The parsers of the commands are of this class too."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name in (None, "store"):
            self.register("action", name, _Single)

    def _print_message(self, message: str, file: Any = None) -> None:
        if file is sys.stdout:
            show(message, file, end="")
        else:
            super()._print_message(message, file)


class _Single(argparse.Action):
    """An option that takes one value. It may be repeated only with the same."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        given = vars(namespace).setdefault("_given", {})
        if option and given.setdefault(self.dest, values) != values:
            raise argparse.ArgumentError(
                self, "it is given twice with different values, and takes one; remove the other"
            )
        setattr(namespace, self.dest, values)


class Joined(argparse.Action):
    """An option that takes a list with commas. Repeating it adds to the list."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        setattr(namespace, self.dest, ",".join(filter(None, (getattr(namespace, self.dest), values))))
