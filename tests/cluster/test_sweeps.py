"""`--max-running`, `retry` and the filters, on the lab."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from tests.release import record
from tests.support.command import Run, eventually
from tests.support.recipes import BARE, MOCKER, changed

SECRETS = {"HF_TOKEN": "hf_" + "s3cr3t" * 6, "MINE": "not-named-like-0ne"}


def sweep(login, count, **more):
    """Return a file of jobs that each end, with the status in a file named after them, once that file is there."""
    command = f'f={login.cwd}/end-$N; until [ -s "$f" ]; do sleep 0.1; done; exit "$(cat "$f")"'
    variants = {f"override_{n}": {"environment": {"N": str(n)}} for n in range(count)}
    return login.write("sweep.yaml", {"base": changed(BARE, more, benchmark={"command": command}), **variants})


def awaited(lab, run):
    listed = lab.slurm("squeue", "-h", "-j", run.id, "-o", "%E")
    return {word.split(":")[1].partition("(")[0] for word in listed.replace(",", " ").split() if ":" in word}


def most_at_once(runs):
    spans = [(run.events()[0]["time"], run.events()[-1]["time"]) for run in runs if run.events()]
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)


def submitted(done):
    return [Run(Path(line["output_dir"])) for line in done.objects]


def test_max_running_holds_when_jobs_fail_or_are_cancelled_and_the_failed_are_retried(login, lab):
    runs = login.launch(sweep(login, 5), "--max-running", "2", "--tags", "nightly,big")
    for run in runs[:2]:
        run.await_event("benchmarking")
    login("cancel", runs[2].id)
    assert awaited(lab, runs[4]) - {runs[2].id} == {runs[0].id}
    waiting = login("status", "--state", "pending", "--tag", "big", "--json").objects
    assert [(job["job_id"], job["tags"]) for job in waiting] == [(run.id, ["nightly", "big"]) for run in runs[3:]]
    assert "No job has the tag small" in login("status", "--tag", "small").out
    assert login.refusal("retry", runs[0].id)["code"] == "retry"

    for number, status in enumerate("11000"):
        login.write(f"end-{number}", status)
    eventually(lambda: not lab.queue(), what="the end of the sweep")
    assert most_at_once(runs) == 2

    login.write("end-0", "0")
    (login.cwd / "sweep.yaml").write_text("no recipe any more")
    (login.cwd / "elsewhere").mkdir()
    done = replace(login, cwd=login.cwd / "elsewhere")("retry", "--failed", "-o", runs[0].path.parent, "--json")
    again = submitted(done)
    assert "sweep.yaml has changed since" in done.err
    assert [(line["retry_of"], line["variant"], line["tags"]) for line in done.objects] == [
        (runs[number].id, f"override_{number}", ["nightly", "big"]) for number in (0, 1)
    ]
    assert "at most 2 at once" in done.err
    assert (again[0].path / "config.yaml").read_text() == (runs[0].path / "config.yaml").read_text()
    eventually(lambda: not lab.queue(), what="the end of the retries")

    done = login("retry", "--failed", "--dry-run", "--json")
    assert [line["retry_of"] for line in done.objects] == [again[1].id]
    assert f"job {runs[0].id} was retried as job {again[0].id}, which succeeded" in done.err
    done = login("report", "--json")
    assert {row["job_id"] for row in done.objects} == {runs[2].id, again[1].id}
    assert f"Job {runs[0].id} (test_0) was retried as job {again[0].id}, which takes its place." in done.err


def test_a_job_that_resubmits_itself_keeps_its_turn(login, lab):
    pool = {"name": "pool", "nodes": 2, "command": ["sleep", "600"]}
    (login.cwd / "data/set").mkdir(parents=True)
    (login.cwd / "empty").mkdir()
    lab.mount("node02", login.cwd / "empty", login.cwd / "data")
    image = login.write("image.sqsh", f"#fake-image\nPATH={login.environment()['PATH']}\n")
    more = {"model": {"container": str(image)}, "extra_mount": [f"{login.cwd}/data/set:/set"], "services": [pool]}
    first, *later = login.launch(sweep(login, 3, **more), "--max-running", "1", "--retries", "1")

    second = Run(first.path.with_name(first.await_event("retried")["job_id"]))
    second.await_event("benchmarking")

    assert [awaited(lab, run) for run in later] == [{second.id}, {second.id, later[0].id}]
    assert most_at_once([first, second, *later]) == 1
    assert (second.path / "provenance.json").exists()
    assert f"was retried as job {second.id}, which is benchmarking" in login("retry", "--failed").out


def test_a_limited_launch_keeps_the_recipes_dependency_and_is_all_or_none(login, lab):
    other = lab.slurm("sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true").strip()
    recipe = sweep(login, 2, sbatch_directives={"dependency": f"afterok:{other}"})
    first, second = login.launch(recipe, "--max-running", "1")
    assert (awaited(lab, first), awaited(lab, second)) == ({other}, {other, first.id})

    either = f"sbatch_directives.dependency=afterok:{other}?afternotok:{other}"
    assert "`?`" in login.refusal("launch", "-f", recipe, "--max-running", "1", "--set", either)["message"]
    assert sorted(lab.queue()) == sorted([other, first.id, second.id])


def test_the_api_limits_and_retries_heterogeneous_jobs(login, lab):
    recipe = changed(MOCKER, resources={"het_jobs": True}, sbatch_directives={"hold": ""})
    login.write("recipe.yaml", {"base": recipe, "override_a": {}, "override_b": {}})
    script = """import launcher
