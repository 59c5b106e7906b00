"""The command line drops no repeated option, and says so if it cannot print."""

import contextlib
import json
import resource
import subprocess
import sys
from functools import partial

import pytest

from launcher import cli
from tests.release import record
from tests.support.recipes import BARE, changed, write


@pytest.fixture
def recipes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("SRTSLURM_CONFIG", raising=False)
    for name in "ab":
        write(tmp_path / f"{name}.yaml", {"schema": 2, "base": changed(BARE, name=name), "override_x": {}})


@pytest.mark.parametrize("command", ["dry-run", "preflight", "render", "resolve-override"])
def test_every_recipe_of_a_repeated_f_is_taken_once(recipes, capsys, command):
    cli.main([command, "-f", "a.yaml", "-f", "b.yaml", "-f", "a.yaml", "--json"])

    assert [json.loads(line)["file"] for line in capsys.readouterr().out.splitlines()] == ["a.yaml", "b.yaml"]


@pytest.mark.parametrize(
    "words",
    ["launch -f a -o x -o y", "report --csv x --csv y", "export inferencex --check x --check y", "migrate -o x -o y"],
)
def test_an_option_that_takes_one_value_warns_of_two(recipes, capsys, words):
    with contextlib.suppress(SystemExit):
        cli.main(words.split())
    assert "only the last counts" in capsys.readouterr().err


def test_apply_says_that_it_takes_the_last_recipe_and_launch_takes_both(recipes, capsys):
    for command, files in (("apply", ["d.yaml"]), ("launch", ["c.yaml", "d.yaml"])):
        cli.main([command, "-f", "c.yaml", "--file", "d.yaml", "--json"])
        out, err = capsys.readouterr()
        assert [diagnostic["file"] for diagnostic in json.loads(out)["diagnostics"]] == files
        assert ("only the last counts" in err) == (command == "apply")


def test_repeated_tags_add_up_and_the_same_value_may_be_repeated():
    args = cli.build_parser(["launch"]).parse_args(
        ["launch", "-f", "a", "--tags", "a,b", "--tags", "c", "-o", "x", "-o", "x"]
    )
    assert (args.tags, args.output) == ("a,b,c", "x")


@pytest.mark.parametrize(
    "words",
    [
        *("--help", "--version", "schema", "completion bash", "init --list", "check a.yaml", "dry-run -f a.yaml"),
        *("resolve-override -f a.yaml --stdout", "fetch -f nowhere.yaml --json", "status", "logs 1", "explain 2"),
        *("report --csv -", "report --json"),
    ],
)
def test_a_full_standard_output_is_an_error(recipes, tmp_path, monkeypatch, capsys, words):
    (tmp_path / "outputs").symlink_to(record.HERE / "532a3ad/outputs")
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert cli.main(words.split()) == 1
    assert "error[output]: pdctl cannot write" in capsys.readouterr().err


def test_python_adds_no_complaint_of_its_own_as_it_exits():
    with open("/dev/full", "w") as full:
        done = subprocess.run([sys.executable, "-m", "launcher", "schema"], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 2)


def test_a_file_that_did_not_fit_is_not_left_half_written(tmp_path):
    limited = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (10, 10))
    done = subprocess.run([sys.executable, "-m", "launcher", "init", tmp_path], capture_output=True, preexec_fn=limited)
    assert (done.returncode, b"error[output]" in done.stderr, list(tmp_path.iterdir())) == (1, True, [])


def test_apply_refuses_to_drop_a_recipe(pdctl):
    assert "use pdctl launch" in pdctl("apply", "-f", "a.yaml", "-f", "b.yaml", status=2).err
