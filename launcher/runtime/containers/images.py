"""Which image is unpacked where, and how a step enters it.

Before an image's first step on a node, one small step unpacks it there under a name, and reports which shell it has
and whether its root is writable. Steps wait for that one, so none of them races to create the container. They then
name it with `:no_exec`, by which they share its files and keep their own mounts, user and variables.
"""

from __future__ import annotations

import contextlib
import glob
import itertools
import json
import os
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from launcher.holes import Text
from launcher.plan import Plan
from launcher.runtime.bind import revealed
from launcher.runtime.containers.keepers import NO_SPACE, Storage, space_fix, space_problems
from launcher.runtime.diagnose import Cause
from launcher.runtime.provenance import images_by_digest
from launcher.runtime.slurm import run_slurm
from launcher.runtime.supervise.spawners import Spawner
from launcher.runtime.survey.problems import Problem
from launcher.step_io import STEP_BEGAN
from launcher.steps import UNPACK, Container, Mount, Shell, Step
from launcher.values import Value, replace

READ_ONLY = "container_read_only"
_NAME = "--container-name="
_REPORTED = re.compile(r"pdctl: opened on (\S+): (\w+), (\S+)")
_NO_SHELL = re.compile(r"(?:failed to execute|execve\(\)): /bin/sh: No such file")
_NOT_UNPACKED = re.compile(r"pyxis: failed to (?:import|create)")
_FULL = re.compile(r"No space left on device|Disk quota exceeded")
#: A subshell's start time and process id: all that the step starts comes later, and pyxis's helpers came earlier.
_BEGIN = Shell(
    "start time", f'export {STEP_BEGAN}="$(read -r stat </proc/self/stat; set -- $stat; echo "${{22}} $1")"', first=True
)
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


@dataclass
class _Image:
    source: Container
    #: The name that we give its containers.
    name: str
    has_bash: bool = True
    lent_shell: tuple[Mount, ...] = ()
    #: For each node that owns a storage folder: the step that unpacks the image there, and what that said of the root.
    steps: dict[str, str] = field(default_factory=dict)
    roots: dict[str, str] = field(default_factory=dict)


