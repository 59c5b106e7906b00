"""Mooncake's silent fallback to TCP is said, marked on the results, and fatal where the site has a fabric."""

import argparse
import json

import pytest

from launcher.measure.conditions import CONDITIONS_FILE, Conditions
from launcher.programs.bench.recording import Points, measuring_parser
from launcher.programs.health.canary import transport_is_acceptable
from launcher.recipe.cluster import Fabric
from launcher.step_io import REPORT_PREFIX
from tests.results.outputs import result
from tests.support.command import printed
from tests.support.recipes import SGLANG, argv, changed, plan_of, site

DISCOVERED = "I1225 09:50:14.960100  1920 transfer_engine_impl.cpp:274] Topology discovery complete. Found {} HCAs.\n"
LISTENS = "I1225 09:50:14.960150  1920 tcp_transport.cpp:391] TcpTransport: listen on port 16252\n"
SAYS_SO = "I1225 09:50:14.960268  1920 transfer_engine_impl.cpp:396] Using TCP transport (no HCA detected)\n"


@pytest.fixture
def judge(tmp_path, capsys):
    """Return whether the job may go on after a decode worker logged this, and what is reported."""

    def run(log, required=False, if_present=False):
        path = tmp_path / "logs" / "decode.out"
        path.parent.mkdir()
        path.write_text(log)
        args = argparse.Namespace(
            over_rdma=[["decode-0", path]], require_rdma=required, require_rdma_if_present=if_present
        )
        goes_on = transport_is_acceptable(args)
        printed.append(capsys.readouterr().out)
        reports = [json.loads(line.removeprefix(REPORT_PREFIX)) for line in printed[-1].splitlines()]
        return goes_on, [(report["event"], report["kind"]) for report in reports]

    return run


@pytest.mark.parametrize("log", [SAYS_SO, DISCOVERED.format(0) + LISTENS])
def test_it_is_said_and_marked_on_a_result_even_outside_its_job(judge, pdctl, tmp_path, log):
    assert judge(log) == (True, [("warning", "tcp_fallback")])

    (tmp_path / "logs" / CONDITIONS_FILE).write_text(Conditions(marks=("tcp_fallback",)).dumps())
    words = ["--url=u", "--model=m", "--tokenizer=t", "--suffix=gpus_2", f"--results={tmp_path}/logs/sa-bench"]
    Points(measuring_parser("load").parse_args(words), "sa-bench").add(result(4))

    (record,) = pdctl("report", "logs/sa-bench", "--json", "--html", "page.html").objects
    assert (record["valid"], record["tcp_fallback"]) == (True, True)
    assert "over TCP" in (tmp_path / "page.html").read_text()


def test_it_fails_the_job_if_rdma_is_required(judge):
    assert judge(SAYS_SO, required=True) == (False, [("cause", "tcp_fallback")])


@pytest.mark.parametrize("has_rdma", [True, False])
def test_with_no_fabric_it_fails_the_job_on_nodes_that_have_rdma(judge, monkeypatch, has_rdma):
    monkeypatch.setattr("launcher.programs.health.canary.has_rdma", lambda: has_rdma)
    assert judge(SAYS_SO, if_present=True)[0] != has_rdma


# A store's client may listen on TCP beside an RDMA transfer engine, and Grace falls back to NVLink.
@pytest.mark.parametrize("log", [DISCOVERED.format(4) + LISTENS, DISCOVERED.format(0), ""])
def test_other_logs_pass(judge, log):
    assert judge(log, required=True) == (True, [])


@pytest.mark.parametrize(
    ("change", "cluster", "options"),
    [
        ({}, {}, {"--over-rdma"}),
        ({}, {"fabric": Fabric()}, {"--over-rdma", "--require-rdma"}),
        ({}, {"fabric": Fabric(), "survey_tolerates": ["rdma_device_missing"]}, {"--over-rdma"}),
        ({"environment": {"MC_FORCE_TCP": "1"}}, {"fabric": Fabric()}, set()),
        ({"environment": {"MC_FORCE_MNNVL": "1"}}, {"fabric": Fabric()}, set()),
    ],
)
def test_only_workers_that_should_use_rdma_are_looked_at(change, cluster, options):
    canary = argv(plan_of(changed(SGLANG, change), at=site(**cluster)), "canary")

    assert {word for word in canary if word.endswith("-rdma")} == options
