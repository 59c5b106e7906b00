"""The host pool that SGLang's decode workers pin without being asked."""

import json

import pytest

from tests.support.recipes import SGLANG, changed, plan_of, said, site

#: Qwen3-8B's shape.
CONFIG = {
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40960,
}


def recipe(folder, flags=None, config=None, image="/images/sglang.sqsh"):
    (folder / "config.json").write_text(json.dumps(CONFIG | (config or {})))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {"total_size": 16 * 10**9}}))
    role = {"workers": 1, "gpus": 1, "args": {"max-total-tokens": 81920}}
    roles = {"prefill": role, "decode": changed(role, args=flags or {})}
    return changed(
        SGLANG, model={"path": str(folder), "container": image}, resources={"gpu_type": "h100", "gpus_per_node": 1}
    ) | {"roles": roles}


def pinned_gb(recipe):
    return {pinned.owner: pinned.bytes / 1e9 for pinned in plan_of(recipe).host_memory}


@pytest.mark.parametrize(
    ("flags", "gb"),
    [
        # SGLang 0.5.21 logged 6.06 GB for this on an H100.
        ({}, 6.06),
        ({"context-length": 4096}, 2.42),
        ({"kv-cache-dtype": "fp8_e4m3"}, 3.02),
        ({"hicache-ratio": 2}, 24.16),
        ({"hicache-size": 50}, 50),
    ],
)
def test_its_size(tmp_path, flags, gb):
    assert pinned_gb(recipe(tmp_path, flags)) == {"decode-0": pytest.approx(gb, rel=0.01)}
    assert "cache-tier-off" not in [d.code for d in said(recipe(tmp_path, flags), "warning")]


@pytest.mark.parametrize(
    "change",
    [
        {"flags": {"disaggregation-decode-retraction-backup": "cpu_tensor"}},
        {"flags": {"disaggregation-decode-enable-radix-cache": True}},
        {"config": {"kv_lora_rank": 512}},
        {"config": {"linear_num_key_heads": 16}},
        {"image": "lmsysorg/sglang:v0.5.16"},
    ],
)
def test_there_is_none(tmp_path, change):
    assert pinned_gb(recipe(tmp_path, **change)) == {}


def test_one_that_does_not_fit_is_a_warning(tmp_path):
    (warning,) = said(recipe(tmp_path, {"hicache-size": 500}), "warning", at=site(host_memory="256GiB"))

    assert (warning.code, warning.excerpt.strip()) == ("host-memory", "hicache-size: 500")
