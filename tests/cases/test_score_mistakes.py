"""Recipes with one mistake each, and clean controls."""

import contextlib
import json

import pytest

from tests.support.fixes import NotMechanical, alternatives
from tests.support.recipes import topologies
from tests.unit.test_fixes import assert_mends, problems


def test_every_mistake_is_caught_and_no_control_is(score):
    assert score("mistakes", "mistakes") == "mistakes: 23 of 23"


def test_every_reported_mistake_is_caught_and_no_control_is(score):
    assert score("mistakes", "reported/mistakes") == "mistakes: 12 of 12"


def test_every_fault_of_a_release_is_caught_and_no_control_is(score):
    assert score("mistakes", "engine-faults/mistakes") == "mistakes: 20 of 20"


@pytest.mark.parametrize(
    ("cases", "count"), [("mistakes", 7), ("reported/mistakes", 13), ("engine-faults/mistakes", 15)]
)
def test_following_a_mistakes_fix_mends_it(shared, cases, count):
    """A fix that leaves a choice to its reader is passed over. The count is of the ways that were followed."""
    followed_ways = 0
    for case in json.loads((shared / "cases" / cases / "cases.json").read_text()):
        loaded = topologies((shared / "cases" / cases / case["file"]).read_text())[-1].loaded
        recipe = json.loads(json.dumps(loaded.source.document)) | {"schema": 2}
        for diagnostic in problems(recipe) if loaded.recipe else ():
            for steps in alternatives(diagnostic.fix):
                with contextlib.suppress(NotMechanical):
                    assert_mends(recipe, diagnostic, steps)
                    followed_ways += 1
    assert followed_ways >= count
