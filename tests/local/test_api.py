"""The Python API, and the commands that help a newcomer start."""

import re
import shutil
import sys

import pytest
import submitit
from submitit.core.utils import FailedJobError

import launcher
from launcher.cli import COMMANDS, build_parser
from tests.support.command import eventually
from tests.support.recipes import BARE, REPO, changed, write


@pytest.mark.stack
def test_the_example_in_the_docs_runs(pdctl):
    shutil.copytree(REPO / "recipes", pdctl.cwd / "recipes")
    example = re.search(r"```python\n(.*?)```", (REPO / "docs/python.md").read_text(), re.DOTALL)[1]
    done = pdctl.shell(sys.executable, "-c", example)
    assert done.out.splitlines() == ["quickstart takes 2 nodes", f"local-1 succeeded {pdctl.cwd}/outputs/local-1"], (
        done.err
    )


def test_a_job_can_be_cancelled_and_a_failure_raises_its_cause(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    variants = {
        "override_a": {"benchmark": {"command": "sleep 999"}},
        "override_b": {"benchmark": {"command": "exit 7"}},
    }
    recipe = write(tmp_path / "r.yaml", {"schema": 2, "base": BARE, **variants})
    assert [loaded.name for loaded in launcher.load(recipe)] == ["test_a", "test_b"]
    slow, failing = launcher.launch(launcher.plan_recipe(recipe, output=tmp_path, local=True))

    assert isinstance(slow, submitit.Job)
    with pytest.raises(FailedJobError, match="benchmark exited with status 7"):
        failing.result()
    eventually(lambda: slow.status().state == "benchmarking")
    assert (slow.state, slow.done()) == ("RUNNING", False)
    slow.cancel()
    slow.wait()
    assert slow.state == "CANCELLED"


def test_one_error_launches_nothing(tmp_path):
    recipe = write(tmp_path / "r.yaml", changed(BARE, slurm={"acount": "a"}))
    assert [diagnostic.code for diagnostic in launcher.check(recipe)] == ["unknown-key"]
    with pytest.raises(launcher.Refusal, match="did you mean account"):
        launcher.launch(launcher.plan_recipe(recipe, output=tmp_path / "out"))
    assert not (tmp_path / "out").exists()


def test_init_writes_files_that_pass_the_checks_and_keeps_the_users(pdctl):
    pdctl("init", "--example", "gb300/qwen3.5-store", "--hardware", "gb300")
    pdctl("check", "recipe.yaml", "--strict")
    assert [line["written"] for line in pdctl("init", "--json").objects] == [False, False]
    assert "qwen3.5" in (pdctl.cwd / "recipe.yaml").read_text()
    assert "did you mean quickstart" in pdctl("init", "--example", "quikstart", status=1).err


def test_bash_completes_commands_and_options(pdctl):
    script = """
    eval "$(pdctl completion bash)"
    try() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _shtab_pdctl; echo "${COMPREPLY[@]}"; }
    try pdctl dry; try pdctl launch --reh
    """
    assert pdctl.shell("bash", "-c", script).out.split() == ["dry-run", "--rehearse"]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_has_examples(command):
    (commands,) = build_parser([command])._subparsers._group_actions
    assert re.search(rf"examples:\n.*pdctl {command}\b", commands.choices[command].format_help(), re.DOTALL)
