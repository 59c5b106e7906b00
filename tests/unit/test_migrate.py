"""`migrate`, `resolve-override`, `schema`, `render` and `preflight`, and the YAML writer beneath them."""

import json
import stat

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from launcher.compiler.migration import migrate
from launcher.diagnostics import Refusal
from launcher.recipe.document import plain
from launcher.recipe.json_schema import cluster_schema, recipe_schema
from launcher.recipe.writer import write
from launcher.recipe.yamlfile import parse
from tests.support.recipes import REPO, SGLANG, changed, plan_of, site, topologies

OLD = """\
# Größe: a header.
name: old
model: {path: /models/m, container: /images/i.sqsh, precision: fp8}
resources:
  gpu_type: gb200
  prefill_nodes: 1  # one is enough
  prefill_workers: 1
  gpus_per_prefill: 2
  decode_nodes: 0
  decode_workers: 1
dynamo:
  version: 1.10
backend:
  # Shared by both roles.
  prefill_environment: &env
    URL: "http://x/#not-a-comment"
    RATIO: 1.10
  decode_environment: *env
  # The engine's flags.
  sglang_config:
    prefill: &flags
      tp-size: 2
      # page-size: 64
    decode:
      <<: *flags
      max-running-requests: 8  # tuned
benchmark:
  type: custom
  command: |
    # part of the script
    run"""
NEW = """\
# Größe: a header.
schema: 2
name: old
model: {path: /models/m, container: /images/i.sqsh, precision: fp8}
resources:
  gpu_type: gb200
dynamo:
  source:
    pypi: 1.10
roles:
  prefill:
    nodes: 1  # one is enough
    workers: 1
    gpus: 2
    # Shared by both roles.
    env: &env
      URL: "http://x/#not-a-comment"
      RATIO: 1.10
    # The engine's flags.
    args: &flags
      tp-size: 2
      # page-size: 64
  decode:
    nodes: colocate
    workers: 1
    env: *env
    args:
      <<: *flags
      max-running-requests: 8  # tuned
    gpus: 2
benchmark:
  type: custom
  command: |-
    # part of the script
    run
"""
BUNDLE = {
    "base": {
        "name": "b",
        "model": SGLANG["model"],
        "resources": {
            "gpu_type": "gb200",
            "prefill_nodes": 1,
            "prefill_workers": 1,
            "decode_nodes": 1,
            "decode_workers": 1,
        },
        "frontend": {"type": "sglang"},
        "backend": {"sglang_config": {role: {"tp-size": 4} for role in ("prefill", "decode", "aggregated")}},
        "benchmark": {"type": "custom", "command": "true"},
    },
    "override_agg": {
        "resources": dict.fromkeys(("prefill_nodes", "prefill_workers", "decode_nodes", "decode_workers"))
        | {"agg_nodes": 1, "agg_workers": 1}
    },
    "override_dynamo": {
        "frontend": {"type": "dynamo", "dedicated_node": True},
        "infra": {"etcd_nats_dedicated_node": True},
    },
    "override_store": {
        "backend": {"mooncake_kv_store": {"env": {"MOONCAKE_PROTOCOL": "tcp"}}, "kv_events_config": True}
    },
    "override_trt": {
        "backend": {"type": "trtllm", "sglang_config": None},
        "frontend": {"type": "dynamo"},
        "resources": {"decode_nodes": 2, "gpus_per_decode": 6},
    },
    "zip_override_z": {
        "resources": {"decode_nodes": [0, 2], "gpus_per_prefill": [2, 4]},
        "frontend": {"type": ["sglang", "dynamo"]},
        "benchmark": {"concurrencies": [[1, 2]]},
    },
}


def plans(text):
    return [(topology.loaded.source.variant, topology.plan) for topology in topologies(text)]


def test_comments_anchors_and_spelling_survive(pdctl):
    file = pdctl.cwd / "r.yaml"
    file.write_bytes(OLD.replace("\n", "\r\n").encode())
    file.chmod(0o640)
    assert pdctl("migrate", "-f", file).out == NEW
    pdctl("migrate", pdctl.cwd, "--in-place")
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (NEW.replace("\n", "\r\n").encode(), 0o640)
    assert pdctl("migrate", file, "--verify", "--json").objects[0]["status"] == "unchanged"
    assert plan_of(NEW) == plan_of(OLD)


def test_variants_that_change_roles_services_and_engines_keep_their_plans():
    old = yaml.safe_dump(BUNDLE)
    new, proven = migrate(parse(old, "r.yaml"), site())
    assert plans(new) == plans(old)
    assert all(plan for _, plan in plans(new))
    assert proven == 7
    assert [s["placement"]["node"] for s in yaml.safe_load(new)["override_dynamo"]["services"]] == ["dedicated"] * 2


