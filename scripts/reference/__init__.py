"""Makes the pages of docs/reference/ from the code. Run it with `make reference`.

Each meaning is written once, beside what it describes, and tests/unit/test_reference.py fails if one is missing:

    keys            the `#:` comments in launcher/recipe/schema.py and cluster.py, and launcher/recipe/choices.yaml
    commands        each command's docstring, and the help of its options
    codes           launcher/codes.yaml
    causes          launcher/runtime/diagnose/signatures/, and causes.yaml beside that folder
    result fields   launcher/results/fields.yaml, and launcher/measure/marks.py
    events          launcher/runtime/events.yaml
"""

from collections.abc import Callable, Iterable

from scripts.reference import commands, keys, records
from scripts.reference.markdown import REPO

FOLDER = REPO / "docs/reference"
#: Each page's function yields its headings, paragraphs and tables.
PAGES: dict[str, Callable[[], Iterable[str]]] = {
    "recipe-keys.md": keys.recipe_page,
    "cluster-keys.md": keys.cluster_page,
    "commands.md": commands.page,
    "codes.md": records.codes_page,
    "causes.md": records.causes_page,
    "result-fields.md": records.fields_page,
    "events.md": records.events_page,
}
_NOTICE = "*Generated from the code by `make reference`. Do not edit this page.*"


def text_of(page: str) -> str:
    return "\n\n".join(filter(None, (_NOTICE, *PAGES[page]()))) + "\n"
