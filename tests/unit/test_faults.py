"""The table of faults of particular releases: each row at its ends and just outside, and how an image is known."""

from datetime import timedelta

import pytest

from launcher.checks.faults import table
from launcher.checks.flags.catalogue import numbers_of, shipped
from launcher.engines.base import find_engine
from tests.support.assertions import meeting_all
from tests.support.fixes import IMAGES
from tests.support.recipes import changed, said, text_of, topologies, write
from tests.unit.test_checks import in_schema_1, job
from tests.unit.test_settings_together import found, recipe_of

TRIGGERS = [(find_engine(name), f, when) for f in table().faults for name in f.engines for when in f.triggers]
SGLANG, NIGHTLY = IMAGES["sglang"].format, "lmsysorg/sglang:nightly-dev-cu13-{}-0a1b2c3d".format
DSPARK, DFLASH = {"speculative-algorithm": "DSPARK"}, {"speculative-algorithm": "DFLASH"}
DFLASH |= {"speculative-draft-model-path": "/draft"}
EAGLE = {"speculative-algorithm": "NEXTN"}
MAMBA = {"mamba-scheduler-strategy": "extra_buffer", "max-running-requests": 48}
SPLIT = {"enable-dsa-cache-layer-split": True, "enable-hierarchical-cache": True}


def faulty(engine, fault, when, image):
    settings = meeting_all(when)
    recipe = recipe_of(
        engine, settings, image + (f"-cu{int(float(fault.cuda_below) * 10) - 1}" if fault.cuda_below else "")
    )
    for name, role in recipe["roles"].items():
        role["args"] = role.get("args", {}) | (meeting_all(fault.prefill) if name == "prefill" else {})
        role["args"] |= {"tensor-parallel-size": 4} | {k: v for k, v in settings.items() if k == "quantization"}
        role["args"] |= DFLASH if role["args"].get("speculative-algorithm") == "DFLASH" else {}
    version = fault.dynamo and (fault.dynamo[1] or fault.dynamo[0])
    return changed(recipe, dynamo={"install": True, "source": {"pypi": version}}) if version else recipe


def ends_of(engine, fault):
    """Return the first and the last image that have a fault."""
    releases = fault.releases or ([] if fault.days else [None])
    newest = shipped(engine.flag_source).stored.releases[-1]
    images = [IMAGES[engine.name].format(version or newest) for version in releases]
    return images + [NIGHTLY(f"{day:%Y%m%d}") for day in fault.days or () if day]


def beside(engine, fault):
    """Return the images just before and after."""
    catalogue = shipped(engine.flag_source)
    versions, (first, last) = catalogue.versions(catalogue.everything), fault.releases or (None, None)
    before = [version for version in versions if first and numbers_of(version) < numbers_of(first)]
    after = [version for version in versions if last and numbers_of(version) > numbers_of(last)]
    days = [day + timedelta(step) for day, step in zip(fault.days or (), (-1, 1), strict=False) if day]
    return [*map(IMAGES[engine.name].format, before[-1:] + after[:1]), *(NIGHTLY(f"{day:%Y%m%d}") for day in days)]


@pytest.mark.parametrize(("engine", "fault", "when"), TRIGGERS, ids=[f"{f.source[-12:]} {w}" for _, f, w in TRIGGERS])
def test_a_row_holds_from_its_first_release_to_its_last(engine, fault, when):
    def severities(image):
        return [d.severity for d in found(faulty(engine, fault, when, image)) if fault.effect in d.message]

    assert fault.source.startswith("https://")
    assert {image: severities(image) for image in ends_of(engine, fault)} == {
        image: [fault.severity] for image in ends_of(engine, fault)
    }
    assert [image for image in beside(engine, fault) if severities(image)] == []


def stated(version, image="/images/any.sqsh", **more):
    return {"image": image, "identity": {"frameworks": {"sglang": version} | more}}


def with_dynamo(image, **source):
    return job(image=image, dynamo={"install": True, "source": source})


def loaded(recipe, concurrency):
    return changed(recipe, benchmark={"concurrencies": [concurrency]})


