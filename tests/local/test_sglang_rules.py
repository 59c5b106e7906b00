"""The checks against real SGLang: its own validation on generated layouts, and its parser through record-flags."""

import json
import os
import random
import subprocess

import pytest

from launcher.checks.flags.catalogue import shipped
from launcher.engines.base import find_engine
from tests.support import sglang
from tests.support.recipes import SGLANG, changed, said, write

pytestmark = pytest.mark.sglang

ORACLE = """
import json, sys
from sglang.srt.server_args import prepare_server_args
verdicts = []
for argv in json.load(sys.stdin):
    try:
        args = prepare_server_args(argv)
        args.resolve_once()
        args.check_server_args()
        verdicts.append(None)
    except (AssertionError, ValueError) as error:
        verdicts.append(repr(error))
print("\\n" + json.dumps(verdicts))
"""
#: Words of each rule's message. Every one must be the only finding of some generated layout.
RULES = ("only with DP attention", "evenly", "with DP attention (", "attn-cp-size", "enable-dp-lm-head")
RULES += ("moe-dense-tp-size", "moe-dp-size", "chunked-prefill-size")


def layouts(count):
    pick = random.Random(4).choice
    for _ in range(count):
        tp = pick([2, 3, 4, 6, 8])
        flags = {"tp-size": tp, "pp-size": pick([1, 1, 1, 2]), "dp-size": pick([1, 1, 2, 3, 4])}
        # SGLang leaves an ep that does not divide tp to the model's load, which this cannot reach.
        flags["ep-size"] = pick([size for size in (1, 1, 2, tp) if tp % size == 0])
        flags |= pick([{}, {"enable-dp-attention": True}, {"enable-dp-attention": True}])
        extras = [{}, {"enable-dp-lm-head": True}, {"moe-dense-tp-size": pick([1, 2, tp])}, {"attn-cp-size": 2}]
        extras += [{"moe-dp-size": 2, "attn-cp-size": pick([1, 2, 2])}]
        extras += [{"page-size": 64, "chunked-prefill-size": pick([128, 192, 768])}]
        yield pick([1, 1, 2]), flags | pick(extras)


def test_parallelism_rules_agree_with_sglangs_validation(tmp_path):
    (tmp_path / "config.json").write_text((sglang.SHIM / "tiny-qwen3-config.json").read_text())
    cases = list(layouts(300))
    lines = [
        [f"--model-path={tmp_path}", "--device=cpu", "--attention-backend=torch_native", f"--nnodes={nodes}"]
        + [f"--{key}" if value is True else f"--{key}={value}" for key, value in flags.items()]
        for nodes, flags in cases
    ]
    command, env = [sglang.PYTHON, "-c", ORACLE], os.environ | sglang.VARIABLES
    done = subprocess.run(command, input=json.dumps(lines), env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-2000:]
    verdicts, alone = json.loads(done.stdout.splitlines()[-1]), []
    for (nodes, flags), theirs in zip(cases, verdicts, strict=True):
        roles = {"prefill": None, "decode": None, "agg": {"workers": 1, "nodes": nodes, "args": flags}}
        ours = said(changed(SGLANG, roles=roles, resources={"gpu_type": None, "gpus_per_node": 64}))
        assert bool(ours) == bool(theirs), (nodes, flags, theirs, ours)
        alone += [ours[0].message] if len(ours) == 1 else []
    assert verdicts.count(None) > 50
    assert [rule for rule in RULES if not any(rule in message for message in alone)] == []


def test_a_recorded_fork_is_held_to_its_own_flags(pdctl, tmp_path):
    fork = tmp_path / "fork.py"
    fork.write_text(
        "import sys\n"
        "from sglang.srt.server_args import ServerArgs\n"
        "stock = ServerArgs.add_cli_args\n"
        "def forked(parser):\n"
        "    stock(parser)\n"
        "    action = parser._option_string_actions['--rl-on-policy-target']\n"
        "    action.choices = [*action.choices, 'xorl']\n"
        "ServerArgs.add_cli_args = forked\n"
        "source, sys.argv = sys.argv[2], sys.argv[2:]\n"
        "exec(source)\n"
    )
    flags = {"rl-on-policy-target": "xorl", "cuda-graph-max-bs": 8}
    write(tmp_path / "r.yaml", changed(SGLANG, roles={"decode": {"args": flags}}))

    def found():
        return [
            (d["severity"], d["code"])
            for d in pdctl("check", "r.yaml", "--json", status=None).objects
            if d["severity"] != "note"
        ]

    assert found() == [("warning", "unknown-choice")]
    variables = " ".join(f"{name}={value}" for name, value in sglang.VARIABLES.items())
    done = pdctl("record-flags", "/images/sglang.sqsh", "--json", "--run", f"env {variables} {sglang.PYTHON} {fork}")
    assert done.status == 0, done.err
    assert found() == [("error", "unknown-flag")]
    with open(done.objects[0]["file"]) as file:
        record = json.load(file)
    catalogue = shipped(find_engine("sglang").flag_source)
    assert {name for flag in record["flags"] for name in flag["names"]} == set(
        catalogue.names(catalogue.bit_of(sglang.RELEASE))
    )
    assert any("router-mode" in flag["names"] for flag in record["dynamo"])
