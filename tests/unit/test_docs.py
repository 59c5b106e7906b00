"""The manual against the product: its commands parse, its recipes load, its links work and its tables are complete.

The walk-throughs are run by tests/cluster/test_first_job.py and tests/local/test_troubleshooting.py.
"""

import re
import shlex

import pytest

from launcher import cli
from launcher.engines.mocker import KEYS as MOCKER_KEYS
from launcher.recipe import schema, yamlfile
from tests.support.recipes import REPO, said

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md")), REPO / "bench/README.md"]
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


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPO)))
def test_a_pages_recipes_load_and_its_links_lead_somewhere(page):
    for block in blocks(page, "yaml"):
        if {"name", "model"} <= set(yamlfile.parse(block, page.name).root):
            assert said(block) == []
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
    assert page == PAGES[0] or f"({page.relative_to(REPO)})" in PAGES[0].read_text()


def test_the_readme_shows_only_commands_that_the_first_walk_through_runs():
    walked = [words for block in blocks(REPO / "docs/getting-started.md", "sh") for words in commands(block)]
    shown = [words for block in blocks(PAGES[0], "sh") for words in commands(block)]
    assert shown
    assert [words for words in shown if words not in walked] == []


@pytest.mark.parametrize("key", MOCKER_KEYS)
def test_a_setting_of_the_mocker_is_listed_with_its_default(key):
    rows = re.findall(rf"^\| [^|]*`{key}`[^|]*\|([^|]*)\|", (REPO / "docs/recipes.md").read_text(), re.MULTILINE)
    default = getattr(schema.EngineBlock(), key)
    assert len(rows) == 1
    assert default is None or str(default).lower().removesuffix(".0") in re.findall(r"\w+", rows[0])


def test_every_command_is_in_the_reference():
    page = (REPO / "docs/commands.md").read_text()
    assert [name for name in cli.COMMANDS if f"`{name}" not in page] == []
