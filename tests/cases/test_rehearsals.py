"""Real recipes, unchanged, rehearsed on the lab."""

import pytest

pytestmark = pytest.mark.stack


@pytest.mark.parametrize(
    ("pattern", "nodes"),
    [
        ("public/**/disagg-gb300-1p1d-*_mooncake_store.yaml", ["2"]),
        ("public/**/8k1k_stp_maxtpt_1_mooncake_store.yaml", ["10"]),
        ("schema2/gb200-sglang-hicache-variants.yaml", ["4", "7"]),
    ],
)
def test_a_real_recipe_rehearses(shared, login, lab, pattern, nodes):
    (file,) = (shared / "cases").glob(pattern)
    runs = login.launch(file, "--rehearse", "--wait")

    assert [(lab.final_state(run), lab.field(run, "NumNodes")) for run in runs] == [("COMPLETED", n) for n in nodes]
    for run in runs:
        assert [(result["completed"], result["rehearsal"]) for result in run.results().values()] == [(16, True)]
        assert login.status(run)["rehearsal"]
        run.assert_nothing_left()
