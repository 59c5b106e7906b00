"""Programs that prepare a node or a container: they fetch, copy and install."""

import os
from collections.abc import Collection, Iterable

#: The version of a record's file.
FORMAT = 1


def covers(mounts: Iterable[str], folders: Collection[str]) -> bool:
    """Whether a mount is on, above or inside one of the folders."""
    pairs = ((f"{os.path.normpath(mount)}/", f"{folder}/") for mount in mounts for folder in folders)
    return any(mount.startswith(folder) or folder.startswith(mount) for mount, folder in pairs)
