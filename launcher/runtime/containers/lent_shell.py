"""Lends this node's bash to an image that has no shell, since pyxis starts every container through /bin/sh."""

from __future__ import annotations

import re
import shutil
import subprocess
from pathlib import Path

from launcher.plan import Mount

_INSIDE = "/pdctl/shell"
# The image's own libraries are absent or do not fit, so bash has to be run as `ld.so --library-path FOLDER bash`. A
# `#!` line passes one argument, followed by the script's path. So /bin/sh names a second script, whose own path does
# for FOLDER: to ld.so it is a list whose last entry is the folder of bash.
_LOADER = "load:$ORIGIN"
_SCRIPTS = {
    _LOADER: f"#!{_INSIDE}/ld.so --library-path\n",
    "sh": f'#!{_INSIDE}/{_LOADER} {_INSIDE}/bash\nexec {_INSIDE}/ld.so --library-path {_INSIDE} {_INSIDE}/bash "$@"\n',
}


def lend_shell(folder: Path) -> tuple[Mount, ...]:
    """Copy bash and its libraries into `folder`, and return the mounts that make it a container's /bin/sh."""
    if not (folder / "sh").exists():
        folder.mkdir(exist_ok=True)
        bash = shutil.which("bash") or "/bin/bash"
        shutil.copy(bash, folder / "bash")
        needed = subprocess.run(["ldd", bash], capture_output=True, text=True).stdout
        for library in map(Path, re.findall(r"(/\S+) \(0x", needed)):
            shutil.copy(library, folder / ("ld.so" if library.name.startswith("ld-") else library.name))
        for name, text in _SCRIPTS.items():
            (folder / name).write_text(text, encoding="utf-8")
            (folder / name).chmod(0o755)
    return Mount(str(folder), _INSIDE, "ro"), Mount(str(folder / "sh"), "/bin/sh", "ro")
