"""pdctl acts only on its own jobs, and keeps track of them whatever happens to their directories."""

import contextlib
import json
import re
import shutil
import subprocess
import sys

from tests.cluster.test_submission import AWAY, LATER, renumber, wrap
from tests.support.command import eventually
from tests.support.recipes import BARE, changed

#: pdctl, asking Slurm more often.
EAGER = "from launcher import schedulers; schedulers.POLL_SECONDS = 0.5; import launcher.__main__ as m; m.run()"


@contextlib.contextmanager
def ending(process):
    try:
        yield
    finally:
        process.kill()


def states(login, *names):
    return [job["state"] for job in login("status", *names, "--json").objects]


def without_mark(path, job_id):
    """Make a directory like those of the last release."""
    metadata = json.loads((path / f"{job_id}.json").read_text())
    del metadata["pdctl"]["mark"]
    (path / f"{job_id}.json").write_text(json.dumps(metadata))


def sbatch(lab, *words):
    return lab.slurm("sbatch", "--parsable", "--begin=now+1hour", *words).strip()


def test_a_directory_whose_id_is_another_jobs_now_neither_shows_nor_cancels_that_job(login, lab):
    (first,) = login.launch(LATER)
    lab.slurm("scancel", first.id)
    # One stranger is no job of pdctl. The other has the same recipe, name and output folder.
    strangers = [sbatch(lab, "--job-name=test", "--wrap=true"), login.launch(LATER)[0].id]
    old = []
    for job_id in strangers:
        for kind in ("marked", "unmarked"):
            old.append(renumber(shutil.copytree(first.path, login.cwd / kind / first.id), job_id))
        without_mark(old[-1], job_id)

    assert states(login, *old) == ["cancelled"] * 4
    assert login("cancel", *old).out.count("had already ended") == 4
    login("wait", *old, status=1)
    assert "no-such-job" in login("cancel", strangers[0], status=1).err
    assert sorted(lab.queue()) == sorted(strangers)


def test_a_renamed_heterogeneous_job_and_one_of_the_last_release_are_still_ours(login, lab):
    (run,) = login.launch(changed(LATER, sbatch_directives={"comment": "mine"}))
    assert lab.field(run, "Comment").strip() == "mine"
    script = run.path / "sbatch_script.sh"
    two = login.write("two.sh", script.read_text().replace("\n\nrun=", "\n#SBATCH hetjob\n#SBATCH --nodes=1\n\nrun="))
    job_id = sbatch(lab, "--hold", str(two))
    released = renumber(shutil.copytree(run.path, login.cwd / "copies" / run.id), job_id)
    without_mark(released, job_id)
    run.path.rename(run.path.with_name("renamed"))

    assert states(login, run.id, released) == ["pending", "pending"]
    login("cancel", run.id, released)
    assert lab.queue() == []


def test_wait_and_slurm_agree_when_directories_are_renamed_deleted_or_hidden(login, lab):
    """The benchmarks do not matter here, so each job is a script that obeys the supervisor's contract."""
    ended = json.dumps({"time": 1, "event": "ended", "state": "succeeded"})
    script = f"""cd "$(dirname "$1")"; touch {login.cwd}/running-$4
        until [ -e {login.cwd}/go ]; do sleep 0.1; done
        [ ! -e {login.cwd}/fail-$4 ] || exit 1
        echo '{ended}' >>events.jsonl; exit 0"""
    python = login.write("python", f'#!/bin/bash\n[ "$2" = supervise ] || exit 0\n{script}\n')
    python.chmod(0o755)
    login.write("srtslurm.yaml", {"python": str(python)})
    runs = login.launch({"schema": 2, "base": BARE, **{f"override_{name}": {} for name in "abcd"}})
    moved, deleted, failing, hidden = runs
    eventually(lambda: len(list(login.cwd.glob("running-*"))) == 4)
    (login.cwd / "away").touch()
    wrap(login, "squeue", AWAY)

    command = [*login.prefix, sys.executable, "-c", EAGER, "wait", *(run.id for run in runs)]

    with (
        subprocess.Popen(command, cwd=login.cwd, env=login.environment(), stdout=subprocess.PIPE, text=True) as wait,
        ending(wait),
    ):

        def says(*texts):
            missing = set(texts)
            while missing:
                line = wait.stdout.readline()
                assert line, f"wait ended before it said {missing}"
                missing = {text for text in missing if text not in line}

        says("Slurm does not answer")
        moved.path.rename(login.cwd / "elsewhere")
        shutil.rmtree(deleted.path)
        shutil.rmtree(failing.path)
        (login.cwd / f"fail-{failing.id}").touch()
        cover = ("nsenter", f"--target={wait.pid}", "--mount")
        login.shell(*cover, "mount", "-t", "tmpfs", "tmpfs", hidden.path)
        says("is now", f"[{hidden.id}] its output directory cannot be reached")
        (login.cwd / "go").touch()
        assert [lab.final_state(run) for run in runs] == ["COMPLETED", "COMPLETED", "FAILED", "COMPLETED"]
        (login.cwd / "away").unlink()
        says("Slurm answers again")
        login.shell(*cover, "umount", hidden.path)
        table = wait.stdout.read()

    assert re.findall(r"test_\w +(\w+)", table) == ["succeeded", "succeeded", "failed", "succeeded"]
    assert "can be read again" in table
    assert "is missing, and it ended as COMPLETED" in table
    assert f"{login.cwd}/elsewhere" in table


def test_a_job_whose_folder_was_deleted_is_cancelled_only_through_that_folder(login, lab):
    (run,) = login.launch(LATER, "-o", "mine")
    lookalike = sbatch(lab, f"--output={login.cwd}/mine/%j/logs/sweep_%j.log", "--wrap=true")
    shutil.rmtree(login.cwd / "mine")
    shutil.rmtree(login.cwd / ".state")

    assert [job["job_id"] for job in login("status", "-o", "mine", "--json").objects] == [run.id]
    login("cancel", run.id, "-o", "other", status=1)
    login("cancel", lookalike, "-o", "mine", status=1)
    assert login("cancel", run.id, "-o", "mine", "--json").objects[0]["state"] == "cancelled"
    assert lab.queue() == [lookalike]
