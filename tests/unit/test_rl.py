"""Rollout dumps, and what is planned or refused for a trainer."""

import json
import os
import pickle
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.pipeline import plan_all
from launcher.programs.bench import dumps
from launcher.programs.bench.dumps import BadDump, read_dump, rollouts_of
from tests.support.dumps import SAMPLES, write_dump
from tests.support.recipes import MASTER, REPO, SGLANG, STORE, argv, changed, env, flag, plan_of, process, said, site

NATIVE = changed(SGLANG, frontend={"type": "sglang-router"})
AGG = changed(NATIVE, roles={"prefill": None, "decode": None, "agg": {"workers": 2, "gpus": 4, "args": {"tp-size": 4}}})
OUTPUT_MASTER = MASTER | {"options": {"output_store": True}}
WRITES_OUTPUTS = {"args": {"output-store-backend": "mooncake"}}


def trainer(framework, *words, nodes=1):
    return {
        "name": "t",
        "type": "trainer",
        "nodes": nodes,
        "options": {"framework": framework},
        "command": ["x", *words],
    }


class Hostile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_dump_gives_prompts_and_lengths_and_runs_nothing(tmp_path):
    samples = [sample | {"metadata": Hostile(str(tmp_path / "ran"))} for sample in SAMPLES]
    found = read_dump(write_dump(tmp_path / "0.pt", {"samples": samples}))
    assert [(list(s.prompt), s.response_length) for s in found[2:]] == [([400] * 40, 9), ([500, 501], 0)]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"state_dict": {}}, "no list of samples"),
        ({"samples": [{"tokens": [1], "response_length": 2}]}, "sample 0"),
        ({"samples": [{"tokens": ["a", 1], "response_length": 1}]}, "not token ids"),
        (pickle.dumps({"samples": SAMPLES}, 2)[:-20], "damaged"),
        (b"\x80\x02N" + pickle.LONG_BINPUT + b"\xff\xff\xff\x7f.", "memory|no list of samples"),
    ],
    ids=["foreign", "length", "ids", "cut pickle", "memo bomb"],
)
def test_a_bad_dump_says_what_is_wrong(tmp_path, content, words):
    with pytest.raises(BadDump, match=words):
        read_dump(write_dump(tmp_path / "0.pt", content))


