"""Every kind of failure has a test. Those that no test of a feature brings about are here."""

import ast
import json
import re
import socket
import subprocess
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from launcher.compiler.job_steps import with_job_steps
from launcher.holes import Ref
from launcher.plan import Component, File, JobSettings, Plan, PlannedBenchmark
from launcher.plan_file import dumps
from launcher.programs.health import canary
from launcher.runtime.diagnose.signatures import SIGNATURES
from launcher.runtime.supervise.blame import SUSPICIONS
from launcher.runtime.survey import gpus
from launcher.runtime.survey.facts import facts_from
from launcher.step_io import REPORT_PREFIX
from launcher.steps import Step
from tests.results import clients
from tests.results.delay_server import serving
from tests.results.outputs import put
from tests.support import sysfs
from tests.support.command import Run, printed
from tests.support.dumps import write_dump
from tests.support.recipes import BARE, REPO, SGLANG, changed, plan_of

#: What makes a failure, and the position of the kind among its arguments. Each also takes it by name.
MAKERS = {
    "Cause": 0,
    "Problem": 0,
    "Signature": 0,
    "_cause": 1,
    "ProgramError": 3,
    "report": None,
    "fail": None,
}


def strings(node):
    return {n.value for n in ast.walk(node) if isinstance(n, ast.Constant) and isinstance(n.value, str)}


def choices(node):
    """Return the strings that an expression such as `"a" if x else "b"` can be."""
    if isinstance(node, ast.IfExp):
        return choices(node.body) | choices(node.orelse)
    return strings(node) if isinstance(node, ast.Constant) else set()


def kinds_in(source):
    """Return the kinds that a module gives to a maker, directly or by way of something called `kind`."""
    tree, direct, by_name, has_makers = ast.parse(source), set(), set(), False
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and (name := ast.unparse(node.func).rpartition(".")[2]) in MAKERS:
            by_position = [value for position, value in enumerate(node.args) if position == MAKERS[name]]
            for value in [*by_position, *(k.value for k in node.keywords if k.arg == "kind")]:
                direct |= choices(value)
                has_makers = True
        elif isinstance(node, ast.ClassDef) and node.name in MAKERS:
            for arguments in (n for n in ast.walk(node) if isinstance(n, ast.arguments)):
                pairs = zip(reversed(arguments.args), reversed(arguments.defaults), strict=False)
                direct = direct.union(*(choices(value) for argument, value in pairs if argument.arg == "kind"))
        elif isinstance(node, ast.Assign):
            targets, values = (getattr(side, "elts", [side]) for side in (node.targets[0], node.value))
            pairs = zip(targets, values, strict=False)
            by_name = by_name.union(*(choices(value) for target, value in pairs if ast.unparse(target) == "kind"))
        elif isinstance(node, ast.Return) and len(getattr(node.value, "elts", ())) == 2:
            by_name |= {word for word in choices(node.value.elts[0]) if re.fullmatch("[a-z]+(_[a-z]+)+", word)}
    return direct | by_name if has_makers else direct


def test_each_kind_of_failure_is_brought_about_by_a_test(must_be_emitted):
    kinds = {signature.kind for signature in SIGNATURES} | set(SUSPICIONS)
    in_source = set().union(*(kinds_in(path.read_text()) for path in (REPO / "launcher").rglob("*.py")))
    assert in_source > {"start_failed", "not_serving", "store_corrupt"}
    for kind in sorted(kinds | in_source):
        must_be_emitted(f"kind {kind}")


@pytest.mark.parametrize(
    "source",
    [
        'raise Failure(Cause("new_kind", message, fix))',
        'report("cause", message, kind="new_kind")',
        'self._cause(child, "new_kind", message)',
        'kind, fix = "new_kind", "mend it"\nraise ProgramError(message, fix, kind=kind)',
        'kind = "new_kind" if rdma else other\nProblem(kind, message, fix)',
        'def probe():\n    return "new_kind", message\nreport("cause", message, kind=kind)',
        'class ProgramError:\n    def __init__(self, fix="", kind="new_kind"): ...',
    ],
)
def test_a_kind_is_found_however_it_is_written(source):
    assert kinds_in(source) == {"new_kind"}


