"""What can be tested of `check.py` without a GPU."""

from tests.gpu.check import judge, recipes
from tests.support.recipes import plan_of, said


def test_its_recipes_are_sound():
    both = recipes("hf:example/model", {}).values()

    assert [[worker.name for worker in plan_of(one, local=True).workers] for one in both] == [
        ["agg-0"],
        ["prefill-0", "decode-0"],
    ]
    assert [said(one, "warning", local=True) for one in both] == [[], []]


def test_it_passes_only_equal_answers_that_depend_on_the_prompt():
    assert judge(["a", "b"], ["a", "b"]) is None
    assert "1 of 2 answers differ" in judge(["a", "b"], ["a", "c"])
    assert "one answer to every prompt" in judge(["a", "a"], ["a", "a"])