def test_truncated_oversized_and_foreign_files_stop_the_launch(pdctl):
    whole = open(write_dump(pdctl.cwd / "cut.pt"), "rb").read()  # noqa: SIM115
    (pdctl.cwd / "cut.pt").write_bytes(whole[: len(whole) // 2])
    with zipfile.ZipFile(pdctl.cwd / "big.pt", "w") as archive:
        archive.writestr("a/data.pkl", b"")
        archive.infolist()[0].file_size = dumps.MAX_PICKLE_BYTES + (1 << 20)
    with zipfile.ZipFile(pdctl.cwd / "other.pt", "w") as archive:
        archive.writestr("readme", "")
    for name, words in [
        ("cut", "cut short"),
        ("big", "limit is 512"),
        ("other", "not one that torch"),
        ("no", "exist"),
    ]:
        recipe = changed(
            SGLANG, model={"path": "hf:a/b", "container": "i"}, benchmark={"type": "replay", "dump": f"{name}.pt"}
        )
        error = pdctl("launch", "-f", pdctl.write("r.yaml", recipe), status=1).err
        assert words in error
        assert f"dump: {name}.pt" in error
    assert not (pdctl.cwd / "outputs").exists()


@given(st.data())
def test_a_damaged_pickle_is_read_or_refused(data):
    damaged = bytearray(pickle.dumps({"samples": SAMPLES[2:]}, 2))
    # Opcodes that take a size are left to the test of the confined reader.
    opcodes = st.sampled_from(b"()]}0.KNRabcehqstu\x81\x85\x88")
    for _ in range(data.draw(st.integers(1, 4))):
        damaged[data.draw(st.integers(2, len(damaged) - 1))] = data.draw(opcodes)
    try:
        assert all(length >= 0 for _, length in dumps.samples_in(bytes(damaged)))
    except BadDump as error:
        assert str(error)


def test_a_missing_rollout_falls_back_to_file_0_and_an_evaluation_never_does(tmp_path):
    for name in ("0", "2", "eval_0"):
        (tmp_path / f"{name}.pt").touch()
    found = rollouts_of(f"{tmp_path}/{{rollout_id}}.pt", 3, evaluations=True)
    assert [(r.label, os.path.basename(r.path), r.fell_back) for r in found] == [
        ("0", "0.pt", False),
        ("eval_0", "eval_0.pt", False),
        ("1", "0.pt", True),
        ("2", "2.pt", False),
    ]
    literal = rollouts_of(f"{tmp_path}/2.pt", 2, evaluations=True)
    assert [(r.label, r.fell_back) for r in literal] == [("0", False), ("1", False)]


def test_a_trainer_gets_its_flags_on_its_pool_once_the_deployment_is_ready():
    plan = plan_of(changed(NATIVE, services=[trainer("miles")]))
    assert (process(plan, "t").node, plan.benchmark.until) == (2, ("t",))
    assert "canary" in process(plan, "t").after
    assert env(plan, "t")["PDCTL_TRAINER_FLAGS"] == (
        "--rollout-external-engine-addrs <node0.ip>:6100 <node1.ip>:6100 "
        "--rollout-num-gpus 8 --rollout-num-gpus-per-engine 4 --rollout-external-router-pd"
    )


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        (changed(SGLANG, services=[trainer("slime")]), "SGLang's own API"),
        (
            changed(NATIVE, roles={"decode": {"gpus": 8, "args": {"tp-size": 8}}}, services=[trainer("miles")]),
            "one size",
        ),
        (changed(NATIVE, services=[trainer("miles", nodes=None)]), "kills every process"),
        (changed(NATIVE, services=[trainer("slime", "--prefill-num-servers=1")]), "did not launch"),
        (changed(NATIVE, roles={"decode": WRITES_OUTPUTS}, services=[MASTER, STORE]), "disaggregation"),
        (changed(AGG, roles={"agg": WRITES_OUTPUTS}), "needs a Mooncake master and store services"),
        (changed(AGG, services=[OUTPUT_MASTER, STORE, trainer("miles")]), "did not launch itself"),
        (
            changed(
                SGLANG,
                roles=None,
                frontend={"type": "none"},
                services=[OUTPUT_MASTER, STORE, trainer("miles", "--save-debug-rollout-data")],
            ),
            "references are not valid after the run",
        ),
        (changed(NATIVE, health_check={"slot_leak_probe": True}), "aggregated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_trainer_would_refuse_is_refused_at_planning(recipe, words):
    (error,) = said(recipe)
    assert words in error.message


def test_each_engine_gets_its_own_nodes_store_settings_and_its_buffer_is_counted():
    args = WRITES_OUTPUTS["args"] | {"output-store-backend-extra-config": {"key_prefix": "run/"}}
    store = changed(STORE, env={"MOONCAKE_PROTOCOL": "rdma"})
    plan = plan_of(changed(AGG, roles={"agg": {"args": args}}, services=[MASTER, store]))
    assert json.loads(flag(plan, "agg-1", "--output-store-backend-extra-config")) == {
        "master_server_address": "<node0.ip>:8700",
        "metadata_server": "P2PHANDSHAKE",
        "local_hostname": "<node1.ip>",
        "local_buffer_size": 2 << 30,
        "protocol": "rdma",
        "device_name": "<node1.rdma_devices>",
        "key_prefix": "run/",
    }
    assert env(plan, "store")["MOONCAKE_TE_META_DATA_SERVER"] == "P2PHANDSHAKE"
    assert [pinned.bytes for pinned in plan.host_memory if pinned.node == 1] == [2 << 30]


def test_the_shipped_recipe_leaves_slimes_placeholder_alone():
    (topology,) = plan_all([str(REPO / "recipes/rl/slime-forge-load.yaml")], site())
    assert "'/dumps/rollout_data/{rollout_id}.pt'" in argv(topology.plan, "slime")[-1]


def test_a_trainers_start_is_said_to_have_no_effect():
    (warning,) = said(changed(NATIVE, services=[trainer("miles") | {"start": "before_workers"}]), "warning")
    assert "start" in warning.message and warning.code == "no-effect"
