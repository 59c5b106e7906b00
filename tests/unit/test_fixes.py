"""Whoever follows a fix gets a recipe that passes: for each row of the tables, and each way that its fix offers."""

import pytest

from launcher.checks.assertions import releases_with
from launcher.checks.flags.catalogue import shipped
from tests.support.assertions import breaking
from tests.support.fixes import IMAGES, alternatives, followed, role_in
from tests.support.recipes import text_of
from tests.unit.test_checks import job
from tests.unit.test_faults import TRIGGERS, ends_of, faulty
from tests.unit.test_settings_together import DEEPEP, ROWS, found, recipe_of

#: These say that a setting is left with nothing to do, which breaks nothing.
LEFT_OVER = {"no-effect", "idle-gpus", "cache-tier-off", "store-unused"}


def problems(recipe):
    return [d for d in found(recipe) if d.severity == "error" or d.code not in LEFT_OVER]


def assert_mends(recipe, diagnostic, steps):
    """A recipe may have other faults. A fix need not mend those, but may add none."""
    others = {d.message for d in problems(recipe)} - {diagnostic.message}
    mended = followed(recipe, role_in(recipe, diagnostic), steps)
    assert [d.message for d in problems(mended) if d.message not in others] == [], (steps, text_of(mended))


def assert_each_way_mends(recipe, diagnostic):
    for steps in alternatives(diagnostic.fix):
        assert_mends(recipe, diagnostic, steps)


@pytest.mark.parametrize(("engine", "row"), ROWS, ids=[row.when for _, row in ROWS])
def test_the_fix_of_an_assertion(engine, row):
    versions = (
        ["0.5.21"] if row.by else shipped(engine.flag_source).versions(releases_with(row, shipped(engine.flag_source)))
    )
    for version in {versions[0], versions[-1]}:
        recipe = recipe_of(engine, breaking(row), IMAGES.get(engine.name, "image{}").format(version))
        said = [d for d in found(recipe) if d.code == "conflicting-flags"]
        assert said
        for diagnostic in said:
            assert_each_way_mends(recipe, diagnostic)


@pytest.mark.parametrize(("engine", "fault", "when"), TRIGGERS, ids=[f"{f.source[-12:]} {w}" for _, f, w in TRIGGERS])
def test_the_fix_of_a_fault(engine, fault, when):
    for image in ends_of(engine, fault):
        recipe = faulty(engine, fault, when, image)
        (said,) = [d for d in found(recipe) if fault.effect in d.message]
        assert_each_way_mends(recipe, said)


@pytest.mark.parametrize("version", ["0.5.10", "0.5.16", "0.5.17", "0.5.21"])
@pytest.mark.parametrize("runner", ["flashinfer_trtllm", "flashinfer_cutedsl"])
@pytest.mark.parametrize("mode", ["auto", "normal", "low_latency"])
def test_no_fix_leads_a_prefill_to_deepep_with_cutedsl(version, runner, mode):
    flags = DEEPEP | {"moe-runner-backend": runner, "deepep-mode": mode, "quantization": "modelopt_fp4"}
    recipe = job(flags | {"chunked-prefill-size": 32768}, {"quantization": "modelopt_fp4"})
    recipe["model"]["container"] = IMAGES["sglang"].format(version)
    assert problems(recipe)
    for diagnostic in problems(recipe):
        if diagnostic.code != "buffer-too-small":
            assert_each_way_mends(recipe, diagnostic)
        elif runner == "flashinfer_cutedsl":
            assert diagnostic.fix == "lower chunked-prefill-size"
