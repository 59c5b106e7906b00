"""What the site's pyxis can do, and the shell that it needs in every image."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from launcher.runtime.slurm import run_slurm
from launcher.steps import Mount

_INCLUDE_DEPTH = 5
_INSIDE = "/pdctl/shell"
# The image's own libraries are absent or do not fit, so bash has to be run as `ld.so --library-path FOLDER bash`. A
# `#!` line passes one argument, followed by the script's path. So /bin/sh names a second script, whose own path does
# for FOLDER: to ld.so it is a list whose last entry is the folder of bash.
_LOADER = "load:$ORIGIN"
_SCRIPTS = {
    _LOADER: f"#!{_INSIDE}/ld.so --library-path\n",
    "sh": f'#!{_INSIDE}/{_LOADER} {_INSIDE}/bash\nexec {_INSIDE}/ld.so --library-path {_INSIDE} {_INSIDE}/bash "$@"\n',
}


@dataclass(frozen=True)
class Pyxis:
    #: Whether a step can use a running container's files and still have its own mounts (`:no_exec`).
    shares_files: bool = True
    #: Whether it mounts an image file instead of unpacking it. It does that only for a container with no name.
    mounts_files: bool = False


def is_file(image: str) -> bool:
    """Whether pyxis reads an image's name as a path."""
    return image.startswith(("/", "."))


def find_pyxis() -> Pyxis:
    usage = run_slurm("srun", "--help", seconds=20).stdout
    # The help says nothing of `:no_exec`, which came in 0.14. The nearest option is --container-env, of 0.15.
    is_old = "--container-image" in usage and "--container-env" not in usage
    settings = [word for line in plugin_lines(_plugstack()) if "pyxis" in line[1] for word in line[2:]]
    return Pyxis(not is_old, any(re.fullmatch("use_squashfuse=(1|true|yes|y)", word) for word in settings))


def _plugstack() -> Path:
    config = dict(re.findall(r"^(\w+) += (/.*)", run_slurm("scontrol", "show", "config", seconds=20).stdout, re.M))
    # Without files of its own, a node keeps a copy of the controller's, and names that in SLURM_CONF.
    main = os.environ.get("SLURM_CONF") or config.get("SLURM_CONF", "/etc/slurm/slurm.conf")
    return Path(config.get("PlugStackConfig") or Path(main).with_name("plugstack.conf"))


def plugin_lines(path: Path, depth: int = 0) -> Iterator[list[str]]:
    """Yield the words of each plugin's line in a plugstack.conf, and in the files that it includes."""
    with contextlib.suppress(OSError):
        for line in path.read_text(encoding="utf-8", errors="replace").splitlines():
            words = line.partition("#")[0].split()
            if len(words) > 1 and words[0] != "include":
                yield words
            elif len(words) > 1 and depth < _INCLUDE_DEPTH:
                for included in sorted(glob.glob(str(path.parent / words[1]))):
                    yield from plugin_lines(Path(included), depth + 1)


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
