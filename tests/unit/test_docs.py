"""The manual against the product: its commands parse, those that only read also run, and its recipes load."""

import re
import shlex
import shutil

import pytest

from launcher import cli
from launcher.recipe import yamlfile
from tests.support.recipes import REPO, said

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]
HELP = [REPO / "launcher/cli" / f"{name.replace('-', '_')}.py" for name in cli.COMMANDS]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(text):
    """Yield the arguments of each `pdctl` command, up to the shell's next operator or comment."""
    for line in re.findall(r"(?:^ *|&& |\$\()pdctl (.*)", text.replace("\\\n", " "), re.MULTILINE):
        yield shlex.split(re.split(r' [|>#&]|\)"?(?: |$)', line)[0])


IN_PAGES = [words for page in PAGES for block in blocks(page, "sh") for words in commands(block)]
IN_HELP = [words for path in HELP for words in commands(path.read_text().split('"""')[1].partition("examples:")[2])]


@pytest.mark.parametrize("words", IN_PAGES + IN_HELP, ids=" ".join)
def test_a_command_parses(words):
    assert cli.build_parser([cli.ALIASES.get(words[0], words[0])]).parse_args(words).run


READING = [w for w in IN_PAGES if w[0] in ("dry-run", "check", "render") and any("recipes/" in word for word in w)]


@pytest.mark.parametrize("words", READING, ids=" ".join)
def test_a_command_on_a_shipped_recipe_runs_and_prints_what_the_page_shows(pdctl, words):
    shutil.copytree(REPO / "recipes", pdctl.cwd / "recipes")
    shutil.copy(REPO / "slurm/gb200.yaml", pdctl.cwd / "srtslurm.yaml")
    printed = pdctl(*words).out
    for page in PAGES:
        for shown in re.findall(
            rf"pdctl {re.escape(shlex.join(words))}\n *```\s*```text\n(.*?)```", page.read_text(), re.DOTALL
        ):
            assert shown.split() == printed.split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_recipes_load_and_its_links_lead_somewhere(page):
    for block in blocks(page, "yaml"):
        if {"name", "model"} <= set(yamlfile.parse(block, page.name).root):
            assert said(block) == []
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text()


def test_every_command_is_in_the_reference():
    page = (REPO / "docs/commands.md").read_text()
    assert [name for name in cli.COMMANDS if f"`{name}" not in page] == []
