"""Records what a release offers and prints. The tests run the same functions on the present code, and compare.

PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/release/record.py RELEASE

"""

import argparse
import csv
import dataclasses
import inspect
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

import launcher
from launcher import cli

HERE = Path(__file__).parent
JOBS = ("1", "2", "local-1")

#: By release. Each is run with --json, in a folder that has a copy of what that release stored.
COMMANDS = {
    "532a3ad": (
        "status",
        "status running/1",
        *(f"{command} {job}" for command in ("explain", "logs -n 3") for job in JOBS),
        "logs 1 store benchmark",
        "logs 2 --role decode",
        "endpoints 1",
        "endpoints running/1",
        "endpoints running/1 --env",
        "report outputs --max-ttft 1s --csv report.csv --html report.html",
        "report outputs/1 outputs/2 --compare",
    ),
    "b1d6b65": (
        "status 2 local-1 local-2 local-3",
        "explain 2",
        "logs -n 3 2 decode-0 benchmark",
        "report outputs --max-ttft 1s --csv report.csv --html report.html",
        "report outputs/2/benchmarks/2 outputs/2/benchmarks/3 --compare",
        "report outputs/2 --baseline outputs/2/benchmarks/2 --fail-if-worse 3%",
        "report outputs/2/benchmarks/3 --baseline outputs/2/benchmarks/2",
        "check outputs/2/recipe.lock.yaml outputs/2/revisions/2/recipe.lock.yaml outputs/tune-1/best.yaml",
        "tune --resume outputs/tune-1",
    ),
}


def copy_stored(release, folder):
    """`running/1` is job 1 of 532a3ad before it ended."""
    shutil.copytree(HERE / release, folder, dirs_exist_ok=True)
    for path in (*folder.glob("outputs/tune-1/journal.json"), *folder.glob("fetched/v1/records/*")):
        path.write_text(path.read_text().replace("/scratch/jobs", str(folder.resolve())))
    if release == "532a3ad":
        events = shutil.copytree(folder / "outputs/1", folder / "running/1") / "events.jsonl"
        text = events.read_text()
        events.write_text(text[: text.index("\n", text.index('"benchmarking"')) + 1])
        # `status` lists jobs by the age of this file.
        for age, job in enumerate(JOBS):
            os.utime(folder / f"outputs/{job}/{job}.json", (age, age))


def printed(folder, command):
    """Return a command's exit status and JSON. It runs with no Slurm, as on a laptop."""
    env = {"PATH": "", "PYTHONPATH": str(Path(launcher.__file__).parents[1]), "XDG_STATE_HOME": str(folder / "state")}
    env |= {name: os.environ[name] for name in ("HOME", "PYTHONDONTWRITEBYTECODE") if name in os.environ}
    words = [sys.executable, "-m", "launcher", *command.split(), "--json"]
    done = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True, timeout=240)
    assert "Traceback" not in done.stderr, done.stderr

    def relative(text):
        return text.replace(f"{folder.resolve()}/", "")

    found = {"status": done.returncode, "objects": list(map(json.loads, relative(done.stdout).splitlines()))}
    if "--csv" in command:
        found["csv"] = list(csv.DictReader(io.StringIO(relative((folder / "report.csv").read_text()))))
        cells = re.findall(r"<td[^>]*>(?:<a [^>]*>)?([-0-9,.]+(?: s)?)</", (folder / "report.html").read_text())
        found["figures_in_the_page"] = dict.fromkeys(cells, True)
    return found


def public(value):
    """Return the public attributes, apart from those that Python gives every exception."""
    return {name: True for name in dir(value) if not name.startswith("_") and not hasattr(Exception, name)}


def signature(function):
    """A keyword-only parameter has no position."""
    return {
        p.name: [p.kind.name, None if p.kind is p.KEYWORD_ONLY else position, shown(p.default)]
        for position, p in enumerate(inspect.signature(function).parameters.values())
    }


def shown(default):
    """Return a default as text. The fields of a nested block are recorded with its own class."""
    if default in (inspect.Parameter.empty, dataclasses.MISSING, msgspec.NODEFAULT):
        return "required"
    if isinstance(default, msgspec.Struct):
        changed = [f.name for f in msgspec.structs.fields(default) if getattr(default, f.name) != default_of(f)]
        return f"block({', '.join(f'{name}={shown(getattr(default, name))}' for name in changed)})"
    return f"{type(default).__name__}()" if dataclasses.is_dataclass(default) else repr(default)


def default_of(field):
    has_factory = field.default_factory not in (dataclasses.MISSING, msgspec.NODEFAULT)
    return field.default_factory() if has_factory else field.default


def recipe_fields(kind, path="recipe"):
    """Yield the default of each field of a Recipe, at any depth."""
    if isinstance(kind, msgspec.inspect.StructType):
        for field in kind.fields:
            yield f"{path}.{field.name}", shown(default_of(field))
            yield from recipe_fields(field.type, f"{path}.{field.name}")
    for inner in (*getattr(kind, "types", ()), *(getattr(kind, n, None) for n in ("type", "item_type", "value_type"))):
        yield from recipe_fields(inner, path) if inner else ()


def api(folder):
    recipe = folder / "recipe.yaml"
    recipe.write_text(
        "{schema: 2, name: a, model: {path: 'hf:example/unused', container: none}, frontend: {type: none},"
        " benchmark: {type: custom, command: 'true', num_shots: 1}}"
    )
    (topology,) = launcher.plan_recipe(recipe, output=folder, local=True)
    (job,) = launcher.launch([topology])
    returned = [topology, topology.loaded, topology.site, launcher.check(recipe)[0], job.result(), launcher.Refusal()]
    methods = {name: value for name, value in vars(launcher.Job).items() if not name.startswith("_")}
    return {
        "names": dict.fromkeys([*launcher.__all__, "__version__"], True),
        "functions": {n: signature(f) for n in launcher.__all__ if inspect.isfunction(f := getattr(launcher, n))},
        "methods of Job": {name: signature(value) for name, value in methods.items() if inspect.isfunction(value)},
        "attributes": {type(value).__name__: public(value) for value in (*returned, job)},
        "fields of Recipe": dict(recipe_fields(msgspec.inspect.type_info(type(launcher.load(recipe)[0])))),
    }


def flags(parser):
    """Return what each flag and positional argument takes, and its default."""
    found = {}
    for position, action in enumerate(parser._get_positional_actions()):
        found[f"argument {position}"] = described(action)
    for action in parser._get_optional_actions():
        found |= {name: described(action) for name in action.option_strings if action.dest != "help"}
    return found


def described(action):
    if isinstance(action, argparse._SubParsersAction):
        return {name: flags(parser) for name, parser in action.choices.items()}
    found = {"takes": f"nargs={action.nargs} default={action.default!r} required={action.required}"}
    return found | ({"choices": dict.fromkeys(map(str, action.choices), True)} if action.choices else {})


def commands():
    return flags(cli.build_parser(list(cli.COMMANDS)))


def main(release):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["XDG_STATE_HOME"] = str(folder / "state")
        (folder / "api").mkdir()
        surface = {"api": api(folder / "api"), "commands": commands()}
        copy_stored(release, folder)
        outputs = {command: printed(folder, command) for command in COMMANDS[release]}
    for name, value in (("surface", surface), ("printed", outputs)):
        (HERE / release / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
