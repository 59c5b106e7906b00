"""Every public recipe plans as srtctl placed it, and keeps its plan and its comments through `migrate`."""

import os
import re
from collections import Counter

from launcher.compiler.assemble import secrets_of
from launcher.compiler.build import Mode, RunningPlan
from launcher.compiler.migration import migrate
from launcher.pipeline import plan_all, plan_one
from launcher.recipe import yamlfile
from launcher.recipe.cluster import Site
from launcher.recipe.load import load_yaml, recipe_files
from launcher.runtime.live.changes import changes
from launcher.submit.origin import origin_of, stand_ins_in


def test_public_plans(score):
    assert score("plans", "public") == "plans: 3782 of 3782"


def test_schema_2_plans(score):
    assert score("plans", "schema2") == "plans: 18 of 18"


def comments(text):
    return Counter(comment.rstrip() for comment in re.findall(r"(?<!\S)#.*", text))


def test_migration_keeps_every_plan_and_comment(shared):
    files = map(yamlfile.read, recipe_files(str(shared / "cases/public")))
    # Migration tells no number from another but 0, so files that differ only in other numbers are one case.
    distinct, proven = {re.sub("[1-9][0-9]*", "1", file.text): file for file in files}.values(), 0
    for file in distinct:
        # This compiles both texts, and raises unless their plans are equal.
        text, plans = migrate(file, Site())
        proven += plans
        assert re.search("^schema: 2$", text, re.MULTILINE), file.name
        assert comments(text) == comments(file.text), file.name
    assert proven >= len(distinct) > 500


def test_an_update_that_changes_nothing_restarts_nothing(shared):
    """It goes through the text that the job stores, with stand-ins for secrets, and through the job's own placement."""
    site, compared = Site(), 0
    for name in recipe_files(str(shared / "cases/public"))[:: int(os.environ.get("PDCTL_TEST_STEP", "25"))]:
        topology = next(plan_all([name], site, guess_local=False))
        if topology.status != "ok":
            continue
        carriers = [(value, carrier) for carrier, value in secrets_of(topology.loaded.source, site).items()]
        text, first = origin_of(topology, topology.plan, carriers).recipe, topology.plan
        (loaded,) = load_yaml(yamlfile.parse(text, name))
        again = plan_one(loaded, site, Mode(earlier=RunningPlan(first, tuple(stand_ins_in(text).items()))))
        assert again.status == "ok", name
        found = changes(first, {process.name for process in first.steps}, again.plan)
        assert (found.stop, found.start) == ((), ()), name
        compared += 1
    assert compared > 20
