"""What InferenceX's recipes do that others do not: they leave the model out, and give GPUs for each node."""

import pytest

from tests.support.recipes import SGLANG, changed, plan_of, said


def with_prefills(workers, indices):
    prefill = {"workers": workers, "gpus": 2, "gpu_indices": indices, "args": {"tp-size": 2}}
    return changed(SGLANG, roles={"prefill": prefill})


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_every_node_repeats_the_lists_of_gpus(workers):
    slots = [w.slots[0] for w in plan_of(with_prefills(workers, [[0, 2], [1, 3]])).workers if w.role == "prefill"]
    expected = [(0, (0, 2)), (0, (1, 3)), (1, (0, 2)), (1, (1, 3)), (2, (0, 2))]
    assert [(slot.node, slot.gpus) for slot in slots] == expected[:workers]


@pytest.mark.parametrize("indices", [[[0, 2], [1, 3], [0, 1]], [[0, 2], [2, 3]], [[0, 2], [1]], [[0, 2], 1]])
def test_lists_that_are_neither_for_each_worker_nor_for_a_node_are_refused(indices):
    assert [d.code for d in said(with_prefills(4, indices))] == ["placement"]


def test_a_missing_model_is_explained():
    (error,) = said(changed(SGLANG, model=None))
    assert "harness fills it in" in error.fix
    assert "harness" not in said(changed(SGLANG, model={"path": None}))[0].fix