TASK = Step("task", "benchmark", "workload", 0, ("true",), "task.out", kind="task")
PLAN = Plan(
    "test", 1, 1, JobSettings((Component(1, ()),)), (), (TASK,), (), (PlannedBenchmark("custom", ("task",)),), True
)


def supervised(folder, plan, **commands):
    """Run a plan under the supervisor, with scripts in place of Slurm's commands, and return the job's cause."""
    put(folder / "plan.json", dumps(plan))
    for name, script in commands.items():
        put(folder / "bin" / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
    env = {"PATH": f"{folder}/bin:/usr/bin:/bin"}
    done = subprocess.run(clients.command(folder, "supervise", folder, "1"), env=env, capture_output=True, timeout=120)
    assert done.returncode == 1, done.stderr
    printed.append((folder / "events.jsonl").read_text())
    return Run(folder).events("ended")[0]["cause"]


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("start_failed", {"steps": (replace(TASK, log="no/such/folder.out"),)}),
        ("unbound_value", {"steps": (replace(TASK, argv=("echo", Ref("no_such_fact"))),)}),
        ("supervisor_error", {"files": (File("plan.json/beneath-a-file", ""),)}),
    ],
)
def test_a_plan_that_cannot_be_carried_out(tmp_path, kind, change):
    assert supervised(tmp_path, replace(PLAN, **change))["kind"] == kind


def test_fewer_nodes_than_the_plan_has(tmp_path):
    plan = replace(PLAN, local=False, nodes=2).with_job(components=(Component(2, ()),))
    assert supervised(tmp_path, plan, scontrol="echo node01")["kind"] == "allocation"


def test_a_survey_that_does_not_reach_the_output_directory(tmp_path):
    cause = supervised(
        tmp_path, with_job_steps(replace(PLAN, local=False)), scontrol="echo node01", srun="true", squeue="true"
    )
    assert (cause["kind"], cause["node"]) == ("survey_failed", "node01")


def test_a_preamble_that_fails(pdctl):
    service = {"name": "s", "command": ["sleep", "999"], "preamble": "false", "critical": True}
    (run,) = pdctl.launch(changed(BARE, services=[service], benchmark={"command": "sleep 999"}), "--local", status=1)
    assert pdctl.status(run)["cause"]["kind"] == "setup_failed"


@pytest.mark.parametrize(
    ("kind", "findings"), [("path_missing", {"absent_paths": {"/models/m": "does not exist"}}), ("bond_degraded", {})]
)
def test_what_the_survey_finds(tmp_path, kind, findings):
    parts = sysfs.roce("mlx5_0", "b"), sysfs.bond("b", down=[] if findings else [0])
    tray = {"devices": gpus.parse(sysfs.smi_listing("a1"))}
    surveys = [sysfs.node(tmp_path, *parts, name=name, gpus=tray, **findings) for name in ("n0", "n1")]
    role = {"env": {"DEVICES": "@fabric.rdma-devices"}}
    plan = plan_of(changed(SGLANG, roles={"prefill": role, "decode": role}))
    assert {problem.kind for problem in facts_from(plan, surveys).problems} == {kind}


