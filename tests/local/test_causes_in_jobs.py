"""The cause that a job records is the one that `explain` reads from its log. Some logs are real programs' own."""

import socket
import subprocess

import pytest

from launcher.cli.explain import cause_in_file
from tests.support.command import eventually
from tests.support.faulty import faulty_recipe
from tests.support.recipes import changed

#: Ends as SGLang does: it logs the scheduler's traceback, and then kills itself.
CRASHING = """
import os, signal, traceback
try:
    {}["layer_7 " + os.environ["HF_TOKEN"]]
except KeyError:
    print("[10:05:00 TP0] Scheduler hit an exception:", traceback.format_exc())
print("[10:05:01] Received sigquit from a child process.", flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_the_headline_of_a_crash_is_its_exception(pdctl):
    pdctl.env["HF_TOKEN"] = "hf_" + "abcXYZ" * 5
    (pdctl.cwd / "engine/sglang").mkdir(parents=True)
    (pdctl.cwd / "engine/sglang/launch_server.py").write_text(CRASHING)
    role = {"env": {"PYTHONPATH": str(pdctl.cwd / "engine")}}
    (run,) = pdctl.launch(changed(faulty_recipe(), roles={"agg": role}), "--local", status=1)

    (log,) = run.path.glob("logs/*_agg_w0.out")
    of_job, of_log = (pdctl("explain", what, "--json").objects[0] for what in (run.id, log))
    assert (of_log["kind"], of_log["message"]) == ("unknown", "KeyError: 'layer_7 REDACTED'")
    assert (of_job["kind"], of_job["process"], of_job["evidence"]) == ("unknown", "agg-0", of_log["evidence"])
    # The supervisor may see the fatal line first, or the exit.
    endings = ("agg-0 then ended itself", "agg-0 logged a fatal error")
    assert of_job["message"] in [f"{of_log['message']} ({ending})" for ending in endings]
    assert log.name in of_job["fix"]


def test_a_cause_lists_what_has_changed_since_that_name_last_succeeded(pdctl):
    (pdctl.cwd / "engine/sglang").mkdir(parents=True)
    (pdctl.cwd / "engine/sglang/launch_server.py").write_text("raise KeyError('no_such_kernel')")
    (good,) = pdctl.launch(faulty_recipe(), "--local")
    role = {"env": {"PYTHONPATH": str(pdctl.cwd / "engine")}, "args": {"attention-backend": "no_such_kernel"}}
    recipe = changed(faulty_recipe(), roles={"agg": role})
    (bad,) = pdctl.launch(recipe, "--local", status=1)
    (other,) = pdctl.launch(changed(recipe, name="other"), "--local", status=1)

    cause = pdctl("explain", bad.id, "--json").objects[0]
    assert cause == pdctl("status", bad.id, "--json").objects[0]["cause"]
    changes = {change["what"]: (change["before"], change["after"]) for change in cause["last_success"]["changes"]}
    assert cause["last_success"]["job_id"] == good.id
    assert changes["roles.agg.args.attention-backend"] == ("unset", "no_such_kernel")
    (line,) = cause["recipe"]
    assert "attention-backend" in (bad.path / "config.yaml").read_text().splitlines()[line["line"] - 1]
    assert "unset -> no_such_kernel" in pdctl("status", bad.id).out
    assert "last_success" not in pdctl("explain", other.id, "--json").objects[0]


@pytest.mark.lab
def test_what_nats_logs_of_a_long_prompt(tmp_path):
    log = tmp_path / "nats.out"
    with subprocess.Popen(["nats-server", "-a", "127.0.0.1", "-p", "-1", "-l", log]) as server:
        try:
            eventually(lambda: log.exists() and "Server is ready" in log.read_text())
            assert cause_in_file(log) is None
            port = log.read_text().partition("client connections on 127.0.0.1:")[2].split()[0]
            with socket.create_connection(("127.0.0.1", int(port))) as client:
                client.sendall(b"CONNECT {}\r\nPUB prompt 2000000\r\n")
                eventually(lambda: "[ERR]" in log.read_text())
        finally:
            server.terminate()
    assert cause_in_file(log).kind == "nats_payload_limit"
