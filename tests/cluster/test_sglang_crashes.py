"""Failures of real SGLang for which no signature was written. Each cause must name the flag that brought it about."""

import pytest

from tests.support import sglang
from tests.support.recipes import changed

pytestmark = pytest.mark.sglang

NOT_A_FACTORY = '[{"name": "a", "target_modules": ["model.norm"], "hook_factory": "os:getcwd"}]'


def failed(login, args, env=None, isl=16):
    """Return the cause, and the lines of the recipe."""
    recipe = sglang.cpu_recipe(login.cwd)
    role = {"workers": 1, "args": sglang.FLAGS | args, "env": recipe["roles"]["prefill"]["env"] | (env or {})}
    benchmark = {"type": "sa-bench", "isl": isl, "osl": 4, "concurrencies": [2]}
    recipe = changed(recipe | {"roles": {"agg": role}}, frontend={"type": "sglang"}, benchmark=benchmark)
    (run,) = login.launch(sglang.with_tiny_model(recipe, login.cwd), "--wait", status=1)
    return login("explain", run.id, "--json").objects[0], (run.path / "config.yaml").read_text().splitlines()


@pytest.mark.parametrize("flag", ["enable-lora", "hicache-storage-backend", "forward-hooks"])
def test_the_cause_names_the_flag_and_its_line(login, flag):
    args = {
        # The model is no adapter.
        "enable-lora": {"enable-lora": True, "lora-paths": ["a=/model"]},
        "hicache-storage-backend": {**sglang.HICACHE, "page-size": 16, "hicache-storage-backend": "file"},
        "forward-hooks": {"forward-hooks": NOT_A_FACTORY},
    }
    cause, lines = failed(login, args[flag], {"SGLANG_HICACHE_FILE_BACKEND_STORAGE_DIR": "/proc/no/such"})
    assert (cause["kind"], cause["phase"]) == ("unknown", "loading"), cause
    assert [name for name in args if name in cause["fix"]] == [flag]
    assert any(flag in lines[one["line"] - 1] for one in cause["recipe"])


def test_prompts_that_the_worker_turns_away_are_counted_and_explained(login):
    """The limit is where `check` does not look for it."""
    override = {"context-length": None, "json-model-override-args": {"max_position_embeddings": 256}}
    cause, _ = failed(login, override, isl=400)
    assert cause["kind"] == "prompt_too_long" and "context-length" in cause["fix"], cause
    assert "requests failed" in cause["message"] and "HTTP 400" in cause["message"], cause
