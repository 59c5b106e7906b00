"""The first recipe and the first cluster file."""

import pytest
import yaml

from launcher.plan import Rails
from launcher.runtime.survey import sysfs
from launcher.submit.doctor import cluster_file


@pytest.mark.parametrize(
    ("model", "image"),
    [("hf:Qwen/Qwen3-8B", "lmsysorg/sglang:v0.5.21"), ('/m/a #b "c" {d} \\ é🙂', "host:5000#a/b:1.10"), ("no", "1.10")],
)
def test_a_model_and_an_image_give_a_recipe_that_passes_the_checks(pdctl, model, image):
    pdctl("init", "--model", model, "--image", image, "--hardware", "gb200")
    assert yaml.safe_load((pdctl.cwd / "recipe.yaml").read_text())["model"] == {"path": model, "container": image}
    (topology,) = pdctl("dry-run", "-f", "recipe.yaml", "--strict", "--script", "--json").objects
    assert [worker["role"] for worker in topology["workers"]] == ["prefill", "decode"]
    assert "--account" not in topology["script"] and "--partition" not in topology["script"]


def test_paths_stay_right_in_a_recipe_in_another_folder(pdctl):
    (pdctl.cwd / "weights").mkdir()
    (pdctl.cwd / "a.sqsh").touch()
    pdctl("init", "sub", "--model", "weights", "--image", "a.sqsh")
    written = yaml.safe_load((pdctl.cwd / "sub/recipe.yaml").read_text())["model"]
    assert written == {"path": f"{pdctl.cwd}/weights", "container": f"{pdctl.cwd}/a.sqsh"}


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["--model", "hf:a/b"], "add --image"),
        (["--image", "a/b:1"], "add --model"),
        (["--model", "Qwen/Qwen3-8B", "--image", "none"], "write hf:Qwen/Qwen3-8B"),
        (["--model", "hf:", "--image", "none"], "write it as hf:"),
        (["--model", "hf:a/b", "--image", "a\nb"], "one line"),
        (["--model", "hf:a/b", "--image", "none", "--example", "quickstart"], "cannot be used with --example"),
    ],
)
def test_wrong_usage_writes_nothing(pdctl, words, advice):
    assert advice in pdctl("init", *words, status=2).err
    assert not list(pdctl.cwd.glob("*.yaml"))


@pytest.mark.parametrize(("account", "wanted"), [("my-account", None), (None, None), ("physics", "physics")])
def test_doctor_writes_only_a_real_account(tmp_path, account, wanted):
    text = cluster_file([{"node": "a", **sysfs.scan(str(tmp_path))}], Rails(), None, account)
    assert yaml.safe_load(text).get("default_account") == wanted
