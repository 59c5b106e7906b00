"""Holds the sizes of a job's images against the free space where enroot unpacks them. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from launcher.runtime.containers.keepers import Storage
from launcher.runtime.survey.problems import Problem
from launcher.sizes import format_size

NO_SPACE = "container_no_space"
#: These store a file at its full size, so an unpacked image takes no less than its squashfs file.
_UNCOMPRESSED = ("ext2/ext3", "xfs", "tmpfs")
#: How much a compressed image usually grows.
_GROWTH = 2.5


def space_fix(storage: Storage) -> str:
    return (
        f"free space in {storage.path or 'ENROOT_DATA_PATH'} (`enroot list` on the node shows old containers, and"
        " `enroot remove -f NAME` deletes one), or ask for ENROOT_DATA_PATH in enroot.conf to be on a larger disk"
    )


def space_problems(storage: Storage, file_sizes: Mapping[str, int]) -> Iterator[Problem]:
    """Only what cannot fit is fatal. How far an image grows is a guess, and gives a warning."""
    least = sum(file_sizes.values())
    if storage.free_bytes is None or storage.free_bytes >= least * _GROWTH:
        return
    is_sure = storage.free_bytes < least and storage.file_system in _UNCOMPRESSED
    need = f"at least {format_size(least)}" if is_sure else f"up to about {format_size(least * _GROWTH)}"
    message = (
        f"unpacking {' and '.join(file_sizes)} takes {need}, and {storage.path} has"
        f" {format_size(storage.free_bytes)} free"
    )
    yield Problem(NO_SPACE, message, space_fix(storage), is_sure, storage.node)