#: The severity, a word on the line, and the recipe.
CASES = [
    ("error", "DSPARK", job(d=DSPARK, **stated("0.5.16"))),
    ("error", "DSPARK", job(d=DSPARK, identity={"container": {"image": SGLANG("0.5.16-cu130")}})),
    ("error", "DSPARK", job(d=DSPARK, **stated("0.5.16.dev20260720"))),
    ("error", "DSPARK", job(d=DSPARK, **stated("nightly-dev-cu13-20260720-0a1b2c3d"))),
    ("error", "DSPARK", job(d=DSPARK, image="nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.4.2")),
    ("error", "DSPARK", job(d=DSPARK, decode={"container": SGLANG("0.5.16")}, image=SGLANG("0.5.21"))),
    ("error", "DSPARK", in_schema_1(job(d={"speculative_algo": "DSPARK"}, image=SGLANG("0.5.16")))),
    ("warning", "DSPARK", job(d=DSPARK, **stated("0.0.0.dev1+g0a1b2c3.d20260720"))),
    ("warning", "DSPARK", job(d=DSPARK, **stated("0.5.16", "lmsysorg/sglang:some-model"))),
    ("warning", "DSPARK", job(d=DSPARK, image=SGLANG("0.5.16-my-fork"))),
    ("warning", "DSPARK", job(d=DSPARK, image=SGLANG("0.5.16"), setup_script="patch.sh")),
    (None, "", job(d=DSPARK)),
    (None, "", job(DSPARK, image=SGLANG("0.5.16"))),
    ("error", "DFLASH", job(d=DFLASH, image=NIGHTLY(20260801))),
    ("warning", "DFLASH", job(d=DFLASH, image=NIGHTLY(20260901))),
    (None, "", job(d=DFLASH, image=NIGHTLY(20260910))),
    ("warning", "split", job(SPLIT)),
    (None, "", job(SPLIT | {"hicache-mem-layout": "layer_first"})),
    (None, "", job(DSPARK | {"dcp-size": 4}, DSPARK | {"dcp-size": 4}, image=SGLANG("0.5.18"))),
    ("warning", "NEXTN", job(d=EAGLE, image=SGLANG("0.5.6.post2"))),
    (None, "", job(d=EAGLE, model={"path": "/models/DeepSeek-R1", "container": SGLANG("0.5.7")})),
    (None, "", job(d=EAGLE | {"attention-backend": "trtllm_mla"}, image=SGLANG("0.5.7"))),
    ("warning", "mamba", loaded(job(d=MAMBA, image=SGLANG("0.5.10.post1")), 17)),
    (None, "", loaded(job(d=MAMBA, image=SGLANG("0.5.10.post1")), 16)),
    (None, "", loaded(job(d=MAMBA | {"max-running-requests": 32}, image=SGLANG("0.5.10")), 32)),
    ("error", "wheel", with_dynamo(SGLANG("0.5.20"), wheel="1.3.0.dev20260720")),
    ("error", "rev", with_dynamo(SGLANG("0.5.20"), rev="v1.4.2")),
    ("error", "container", with_dynamo(SGLANG("0.5.20"))),
    ("error", "dynamo", job(**stated("0.5.19", dynamo="1.4.2"))),
    (
        "warning",
        "rev",
        changed(with_dynamo(SGLANG("0.5.20"), rev="0a1b2c3"), identity={"frameworks": {"dynamo": "1.4.2"}}),
    ),
    (None, "", with_dynamo(SGLANG("0.5.20"), rev="0a1b2c3")),
    (None, "", with_dynamo(SGLANG("0.5.20"), wheel="1.5.0.dev20260902")),
    (None, "", with_dynamo("/images/any.sqsh", pypi="1.1.0")),
    (None, "", changed(with_dynamo(SGLANG("0.5.20"), pypi="1.1.0"), frontend={"type": "sglang-router"})),
    ("warning", "container", job(engine="vllm", image="vllm/vllm-openai:v0.17.1", resources={"gpu_type": "gb300"})),
    ("warning", "container", job(image="/images/sglang-cu129.sqsh", resources={"gpu_type": "b300"})),
    ("warning", "container", job(resources={"gpu_type": "gb300"}, **stated("0.5.9+cu129"))),
    (None, "", job(engine="vllm", image="vllm/vllm-openai:v0.21.0", resources={"gpu_type": "gb300"})),
    (None, "", job(image="lmsysorg/sglang:dev-cu13", resources={"gpu_type": "gb300"})),
    (None, "", job(image="lmsysorg/sglang:dev-cu12")),
    (None, "", job(image=SGLANG("0.5.9-cu129"))),
]


@pytest.mark.parametrize(("severity", "word", "recipe"), CASES)
def test_a_fault_is_as_sure_as_what_is_known_of_the_image(severity, word, recipe):
    faults = [d for d in found(recipe) if d.code == "engine-fault"]
    assert [d.severity for d in faults] == ([severity] if severity else [])
    assert all(word in text_of(recipe).split("\n")[d.line - 1] for d in faults)


def test_a_fix_spells_flags_as_the_recipe_does_and_leaves_out_what_it_has():
    flags = {"mamba_scheduler_strategy": "extra_buffer", "disable_radix_cache": True}
    assert [d.fix for d in found(job(d=flags, image=SGLANG("0.5.8")))] == ["remove mamba_scheduler_strategy"]


@pytest.mark.parametrize(("config", "count"), [({"kv_lora_rank": 512}, 0), ({"num_attention_heads": 8}, 1)])
def test_a_models_config_beats_its_name(tmp_path, config, count):
    (tmp_path / "deepseek").mkdir()
    write(tmp_path / "deepseek/config.json", str(config).replace("'", '"'))
    recipe = job(d=EAGLE, model={"path": str(tmp_path / "deepseek"), "container": SGLANG("0.5.7")})
    assert sum(d.code == "engine-fault" for d in said(recipe, "warning")) == count


@pytest.mark.parametrize(
    "version", ["", "nightly", "1.2", "9" * 40 + ".1.1", "0.5.16.dev20269999", "²." * 3, "0.5.16+"]
)
def test_no_version_crashes_a_rule(version):
    for recipe in (job(d=DSPARK, **stated(version, dynamo=version)), with_dynamo(SGLANG(version), pypi=version)):
        assert all(d.fix for topology in topologies(recipe) for d in topology.diagnostics)
