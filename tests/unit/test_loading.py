"""From a file to Recipes: both schemas, variants, edits and the cluster file."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from launcher.diagnostics import Refusal
from launcher.pipeline import plan_all
from launcher.recipe.cluster import load_site
from launcher.recipe.edits import parse_edits
from launcher.recipe.load import load, split_selector
from tests.support.recipes import (
    MASTER,
    SGLANG,
    STORE,
    argv,
    changed,
    env,
    flag,
    plan_of,
    process,
    said,
    site,
    text_of,
    topologies,
    write,
)

SCHEMA_1 = """\
name: test
model: {path: /models/m, container: /images/sglang.sqsh, precision: fp8}
resources:
  gpu_type: GB200
  prefill_nodes: 1
  prefill_workers: 1
  decode_nodes: 1
  decode_workers: 1
dynamo: {install: false, event_plane: zmq}
frontend: {enable_multiple_frontends: false}
backend:
  mooncake_kv_store:
    env: {MOONCAKE_PROTOCOL: tcp}
  kv_events_config: {prefill: true}
  prefill_environment: {RATIO: 1.10, SWITCH: True}
  sglang_config:
    prefill: {tp_size: 4}
    decode: {tp_size: 4}
"""


def bundle(**variants):
    return {"schema": 2, "base": changed(SGLANG, schema=None), **variants}


def test_schema_1_gives_the_plan_of_its_schema_2_twin():
    store = {"MOONCAKE_PROTOCOL": "tcp"}
    twin = changed(
        SGLANG,
        dynamo={"event_plane": "zmq"},
        services=[MASTER],
        roles={
            "prefill": {"kv_events": True, "env": {"RATIO": "1.10", "SWITCH": "True"} | store},
            "decode": {"env": store},
        },
    )
    assert plan_of(SCHEMA_1) == plan_of(twin)


@pytest.mark.parametrize(
    ("old", "new", "line", "fix"),
    [
        ("prefill_nodes", "prefil_nodes", 5, "did you mean prefill_nodes?"),
        ("prefill_environment", "prefill_enviroment", 15, "did you mean prefill_environment?"),
        ("    decode:", "    decoder:", 18, "did you mean decode?"),
        ("model:", "modle:", 2, "did you mean model?"),
        ("install:", "gpus_per_node:", 9, "gpus_per_node belongs under resources; check its indentation"),
        ("decode_workers: 1", "decode_workers: many", 8, "write a whole number from 0 up to 4,096"),
        ("name: test", "name: test\nroles: {}", 2, "add `schema: 2` at the top"),
    ],
)
def test_a_wrong_key_or_value_has_its_line_and_fix(old, new, line, fix):
    assert [(d.file, d.line, d.fix) for d in said(SCHEMA_1.replace(old, new))] == [("r.yaml", line, fix)]


def test_all_errors_are_reported_at_once():
    errors = said(changed(SGLANG, slurm={"acount": "a"}, roles={"decod": {}}, environment={"A B": "c"}))
    assert sorted(error.code for error in errors) == ["bad-key", "unknown-key", "unknown-key"]


def test_a_schema_1_key_under_schema_2_names_its_replacement():
    (error,) = said(changed(SGLANG, resources={"decode_nodes": 1}))
    assert "roles.decode.nodes" in error.fix


def test_overrides_merge_delete_and_are_named():
    recipe = bundle(
        override_b={"roles": {"decode": {"workers": 2}}},
        override_a={"name": "own", "roles": {"prefill": {"gpus": 1, "args": {"tp-size": None}}}},
    )
    first, second = topologies(recipe)
    assert [(t.loaded.source.variant, t.plan.name, t.plan.nodes) for t in (first, second)] == [
        ("override_a", "own", 2),
        ("override_b", "test_b", 3),
    ]
    assert "--tp-size" not in argv(first.plan, "prefill-0")


@pytest.mark.parametrize(
    ("selector", "names"),
    [
        (None, ["test_a", "test_z_0", "test_z_1"]),
        ("base", ["test"]),
        ("zip_override_z", ["test_z_0", "test_z_1"]),
        ("zip_override_z[1]", ["test_z_1"]),
        ("*_a", ["test_a"]),
    ],
)
def test_selectors(selector, names):
    recipe = bundle(override_a={}, zip_override_z={"roles": {"decode": {"workers": [1, 2]}}})
    assert [topology.plan.name for topology in topologies(recipe, selector)] == names


def test_a_wrong_selector_and_uneven_zip_lists_are_errors():
    assert said(bundle(override_long={}), selector="override_lnog")[0].fix == "did you mean override_long?"
    uneven = bundle(zip_override_z={"name": ["a", "b", "c"], "roles": {"decode": {"workers": [1, 2]}}})
    assert "workers has 2 values but name has 3" in said(uneven)[0].message


def test_a_sweep_keeps_types_and_each_point_can_be_selected():
    args = {"enable-metrics": "{m}", "tokenizer-path": "/t/{w}/{other}"}
    recipe = changed(
        SGLANG, roles={"decode": {"workers": "{w}", "args": args}}, sweep={"w": [1, 2], "m": [True, False]}
    )
    points = topologies(recipe)
    assert [t.plan.name for t in points] == ["test_w1_mTrue", "test_w1_mFalse", "test_w2_mTrue", "test_w2_mFalse"]
    assert ["--enable-metrics" in argv(t.plan, "decode-0") for t in points] == [True, False, True, False]
    assert plan_of(recipe, selector="sweep:w=2,m=True") == points[2].plan
    assert flag(points[2].plan, "decode-0", "--tokenizer-path") == "/t/2/{other}"


def test_too_many_variants_are_refused_unexpanded():
    assert said(changed(SGLANG, sweep={f"p{n}": list(range(10)) for n in range(30)}))[0].code == "too-many-variants"


def test_edits_reach_every_variant():
    sets = ["roles.decode.env.A=1.10", 'roles.decode.args."x.y"={"a": 1}', "services[0].name=m"]
    recipe = bundle(override_a={"services": [MASTER]}, override_b={"services": [MASTER, STORE]})
    for topology in topologies(recipe, edits=parse_edits(sets, ["frontend", "absent.key"])):
        assert env(topology.plan, "decode-0")["A"] == "1.10"
        assert flag(topology.plan, "decode-0", "--x.y") == '{"a": 1}'
        assert {"m", "nginx"} <= {process.name for process in topology.plan.steps}


@given(st.text(alphabet="ab.[]0=\"' {:", max_size=14))
def test_any_edit_is_applied_or_refused(text):
    try:
        edits = parse_edits([text])
    except Refusal as error:
        assert error.diagnostics[0].fix
    else:
        (topology,) = topologies(SGLANG, edits=edits)
        assert topology.status == "error"


junk = st.sampled_from([None, 0, -1, 10**30, 1.5, True, "", "x", "{x}", "colocate", [], [1], [[]], {}, {"x": None}])


def paths_in(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [found for key, item in items for found in ((*path, key), *paths_in(item, (*path, key)))]


@given(st.data(), st.booleans(), junk)
def test_no_value_anywhere_causes_a_traceback(data, first_schema, value):
    recipe = yaml.safe_load(SCHEMA_1 if first_schema else text_of(changed(SGLANG, services=[MASTER, STORE])))
    *parents, last = data.draw(st.sampled_from(paths_in(recipe)))
    node = recipe
    for step in parents:
        node = node[step]
    node[last] = value
    (topology,) = topologies(recipe)
    assert topology.status == "ok" or all(d.line and d.fix for d in topology.diagnostics if d.severity == "error")


def test_folders_and_names_with_colons(tmp_path):
    (tmp_path / "a:b").mkdir()
    file = write(tmp_path / "a:b/r.yml", SGLANG)
    write(tmp_path / "srtslurm.yaml", {"default_account": "a"})
    assert split_selector(f"{file}:sweep:tp=4") == (str(file), "sweep:tp=4")
    assert [loaded.name for loaded in load(str(tmp_path))] == ["test"]
    assert next(load(str(tmp_path / "absent.yaml"))).diagnostics[0].code == "unreadable"


def test_the_cluster_file_is_found_above_and_fills_gaps(tmp_path, monkeypatch):
    cluster = {"default_account": "acc", "model_paths": {"m": "/weights/m"}, "containers": {"i": "/i.sqsh"}}
    write(tmp_path / "srtslurm.yaml", cluster)
    (tmp_path / "sub").mkdir()
    monkeypatch.chdir(tmp_path / "sub")
    monkeypatch.delenv("SRTSLURM_CONFIG", raising=False)
    plan = plan_of(changed(SGLANG, model={"path": "m", "container": "i"}), at=load_site())

    assert "--account=acc" in plan.job.components[0].options
    assert plan.job.output_root == str(tmp_path / "outputs")
    container = process(plan, "decode-0").container
    assert (container.image, container.mounts[1].source) == ("/i.sqsh", "/weights/m")


def test_an_unknown_key_in_the_cluster_file_is_an_error(tmp_path):
    file = write(tmp_path / "c.yaml", "default_account: a\ndefault_partiton: p\n")
    with pytest.raises(Refusal, match=r"c\.yaml:2: error[^$]*did you mean default_partition"):
        load_site(str(file))


CLEAN = """\
name: saved
model: {path: /models/m, container: /images/i.sqsh, precision: fp8}
resources: {gpu_type: gb300, agg_nodes: 1, agg_workers: 1}
slurm:
  time_limit: "4:00:00"
backend:
  aggregated_environment:
    SECONDS: "1800"
    RATIO: "1.10"
    SWITCH: "True"
  sglang_config:
    aggregated:
      tp-size: 4
"""


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "  # Größe, 日本語 ✅\n").encode(),
        lambda text: text.replace('"', "").encode(),
        lambda text: text.replace("gb300", "GB300").encode(),
        lambda text: text.replace("tp-size", "tp_size").encode(),
    ],
    ids=["crlf", "bom", "comments", "unquoted", "upper case", "underscore"],
)
def test_a_recipe_as_people_save_it_gives_the_clean_plan(tmp_path, save):
    (tmp_path / "r.yaml").write_bytes(save(CLEAN))
    (topology,) = plan_all([str(tmp_path / "r.yaml")], site())
    assert (topology.status, topology.plan) == ("ok", plan_of(CLEAN))


def test_many_variants_of_a_large_base_are_refused_before_any_is_copied():
    base = "base:\n" + "".join(f"  key{n}: 1\n" for n in range(5000))
    (error,) = said(base + "".join(f"override_{n}: {{}}\n" for n in range(1000)))
    assert (error.code, error.line) == ("too-large", 1)
