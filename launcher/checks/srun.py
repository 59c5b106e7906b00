"""`srun_options`, which follow pdctl's own on srun's command line, and so replace them or clash with them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from launcher.checks.flags.rules import Finding
from launcher.compiler.build import Build
from launcher.compiler.setup.preambles import installs_dynamo
from launcher.diagnostics import Diagnostic, nearest
from launcher.recipe.document import Path
from launcher.recipe.flags import flag_name

#: Options with which no step starts: why, and what to write in their place.
_REFUSED = {
    "exclusive": ("srun refuses it beside --overlap, which every step has", "move it to sbatch_directives"),
    **dict.fromkeys(
        ("array", "requeue", "no-requeue", "parsable", "wrap", "export-file"),
        ("only sbatch has it", "move it to sbatch_directives, or remove it"),
    ),
}
_REFUSED_BY_PYXIS = {
    "container-image": ("pyxis refuses a second image", "name the image in model.container"),
    "container-mount-home": (
        "pyxis refuses it beside --no-container-mount-home, which every step has",
        "mount the folder with extra_mount",
    ),
    "container-entrypoint": (
        "pyxis refuses it beside --no-container-entrypoint, which every step has",
        "do what the entrypoint does in setup_script",
    ),
}
#: Options that undo what pdctl has arranged for a step.
_UNDOING = {
    **dict.fromkeys(("nodes", "nodelist", "ntasks", "ntasks-per-node"), "pdctl places each process on its own nodes"),
    **dict.fromkeys(("output", "error"), "pdctl reads each process's log to see it start and fail"),
    "job-name": "pdctl finds a step by its name to stop it",
}
#: srun or pyxis refuses the options of one row together.
_EXCLUSIVE = (
    ("mem", "mem-per-cpu", "mem-per-gpu"),
    ("container-remap-root", "no-container-remap-root"),
    ("container-writable", "container-readonly"),
)
#: The usual options of srun and pyxis. Releases and plugins add others, so only a near miss is reported.
_USUAL = """account acctg-freq chdir comment constraint container container-entrypoint-log container-env
    container-mounts container-name container-save container-unshare container-workdir cpu-bind cpu-freq cpus-per-gpu
    cpus-per-task distribution exact exclude export gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task
    gres gres-flags hint kill-on-bad-exit label mem-bind mpi network no-container-entrypoint no-container-mount-home
    no-kill ntasks-per-core ntasks-per-gpu ntasks-per-socket overcommit overlap oversubscribe partition propagate
    segment task-epilog task-prolog threads-per-core time unbuffered wait whole"""
_KNOWN = (*_USUAL.split(), *_REFUSED, *_REFUSED_BY_PYXIS, *_UNDOING, *(name for row in _EXCLUSIVE for name in row))


def options(build: Build) -> Iterator[Diagnostic]:
    if build.mode.local:
        return
    shared = _passed(build.recipe.srun_options, ("srun_options",))
    for role in build.roles.values():
        own = shared | _passed(role.spec.srun_options, ("roles", role.name, "srun_options"))
        passed = {name: option for name, option in own.items() if option[0].lower() != "false"}
        values = {name: value for name, (value, _) in passed.items()}
        has_image = build.container(role.spec.container) is not None
        for name, (value, path) in passed.items():
            finding = _judge(name, values, has_image, role.engine.is_mpi)
            if name == "export":
                finding = _export(value, has_image and installs_dynamo(build) and "container-remap-root" not in values)
            if finding:
                message = finding.message.replace("{key}", build.source.spell(path), 1)
                yield build.source.say(finding.severity, finding.code, path, message, finding.fix)


def _passed(block: Mapping[str, str], where: Path) -> dict[str, tuple[str, Path]]:
    return {flag_name(key): (value, (*where, key)) for key, value in block.items()}


def _judge(name: str, values: Mapping[str, str], has_image: bool, is_mpi: bool) -> Finding | None:
    if "container-" in name and not has_image:
        return None  # Such options are left out.
    if refusal := _REFUSED.get(name) or _REFUSED_BY_PYXIS.get(name):
        return Finding("error", "srun-option", f"no step can start with {{key}}: {refusal[0]}", refusal[1])
    if name in _UNDOING:
        return Finding("warning", "srun-option", f"{{key}} replaces pdctl's own, but {_UNDOING[name]}", "remove it")
    for row in _EXCLUSIVE:
        if name in row and (other := next((other for other in row[: row.index(name)] if other in values), None)):
            return Finding("error", "srun-option", f"srun refuses {{key}} together with {other}", "keep one of the two")
    if name == "mpi" and is_mpi and values[name] == "none":
        message = "with {key}: none, the ranks of a worker cannot find each other, and each starts alone"
        return Finding("warning", "srun-option", message, "remove it, and pdctl uses pmix")
    # srun takes any unambiguous prefix.
    if not any(known.startswith(name) for known in _KNOWN) and (close := nearest(name, _KNOWN, 0.88)):
        return Finding("warning", "srun-option", "{key} is not a usual option of srun", f"did you mean {close}?")
    return None


def _export(value: str, needs_root: bool) -> Finding | None:
    """Of several `--export`, srun takes the last."""
    words = value.split(",")
    if "ALL" not in (word.upper() for word in words):
        message = "{key} has no ALL, so a step gets none of the job's variables: no PATH or HOME, which enroot needs"
        return Finding("warning", "srun-option", message, "remove export, and set variables in environment")
    if needs_root and not any(word.startswith("ENROOT_REMAP_ROOT") for word in words):
        message = "{key} replaces the export by which pdctl gets root in the container, to install Dynamo"
        return Finding("warning", "srun-option", message, "remove export, or add container-remap-root: true")
    return None
