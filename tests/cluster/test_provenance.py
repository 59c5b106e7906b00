"""What a job records of its containers, through an update, and what a launch from its lock file says has drifted."""

import json

import yaml

from tests.results.outputs import put
from tests.support.lab import fake_image
from tests.support.recipes import MOCKER, SHORT_BENCHMARK, changed

TOKEN = "hf_" + "s3cr3t" * 6
#: Installs the version of SGLang that the image names, in the container's own root.
SETUP = """mkdir -p /installed/sglang-x.dist-info
printf 'Name: sglang\\nVersion: %s\\n' "$RELEASE" >/installed/sglang-x.dist-info/METADATA
"""


def test_each_revision_has_its_own_provenance_and_a_relaunch_says_what_drifted(login, lab):
    def image(name, release):
        return fake_image(login.cwd / name, PATH=login.environment()["PATH"], PYTHONPATH="/installed", RELEASE=release)

    put(login.cwd / "configs/setup.sh", SETUP)
    cluster = f"# was: HF_TOKEN=hf_anEarlierOne1234\ndefault_bash_preamble: export HF_TOKEN={TOKEN}\n"
    login.write("srtslurm.yaml", cluster)
    recipe = changed(
        MOCKER,
        model={"container": image("main.sqsh", "0.5.1")},
        roles={"decode": {"container": image("decode.sqsh", "0.5.2")}},
        setup_script="setup.sh",
        identity={"frameworks": {"sglang": "0.5.2", "dynamo": "0.1.0"}},
        benchmark=SHORT_BENCHMARK,
    )
    (run,) = login.launch(recipe, "--keep", "10m")
    run.await_event("kept")
    image("decode.sqsh", "0.5.3")
    assert login.update(run)["start"] == ["decode-0"]
    login("bench", run.id)
    login("cancel", run.id)

    first, second = login("report", run.id, "--json").objects
    assert first["versions"]["sglang"] == "0.5.1 (prefill); 0.5.2 (decode)"
    assert second["versions"]["sglang"] == "0.5.1 (prefill); 0.5.3 (decode)"
    assert first["versions"]["ai-dynamo"] == second["versions"]["ai-dynamo"] == "1.4.2"
    assert [event["message"] for event in run.events("warning") if event.get("kind") == "identity"] == [
        "identity.frameworks.dynamo is 0.1.0, but the job has 1.4.2",
        "identity.frameworks.sglang is 0.5.2, but the job has 0.5.1 and 0.5.3",
    ]
    compared = login("report", run.id, "--compare", "--json").objects
    assert [line["key"] for line in compared if line["kind"] == "setting"][:2] == ["image fingerprint", "sglang"]
    for folder, version in (("", "0.5.2"), ("logs", "0.5.2"), ("revisions/2", "0.5.3"), ("benchmarks/2", "0.5.3")):
        lock = yaml.safe_load((run.path / folder / "recipe.lock.yaml").read_text())["lock"]
        assert lock["versions"]["decode"]["sglang"] == version
    stored = b"".join(path.read_bytes() for path in run.path.rglob("*") if path.is_file())
    assert (TOKEN.encode() in stored, b"anEarlierOne" in stored) == (False, False)
    assert "export HF_TOKEN=REDACTED" in (run.path / "cluster.yaml").read_text()
    assert "pytest" in json.loads((run.path / "provenance.json").read_text())["packages"]["decode"]

    assert "drift" not in login("preflight", "-f", run.path / "revisions/2").err
    login.write("srtslurm.yaml", cluster + "default_time_limit: '00:30:00'\ncontainers: {unused: /a.sqsh}\n")
    refused = login("launch", "-f", run.path, "--strict", "--json", status=1).objects[-1]["diagnostics"]
    assert [(d["code"], d["message"].partition(" has drifted")[0]) for d in refused] == [
        ("drift", "image fingerprint"),
        ("drift", "cluster file default_time_limit"),
    ]
    # This image is replaced while the job is queued, and its worker then fails.
    (again,) = login.launch(run.path / "revisions/2", "--set", "sbatch_directives.hold=")
    image("decode.sqsh", "0.5.4")
    put(login.cwd / "configs/setup.sh", SETUP + "[ $RELEASE != 0.5.4 ] || echo 'exit(1)' >/installed/dynamo.py")
    lab.slurm("scontrol", "release", again.id)
    assert again.await_event("verdict")["state"] == "failed"
    drifted = [event["message"] for event in again.events("warning") if event.get("kind") == "drift"]
    assert [message.partition(" has drifted")[0] for message in drifted] == [
        "image fingerprint",
        "sglang",
        "setup script",
        "cluster file default_time_limit",
    ]
    assert "0.5.4" in drifted[1]
