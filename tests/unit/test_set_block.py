"""`--set` takes a whole block in braces, and messages quote blocks and lists as YAML."""

import pytest

from launcher.diagnostics import Refusal
from launcher.recipe.edits import parse_edits
from launcher.tune.vary.combinations import _of_key
from tests.support.recipes import SGLANG, SHORT_BENCHMARK, changed, env, flag, plan_of, said, topologies

RECIPE = changed(SGLANG, benchmark=SHORT_BENCHMARK)


def test_a_block_is_replaced_whole_and_later_edits_apply_to_it():
    block = "benchmark={type: sessions, sessions: {first: 768, turns: [4, 12]}, concurrencies: [4]}"
    (topology,) = topologies(RECIPE, edits=parse_edits([block, "benchmark.concurrencies=[8]"]))
    assert dict(topology.loaded.written["benchmark"]).keys() == {"type", "sessions", "concurrencies"}
    assert (topology.plan.benchmark.type, topology.plan.benchmark.concurrencies) == ("sessions", (8,))
    assert [d for d in topology.diagnostics if d.code == "edit"] == []


def test_values_keep_their_spelling_and_json_for_a_program_stays_text():
    json = '{"a":  1.10}'
    sets = ["environment={VERSION: 1.10}", f"roles.decode.env.B={json}"]
    plan = plan_of(RECIPE, edits=parse_edits([*sets, f"roles.decode.args.json-model-override-args={json}"]))
    assert (env(plan, "decode-0")["VERSION"], env(plan, "decode-0")["B"]) == ("1.10", json)
    assert flag(plan, "decode-0", "--json-model-override-args") == json


@pytest.mark.parametrize(
    ("key", "is_block"),
    [
        *((key, True) for key in ("sweep", "services[0].env", "benchmark[1]", "backend.sglang_config.decode")),
        *(
            (key, False)
            for key in ("benchmark.command", "backend.sglang_config.decode.x", "backend.decode_environment.X")
        ),
    ],
)
def test_the_key_decides_what_braces_mean(key, is_block):
    (edit,) = parse_edits([f"{key}={{a: 1}}"])
    assert edit.value == ({"a": 1} if is_block else "{a: 1}")


def test_vary_takes_several_blocks():
    assert [edit.value for (edit,) in _of_key("environment={A: c},{A: d, B: e}")] == [{"A": "c"}, {"A": "d", "B": "e"}]


def test_keys_that_a_block_drops_are_named():
    (warning,) = (
        d for d in said(RECIPE, "warning", edits=parse_edits(["roles.decode.args={dp-size: 4}"])) if d.code == "edit"
    )
    assert warning.message == "--set roles.decode.args replaces the whole block, and so drops tp-size"


@pytest.mark.parametrize(
    ("value", "problem"),
    [("{type: a", "not valid YAML"), ("{type:a}", "colon and space"), ("{type=a}", "colon"), ("{a: 1, a: 2}", "twice")],
)
def test_a_block_that_cannot_be_read_says_why(value, problem):
    with pytest.raises(Refusal, match=problem):
        parse_edits([f"benchmark={value}"])


def test_lists_and_mappings_are_quoted_as_a_recipe_spells_them():
    assert "schema is {a: [b, true, null]}," in said(changed(RECIPE, schema={"a": ["b", True, None]}))[0].message
    swept = changed(RECIPE, sweep={"x": [["a", "1"], ["b"]]}, roles={"decode": {"extra_args": "{x}"}})
    assert [one.loaded.source.variant for one in topologies(swept)] == ["sweep:x=['a', '1']", "sweep:x=['b']"]
    assert [one.loaded.name for one in topologies(swept, "sweep:x=['b']")] == ["test_x['b']"]
