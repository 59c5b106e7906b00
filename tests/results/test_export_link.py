"""The export's rows name their recipe as the user's master config does."""

import pytest

from launcher.cli import main
from tests.results.test_export import FIXED
from tests.support.recipes import write

EARLIER = 'a: {prefill: {additional-settings: ["CONFIG_FILE=recipes/a.yaml"]}}\n# srt-recipe: comes later\n'
LATER = "a:\n  srt-recipe-dir: dsr1\n"


@pytest.mark.parametrize(
    ("masters", "options", "link", "is_guessed"),
    [
        ({"configs/nvidia-master.yaml": EARLIER}, [], "CONFIG_FILE=", False),
        ({".github/configs/nvidia-master.yaml": EARLIER}, [], "CONFIG_FILE=", False),
        ({"configs/amd-master.yaml": EARLIER, "configs/nvidia-master.yaml": LATER}, [], "srt-recipe:", False),
        ({"configs/nvidia-master.yaml": EARLIER}, ["--link", "srt-recipe"], "srt-recipe:", False),
        ({"inferencex-e2e/configs/nvidia-master.yaml": LATER}, ["--link", "config-file"], "CONFIG_FILE=", False),
        ({"configs/nvidia-master.yaml": "\udcff"}, [], "srt-recipe:", True),
    ],
)
@pytest.mark.parametrize("inside", ["recipe", "working folder"])
def test_the_link_follows_the_master_config(capsys, tmp_path, monkeypatch, inside, masters, options, link, is_guessed):
    checkout, elsewhere = tmp_path / "checkout", tmp_path / "elsewhere"
    for name, text in masters.items():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout / name).write_text(text, errors="surrogateescape")
    elsewhere.mkdir()
    (checkout / "recipes").mkdir()
    recipe = write((checkout / "recipes" if inside == "recipe" else elsewhere) / "a.yaml", FIXED)
    monkeypatch.chdir(elsewhere if inside == "recipe" else checkout)
    assert main(["export", "inferencex", "-f", str(recipe), *options]) == 0
    out, err = capsys.readouterr()
    assert [word for word in ("CONFIG_FILE=", "srt-recipe:") if word in out] == [link]
    assert ("--link config-file" in err) == is_guessed