@pytest.fixture
def empty_server():
    """The address of a server that answers every GET with `{}`, and refuses every POST."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"{}")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def first_suspicion(folder, *args):
    command = clients.command(folder, "watchdog", f"--pause-file={folder}/paused", *args)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watchdog:
        limit = threading.Timer(120, watchdog.kill)
        limit.start()
        printed.append(line := watchdog.stdout.readline())
        report = json.loads(line.removeprefix(REPORT_PREFIX) or "{}")
        limit.cancel()
        watchdog.kill()
    return report["kind"], report["culprit"]


def test_a_server_that_takes_connections_and_never_answers(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        server = ("--server", "router", f"http://127.0.0.1:{mute.getsockname()[1]}")
        assert first_suspicion(tmp_path, "--stall-seconds=0.2", *server) == ("unresponsive", "router")


def test_a_worker_that_the_router_does_not_list(tmp_path, empty_server):
    args = ("--registry", "dynamo", empty_server, "--worker", "decode-0", empty_server, "-", tmp_path / "log")
    assert first_suspicion(tmp_path, "--stall-seconds=7.5", *args) == ("worker_unregistered", "decode-0")


def test_a_router_that_keeps_refusing_requests(monkeypatch, capsys, empty_server):
    monkeypatch.setattr(canary, "_REFUSAL_SECONDS", 0)
    assert canary.main(["--model=m", f"--url={empty_server}"]) == 1
    printed.append(out := capsys.readouterr().out)
    assert json.loads(out.splitlines()[-1].removeprefix(REPORT_PREFIX))["kind"] == "not_serving"


def kind_reported(ran):
    assert ran.status == 1, ran.out
    return ran.reports("cause")[0]["kind"]


def test_a_benchmark_whose_file_is_absent(tmp_path, empty_server):
    ran = clients.measure(tmp_path, "aiperf", empty_server, "--run=,1", f"--trace={tmp_path}/absent", "--check")
    assert kind_reported(ran) == "benchmark_setup"


def test_a_dump_that_cannot_be_read(tmp_path, empty_server):
    args = (f"--dump={put(tmp_path / 'dump.pt', 'text')}", f"--pause-file={tmp_path}/paused", "--check")
    assert kind_reported(clients.measure(tmp_path, "replay", empty_server, *args)) == "bad_dump"


def test_a_worker_that_cannot_release_its_memory(tmp_path):
    args = (f"--dump={write_dump(tmp_path / 'dump.pt')}", f"--pause-file={tmp_path}/paused", "--rollouts=2")
    with serving() as url:
        ran = clients.measure(tmp_path, "replay", url, *args, "--offload", f"--worker=agg-0={url}")
    assert kind_reported(ran) == "offload_failed"


MOONCAKE = """
class ReplicateConfig: ...

class MooncakeDistributedStore:
    def setup(self, *settings): return {setup}
    def get_hostname(self): return "127.0.0.1:1"
    def put(self, key, value, config): return {put}
    def get(self, key): return b"something else"
    def close(self): ...
"""


@pytest.mark.parametrize(
    ("kind", "setup_status", "put_status"),
    [("store_unreachable", -1, 0), ("store_unreachable", 0, -1), ("store_corrupt", 0, 0)],
)
def test_a_store_that_does_not_work(tmp_path, empty_server, kind, setup_status, put_status):
    put(tmp_path / "site/mooncake/store.py", MOONCAKE.format(setup=setup_status, put=put_status))
    env = {"PYTHONPATH": tmp_path / "site", "MOONCAKE_LOCAL_HOSTNAME": "127.0.0.1", "MOONCAKE_MASTER": "unused"}
    ran = clients.run(tmp_path, "store_check", "--protocol=tcp", f"--metrics={empty_server}/metrics", env=env)
    assert kind_reported(ran) == kind


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("gpu_fault", "RuntimeError: CUDA error: uncorrectable ECC error encountered"),
        ("preempted", "slurmstepd: error: *** JOB 4 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO PREEMPTION ***"),
        ("kv_transfer_failed", "[10:00:00] Decode transfer failed for request rank=0 decode_req.req.rid='a'"),
    ],
)
def test_what_only_a_log_tells(pdctl, kind, line):
    log = put(pdctl.cwd / "worker.out", f"[09:59:00] Load weight end.\n{line}\n")
    assert pdctl("explain", log, "--json").objects[0]["kind"] == kind
