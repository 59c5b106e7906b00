"""Finds the templates and examples that ship with pdctl, in a wheel or in a checkout."""

from pathlib import Path


def shipped(folder: str) -> Path:
    """Return the `recipes` or `slurm` folder."""
    package = Path(__file__).parent
    in_wheel = package / "_shipped" / folder
    return in_wheel if in_wheel.is_dir() else package.parent / folder
