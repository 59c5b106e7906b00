"""Every public recipe plans as srtctl placed it, and keeps its plan and its comments through `migrate`."""

import re
from collections import Counter

from launcher.compiler.migration import migrate
from launcher.recipe import yamlfile
from launcher.recipe.cluster import Site
from launcher.recipe.load import recipe_files


def test_public_plans(score):
    assert score("plans", "public") == "plans: 3782 of 3782"


def test_schema_2_plans(score):
    assert score("plans", "schema2") == "plans: 18 of 18"


def comments(text):
    return Counter(comment.rstrip() for comment in re.findall(r"(?<!\S)#.*", text))


def test_migration_keeps_every_plan_and_comment(shared):
    proven = 0
    for name in recipe_files(str(shared / "cases/public")):
        file = yamlfile.read(name)
        # This compiles both texts, and raises unless their plans are equal.
        text, plans = migrate(file, Site())
        proven += plans
        assert re.search("^schema: 2$", text, re.MULTILINE), name
        assert comments(text) == comments(file.text), name
    assert proven >= 3782
