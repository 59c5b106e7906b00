"""A launch that is cut short leaves no held job, and none that `status` and `cancel` cannot find."""

import re
import shlex
import shutil
import signal
import sys

import pytest

from tests.support.command import BIN, eventually
from tests.support.recipes import BARE, changed

LATER = changed(BARE, sbatch_directives={"begin": "now+1hour"})
THREE = {"schema": 2, "base": LATER, "override_a": {}, "override_b": {}, "override_c": {}}
#: pdctl, with no patience for a controller that stays away.
HASTY = "from launcher.runtime import submission as s; s.PATIENCE_SECONDS = 0; import launcher.__main__ as m; m.run()"
API = "import launcher; launcher.launch(launcher.plan_recipe('r.yaml'))"
AWAY = '[ ! -e away ] || { echo "error: Unable to contact slurm controller (connect failure)" >&2; exit 1; }'
LOST_REPLY = '$real "$@" >/dev/null; echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1'


def wrap(login, program, text):
    """Put a script before one of Slurm's programs, which it has as $real."""
    (login.cwd / "tools").mkdir(exist_ok=True)
    login.write(f"tools/{program}", f'#!/bin/bash\nreal={shutil.which(program)}\n{text}\nexec $real "$@"\n').chmod(
        0o755
    )
    login.env["PATH"] = f"{login.cwd}/tools:{login.environment()['PATH']}"


def at_second_job(login, text):
    login.write("r.yaml", THREE)
    second = 'if [ "$1" = --hold ] && echo >>calls && [ "$(wc -l <calls)" = 2 ]'
    wrap(login, "sbatch", f"{second}; then {text}; fi")


def signalled(login, *command):
    """Run a command as a terminal does: in a process group of its own, where Ctrl-C is not ignored."""
    return login.shell("setsid", "--wait", "env", "--default-signal", *command)


def held(lab):
    return [row.split()[0] for row in lab.slurm("squeue", "-h", "-o", "%A %Q").splitlines() if row.endswith(" 0")]


def listed(login):
    return {job["job_id"]: job for job in login("status", "--json").objects}


@pytest.mark.parametrize(("name", "is_api"), [("HUP", False), ("INT", False), ("TERM", True)])
def test_a_signal_while_sbatch_runs_leaves_nothing(login, lab, name, is_api):
    at_second_job(login, f'said=$($real "$@"); kill -{name} -- -$PPID; echo "$said"; exit')

    done = signalled(login, *((sys.executable, "-c", API) if is_api else (BIN / "pdctl", "launch", "-f", "r.yaml")))

    assert done.status in (130, -getattr(signal, f"SIG{name}"))
    assert re.search(r"were cancelled: \d+ \d+\.", done.err)
    assert (lab.queue(), list(login.cwd.glob("outputs/*"))) == ([], [])


def test_a_signal_during_the_release_lets_all_go(login, lab):
    wrap(login, "scontrol", '[ "$1" != release ] || kill -TERM -- -$PPID')

    done = signalled(login, BIN / "pdctl", "launch", "-f", login.write("r.yaml", THREE))

    assert (len(lab.queue()), held(lab)) == (3, [])
    assert all(job_id in done.err for job_id in lab.queue())


def test_when_sbatch_refuses_a_later_job_the_earlier_one_does_not_run(login, lab):
    at_second_job(login, 'exec $real --partition=nowhere "$@"')

    (refused,) = login("launch", "-f", "r.yaml", "--json", status=1).objects

    assert (refused["diagnostics"][0]["variant"], "default_partition" in refused["error"]) == ("override_b", True)
    assert (lab.queue(), list(login.cwd.glob("outputs/*"))) == ([], [])


def test_a_job_whose_id_sbatch_lost_is_found_and_launched_once(login, lab):
    at_second_job(login, LOST_REPLY)

    runs = login.launch(login.cwd / "r.yaml")

    assert (sorted(lab.queue()), held(lab), len(runs)) == (sorted(run.id for run in runs), [], 3)