class Images:
    def __init__(
        self, spawner: Spawner, storage: Mapping[str, Storage], pyxis: Pyxis, prefix: str, output: Path
    ) -> None:
        self._spawner, self._storage, self._pyxis, self._prefix, self._output = spawner, storage, pyxis, prefix, output
        self._images: dict[object, _Image] = {}
        self._numbers = itertools.count()
        self._unpacking: dict[str, _Image] = {}
        self._retried: set[str] = set()
        self._planned: dict[Text, Step] = {}
        self._stamps: Mapping[str, str] = {}
        self._exact: dict[str, str] = {}

    def adopt(self, plan: Plan) -> None:
        """Take a Plan's steps that unpack, and its stamps. A changed image file or setup script gets new containers."""
        self._planned |= {step.container.image: step for step in plan.at("needed", UNPACK) if step.container}
        self._stamps = plan.stamps or self._stamps
        # A tag may move while the job is queued, or before an update, and the job runs what its record says.
        self._exact = {**images_by_digest(json.loads(plan.provenance or "{}")), **self._exact}

    def unpacking(self, process: Step) -> tuple[Step | None, set[str]]:
        """Return a new step to start for `process`, if it needs one, and the names of all that it must wait for."""
        image = self._image(process)
        # One node for each storage folder.
        nodes = {self._owner(node): node for node in process.nodes}
        new = [node for owner, node in nodes.items() if owner not in image.steps]
        step = self._step(image, process, new) if new else None
        return step, {image.steps[owner] for owner in nodes}

    def entering(self, process: Step) -> tuple[Step, str]:
        """Return a process as it is to be started in its container, and the shell that starts it."""
        assert process.container
        image = self._image(process)
        # A container whose unpacking failed may be half there, so the step is left to make one of its own.
        is_whole = process.stage == UNPACK or all(self._owner(node) in image.roots for node in process.nodes)
        name = (f"{_NAME}{image.name}:no_exec",) if is_whole and self._is_named_by_us(process) else ()
        source = self._exact.get(process.container.image, process.container.image)
        container = Container(source, (*process.container.mounts, *image.lent_shell))
        process = replace(process, container=container, srun=(*process.srun, *name), shell=(_BEGIN, *process.shell))
        if image.has_bash and process.stage != UNPACK:
            return process, "bash"
        argv = ("/bin/sh", *process.argv[1:]) if process.argv[0] == "bash" else process.argv
        return replace(process, argv=argv), "/bin/sh"

    def learn(self, step: Step, log: str) -> bool:
        """Take in the log of an unpacking step that has ended. Return whether the step must run again."""
        image = self._unpacking[step.name]
        for host, shell, root in _REPORTED.findall(log):
            image.has_bash = shell == "bash" and not image.lent_shell
            image.roots[self._storage[host].owner if host in self._storage else host] = root
        if step.name in self._retried or not _NO_SHELL.search(log) or _NOT_UNPACKED.search(log):
            return False
        self._retried.add(step.name)
        image.lent_shell = lend_shell(self._output / "shell")
        return True

    def forget(self, step: str) -> None:
        """If an unpacking step has not succeeded, let the next process that needs its image begin anew."""
        image = self._unpacking.get(step)
        lost = self._spawner.binding.lost
        if image and any(name == step and one not in (*image.roots, *lost) for one, name in image.steps.items()):
            self._images = {key: other for key, other in self._images.items() if other is not image}

    def failed_hosts(self, step: Step) -> list[str]:
        roots = self._unpacking[step.name].roots
        return [self._spawner.hosts[node] for node in step.nodes if self._owner(node) not in roots]

    def full_disk(self, step: Step, log: str) -> Cause | None:
        """Return the cause of a step that ran out of space. The usual advice, about the output folder, is wrong."""
        lines = tuple(line[:400] for line in log.splitlines() if _FULL.search(line))
        if not (lines and step.container and (hosts := self.failed_hosts(step))):
            return None
        message = f"the disk filled up on {', '.join(hosts)} while {step.container.image} was imported or unpacked"
        return Cause(NO_SPACE, message, space_fix(self._storage[hosts[0]]), step.name, hosts[0], lines[:3])

    def space_problems(self, processes: Iterable[Step]) -> Iterator[Problem]:
        """A registry's image has no size that can be known here, and a recipe's own container may exist already."""
        sizes: dict[str, dict[str, int]] = defaultdict(dict)
        for process in processes:
            path = revealed(process.container.image) if process.container else ""
            if is_file(path) and not self._pyxis.mounts_files and _is_vital(process) and not _own_name(process):
                with contextlib.suppress(OSError):
                    for node in process.nodes:
                        sizes[self._owner(node)][path + " again, for the benchmark" * process.installs] = os.stat(
                            path
                        ).st_size
        for owner, files in sizes.items():
            for problem in space_problems(self._storage[owner], files):
                roomy = any(not any(space_problems(other, files)) for other in self._storage.values())
                yield replace(problem, blamed=roomy)

    def read_only_problems(self, step: Step, fatal: bool) -> Iterator[Problem]:
        """Yield the nodes of a step that asked for a writable root and did not get one."""
        image = self._image(step)
        message = f"the container of {image.source.image} is read-only although srun was given --container-writable, so"
        message += " nothing can be installed in it and no cache can be written"
        fix = "ask the site to allow writable containers; or mount a writable folder on the container's home with"
        fix += f" default_mounts, and add `survey_tolerates: [{READ_ONLY}]` to the cluster file"
        for node in step.nodes if "--container-readonly" not in step.srun else ():
            if image.roots.get(self._owner(node)) == "read-only":
                yield Problem(
                    READ_ONLY, message, fix, fatal, self._spawner.hosts[node], "writable" in image.roots.values()
                )

    def sharing_problems(self) -> Iterator[Problem]:
        """Yield the nodes on which every step has to unpack its image again."""
        for host, storage in self._storage.items():
            if not self._pyxis.shares_files:
                reason, fix = "pyxis is older than 0.15", "ask the site for a newer pyxis"
            elif not storage.has_enroot:
                reason, fix = "`enroot list` cannot be run to clear up after the job", "put enroot on your PATH"
            else:
                continue
            yield Problem("container_not_shared", f"each step unpacks its image again, since {reason}", fix, node=host)

    def _image(self, process: Step) -> _Image:
        assert process.container
        path = revealed(process.container.image)
        key = (_own_name(process) or path, self._stamps.get(path), self._stamps.get("setup"), process.installs)
        if key not in self._images:
            self._images[key] = _Image(Container(process.container.image), f"{self._prefix}_{next(self._numbers)}")
        return self._images[key]

    def _owner(self, node: int) -> str:
        return self._storage[self._spawner.hosts[node]].owner

    def _is_named_by_us(self, process: Step) -> bool:
        assert process.container
        # A name would make pyxis unpack a file that the site wants mounted.
        is_mounted = self._pyxis.mounts_files and is_file(revealed(process.container.image))
        removable = all(storage.has_enroot for storage in self._storage.values())
        return self._pyxis.shares_files and removable and not is_mounted and not _own_name(process)

    def _step(self, image: _Image, process: Step, nodes: Sequence[int]) -> Step:
        """The Plan's step runs again, as `unpack-0.1` and so on, for nodes that need the image only later."""
        planned = self._planned[image.source.image]
        runs = sum(name.partition(".")[0] == planned.name for name in self._unpacking)
        name = f"{planned.name}.{runs}" if runs else planned.name
        self._unpacking[name] = image
        image.steps.update({self._owner(node): name for node in nodes})
        kept = [option for option in process.srun if str(option).startswith((_NAME, "--container-readonly"))]
        step = planned.on(nodes, name=name, log=f"{name}.out", srun=(*kept, *planned.srun), critical=_is_vital(process))
        step = replace(step, installs=process.installs)
        return replace(step, role="survey") if process.role == "survey" else step


def entry_of(process: Step, entering: Step, shell: str) -> dict[str, Any]:
    """Return what `Images.entering` added to a process, for the job's record."""
    assert process.container and entering.container
    lent = entering.container.mounts[len(process.container.mounts) :]
    mounts = [[mount.source, mount.target, mount.flags] for mount in lent]
    return {"shell": shell, "srun": entering.srun[len(process.srun) :], "mounts": mounts}


def _is_vital(process: Step) -> bool:
    return process.critical or bool(process.worker)


def _own_name(process: Step) -> str:
    """Return the option, less its flag, by which the recipe names the container itself."""
    return next((str(option).partition(":")[0] for option in process.srun if str(option).startswith(_NAME)), "")


class Pyxis(Value):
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
