"""The manual against the product: its commands parse, its recipes load, its links work and its guides are short.

The walk-throughs are run by tests/cluster/test_first_job.py, and by test_troubleshooting.py, test_size.py and
test_api.py in tests/local. test_reference.py checks that the generated pages are current.
"""

import re
import shlex

import pytest

from launcher import cli
from launcher.recipe import yamlfile
from tests.support.recipes import REPO, said

README = REPO / "README.md"
GUIDES = [README, *sorted((REPO / "docs").glob("*.md"))]
PAGES = [*GUIDES, *sorted((REPO / "docs/reference").glob("*.md")), REPO / "bench/README.md", REPO / "CHANGELOG.md"]
MOST_WORDS = 15_000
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


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Yield the file and the anchor of each link within the repository."""
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / file).resolve() if file else page, anchor


def name_of(page):
    return str(page.relative_to(REPO))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_pages_recipes_load(page):
    for block in blocks(page, "yaml"):
        keys = set(yamlfile.parse(block, page.name).root)
        if {"name", "model"} <= keys or "base" in keys:
            assert said(block) == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_pages_links_lead_somewhere(page):
    assert [(to, at) for to, at in links(page) if not to.exists() or (at and at not in anchors(to))] == []


def test_every_page_is_listed_in_the_readme_or_in_the_references_index():
    index = REPO / "docs/reference/README.md"
    listed = {to for to, _ in links(README)}
    assert index in listed
    listed |= {README, *(to for to, _ in links(index))}
    assert [name_of(page) for page in PAGES if page not in listed] == []


def test_the_guides_are_short():
    assert sum(len(page.read_text().split()) for page in GUIDES) <= MOST_WORDS


def test_a_page_that_the_code_names_exists():
    code = "".join(path.read_text() for path in (REPO / "launcher").rglob("*.py"))
    named = set(re.findall(r"\bdocs/[\w/-]+\.md", code))
    assert named
    assert [name for name in named if not (REPO / name).exists()] == []


def test_the_readme_shows_only_commands_that_the_first_walk_through_runs():
    walked = [words for block in blocks(REPO / "docs/getting-started.md", "sh") for words in commands(block)]
    shown = [words for block in blocks(README, "sh") for words in commands(block)]
    assert shown
    assert [words for words in shown if words not in walked] == []