def test_a_file_that_schema_2_cannot_say_is_left_alone(pdctl):
    text = OLD.replace("decode_nodes: 0", 'decode_nodes: "{n}"').replace("name: old", "name: old\nsweep: {n: [0, 1]}")
    with pytest.raises(Refusal, match="resolve-override"):
        migrate(parse(text, "r.yaml"), site())
    bad, good = pdctl.write("a.yaml", text), pdctl.write("b.yaml", OLD)
    pdctl("migrate", "-f", ".", "--in-place", status=1)
    assert (bad.read_text(), good.read_text()) == (text, NEW)


SCALARS = st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.floats(allow_nan=False) | st.text(max_size=12)
SCALARS |= st.sampled_from(["no", "1.0", "a: b", "a #b", "x\ny\n", "x\n y", "4:00:00", 'it\'s "so"', "2026-01-01"])
KEYS = st.text(max_size=6).filter(lambda key: key != "<<" and not key.isdecimal())
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3), max_leaves=10
)


@given(st.dictionaries(KEYS, VALUES, min_size=1, max_size=4), st.sampled_from([None, True, False]), st.booleans())
def test_what_is_written_reads_back_in_any_reader(document, flow, copying):
    file = parse(yaml.safe_dump(document, default_flow_style=flow, allow_unicode=True), "r.yaml")
    text = write(file.root, file if copying else None, every_comment=True)
    assert plain(parse(text, "r.yaml").root) == yaml.safe_load(text) == plain(file.root)


def test_resolved_variants_plan_as_they_did_and_overwrite_nothing(pdctl):
    bundle = pdctl.write("r.yaml", BUNDLE)
    written = pdctl("resolve-override", "-f", bundle, "--json").objects
    assert [(line["variant"], plans(open(line["path"]).read())[0][1]) for line in written] == plans(BUNDLE)  # noqa: SIM115
    edited = pdctl.write("r_z_1.yaml", "mine")
    assert "--force" in pdctl("resolve-override", "-f", bundle, status=1).err
    assert edited.read_text() == "mine"
    printed = pdctl("resolve-override", "-f", f"{bundle}:zip_override_z", "--stdout", "--set", "environment.V=1.10").out
    assert printed.count("V: 1.10\n") == len(list(yaml.safe_load_all(printed))) == 2


def test_the_json_schema_takes_good_recipes_and_marks_mistakes(pdctl):
    assert json.loads(pdctl("schema").out) == recipe_schema()
    for schema in (recipe_schema(), cluster_schema()):
        jsonschema.Draft7Validator.check_schema(schema)
    takes = jsonschema.Draft7Validator(recipe_schema()).is_valid
    shipped = [yaml.safe_load(path.read_text()) for path in (REPO / "recipes").rglob("*.yaml")]
    swept = changed(SGLANG, roles={"decode": {"workers": "{n}"}}, sweep={"n": [1, 2]}, engine="vllm")
    assert all(map(takes, [*shipped, yaml.safe_load(OLD), yaml.safe_load(NEW), BUNDLE, swept]))
    mistakes = [
        {"modle": {}},
        {"model": None},
        {"roles": {"decod": {}}},
        {"roles": {"decode": {"gpus": "four"}}},
        {"backend": {}},
    ]
    assert not any(takes(changed(SGLANG, mistake)) for mistake in mistakes)
    assert not takes(changed(BUNDLE, override_agg={"resources": {"agg_node": 1}}))
    for path in (REPO / "slurm").glob("*.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text()), cluster_schema())


def test_preflight_looks_for_files_and_render_prints_the_script(pdctl):
    recipe = pdctl.write("r.yaml", changed(SGLANG, model={"path": "model", "container": "./image.sqsh"}))
    (line,) = pdctl("preflight", "-f", recipe, "--json", status=1).objects
    assert [d["code"] for d in line["diagnostics"] if d["severity"] == "error"] == ["missing-path"] * 2
    script = pdctl("dry-run", "-f", recipe, "--script", "--json").objects[0]["script"]
    assert pdctl("render", "-f", recipe).out.strip() == script.strip()
    pdctl("render", "-f", recipe, "--to", "rendered", status=1)
    (pdctl.cwd / "model").mkdir()
    (pdctl.cwd / "image.sqsh").touch()
    assert "1 job can be launched" in pdctl("preflight", "-f", recipe).out
    assert sorted(path.name for path in pdctl.cwd.iterdir()) == ["image.sqsh", "model", "r.yaml"]


def test_srtctls_own_options_are_mapped_or_explained(pdctl):
    recipe = pdctl.write("r.yaml", SGLANG)
    (line,) = pdctl("dry-run", "-f", recipe, "--mock", "--mock-tick-s", "0.1", "--json").objects
    assert (line["local"], line["rehearsal"]) == (True, True)
    assert "--local" in pdctl("apply", "-f", recipe, "--bash", status=2).err