def test_a_controller_that_comes_back_gets_its_release(login, lab):
    wrap(login, "scontrol", f"[ -e once ] || touch once away\n{AWAY}")
    wrap(login, "squeue", f"trap 'rm -f away' EXIT\n{AWAY}")

    runs = login.launch(THREE)

    assert (len(runs), len(lab.queue()), held(lab)) == (3, 3, [])


def test_what_cannot_be_cancelled_now_is_found_later_and_the_user_is_told_what_to_type(login, lab):
    at_second_job(login, f"touch away; {LOST_REPLY}")
    for program in ("squeue", "scancel"):
        wrap(login, program, AWAY)

    done = login.shell(sys.executable, "-c", HASTY, "launch", "-f", "r.yaml")
    command = shlex.split(re.search("run: pdctl (cancel .*)", done.err)[1])
    assert (done.status, "run pdctl status" in done.err) == (1, True)
    assert "error[slurm]" in login(*command, status=1).err

    (login.cwd / "away").unlink()
    jobs = listed(login)
    assert sorted(jobs) == sorted(held(lab))
    assert [f"pdctl cancel {job_id}" in job["detail"] for job_id, job in jobs.items()] == [True, True]
    login("cancel", *jobs)
    assert lab.queue() == []


def test_what_sigkill_leaves_is_listed_and_can_be_cancelled_even_under_an_earlier_jobs_id(login, lab):
    (earlier,) = login.launch(LATER)
    lab.slurm("scancel", earlier.id)
    # The trial with --test-only uses up an id too.
    taken = str(int(earlier.id) + 3)
    renumber(earlier.path, taken)
    at_second_job(login, '$real "$@"; kill -KILL $PPID; exit')

    login("launch", "-f", "r.yaml", status=-9)

    pending = [job["job_id"] for job in login("status", "--json").objects if job["state"] == "pending"]
    assert pending == sorted(held(lab), key=int) == [str(int(taken) - 1), taken]
    login("cancel", *pending)
    assert lab.queue() == []
    assert not (earlier.path.with_name(taken) / "cancel_requested").exists()


def renumber(path, job_id):
    """Make a directory that of an earlier job with another id."""
    metadata = path / f"{path.name}.json"
    (path / f"{job_id}.json").write_text(
        metadata.read_text().replace(f'"job_id": "{path.name}"', f'"job_id": "{job_id}"')
    )
    metadata.unlink()
    return path.rename(path.with_name(job_id))


def test_a_launch_that_cannot_print_or_write_submits_nothing(login, lab):
    login.write("r.yaml", THREE)
    (login.cwd / "small").mkdir()
    # There is room for one job's directory, whose largest file is the bundle.
    size = "$(python -c 'from launcher.submit.bundle import bundle; print(len(bundle()) * 3 // 2)')"
    full_folder = (
        f"mount -t tmpfs -o size={size} tmpfs small && pdctl launch -f r.yaml -o small >&2; s=$?; ls small; exit $s"
    )

    for script in ("pdctl launch -f r.yaml >/dev/full", full_folder):
        done = login.shell("sh", "-c", script)

        assert (done.status, done.out, lab.queue()) == (1, "", [])
        assert re.search(r"error\[output\]: .*No space left", done.err)


def test_a_fetch_that_is_ended_takes_its_job_out_of_the_queue(login, lab):
    recipe = login.write("r.yaml", changed(BARE, model={"container": "example.invalid/image:1"}))
    login.write("srtslurm.yaml", {"cache_dir": str(login.cwd / "cache")})
    with login.start("fetch", "-f", recipe, "--slurm", "begin=now+1hour") as fetch:
        eventually(lambda: lab.queue() or fetch.poll() is not None)
        fetch.terminate()

        assert fetch.wait(120) == -signal.SIGTERM, fetch.stdout.read()
    assert lab.queue() == []