jobs = launcher.launch(launcher.plan_recipe("recipe.yaml"), tags=["api"])
[job.cancel() for job in jobs]
print(*[job.job_id for job in launcher.launch(launcher.plan_retries(states=["cancelled"]), max_running=1)])
"""
    done = login.shell(sys.executable, "-c", script)
    assert done.status == 0, done.err
    first, second = (Run(login.cwd / "outputs" / job_id) for job_id in done.out.split())
    assert (awaited(lab, first), awaited(lab, second)) == (set(), {first.id})
    assert login.status(second)["tags"] == ["api"]
    lab.slurm("scancel", first.id, second.id)


def test_a_retry_gets_its_edits_and_secrets_back_and_stores_no_secret(login):
    login.env["MINE"] = SECRETS["MINE"]
    command = f'echo "${{#HF_TOKEN}} ${{#MINE}} $SET"; test -e {login.cwd}/mended'
    recipe = changed(BARE, environment={"HF_TOKEN": SECRETS["HF_TOKEN"]}, benchmark={"command": command + " # $MINE"})
    (first,) = login.launch(recipe, "--local", "--set", "environment.SET=edited", status=1)
    (login.cwd / "mended").touch()

    (second,) = submitted(login("retry", first.id, "--json"))

    assert (second.id, "39 18 edited" in second.log("benchmark.out")) == ("local-2", True)
    stored = b"".join(path.read_bytes() for path in (login.cwd / "outputs").rglob("*") if path.is_file())
    assert [name for name, secret in SECRETS.items() if secret.encode() in stored] == []
    (login.cwd / "recipe.yaml").unlink()
    assert login.refusal("retry", second.id)["code"] == "redacted"
    login.env["HF_TOKEN"] = SECRETS["HF_TOKEN"]
    login("retry", second.id, "--dry-run")
    assert [line["name"] for line in login("dry-run", "-f", second.path, "--json").objects] == ["test"]
    assert "1 topology checked" in login("check", login.cwd / "outputs/local-1").out
    assert login("check", login.cwd / "outputs", "--json", status=1).objects[0]["code"] == "no-recipes"


def test_a_job_of_the_last_release_is_retried_with_its_options_unless_it_was_launched_again(login):
    record.copy_stored("532a3ad", login.cwd)
    done = login("retry", "--failed", "local-1", "2", "--dry-run", "--json")
    assert [(line["retry_of"], line["status"]) for line in done.objects] == [("2", "ok")]
    assert "did not record where it was run" in done.err
    (line,) = login("retry", "local-1", "--dry-run", "--json").objects
    plan = json.loads((login.cwd / "outputs/local-1/plan.json").read_text())["plan"]
    assert (line["local"], line["rehearsal"]) == (True, plan.get("rehearsal", False))

    assert "was a local run" in login("retry", "local-1", "--jobid", "5", status=2).err

    later = shutil.copytree(login.cwd / "outputs/2", login.cwd / "outputs/900002")
    metadata = json.loads((later / "2.json").read_text()) | {"job_id": "900002", "generated_at": "2999-01-01 00:00:00"}
    (later / "2.json").unlink()
    (later / "900002.json").write_text(json.dumps(metadata))
    done = login("retry", "--failed", "--dry-run", "--json")
    assert [line["retry_of"] for line in done.objects] == ["900002"]
    assert "job 2 was launched again as job 900002" in done.err
