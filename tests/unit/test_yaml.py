"""Reading YAML: positions, the forms that editors save, and the limits."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from launcher.diagnostics import Refusal
from launcher.recipe import yamlfile
from launcher.recipe.document import plain

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=12)
keys = st.text(min_size=1, max_size=6).filter(lambda key: key != "<<")
documents = st.recursive(scalars, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(keys, inner, max_size=4))


def refusal_of(text):
    with pytest.raises(Refusal) as caught:
        yamlfile.parse(text, "r.yaml")
    return caught.value.diagnostics[0]


@given(documents, st.booleans())
def test_what_pyyaml_writes_reads_back(document, flow):
    assert plain(yamlfile.parse(yaml.safe_dump(document, default_flow_style=flow), "r").root) == document


@given(st.text(alphabet="ab1 :-\n\t[]{},&*!<|>'\"#?%\\\0é", max_size=40))
def test_any_text_is_read_or_refused_with_a_line(text):
    try:
        assert yamlfile.parse(text, "r").text == text
    except Refusal as error:
        assert 1 <= error.diagnostics[0].line <= text.count("\n") + 1


def test_times_dates_and_leading_zeros_mean_what_they_look_like():
    root = yamlfile.parse("a: 4:00:00\nb: 2026-01-02\nc: 010\nd: 1.10\n", "r").root
    assert root == {"a": "4:00:00", "b": "2026-01-02", "c": 10, "d": 1.1}
    assert (root.marks["d"].line, root.marks["d"].raw) == (4, "1.10")


def test_a_merge_is_no_duplicate_and_keeps_its_lines():
    file = yamlfile.parse("a: &a\n  x: 1\n  y: 2\nb:\n  <<: *a\n  y: 3\n  y: 4\n", "r")
    assert file.root["b"] == {"x": 1, "y": 4}
    assert file.root["b"].marks["x"].line == 2
    assert file.duplicates == (yamlfile.Duplicate("y", 6, 7, True),)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(tmp_path, encoding, line_end):
    path = tmp_path / "r.yaml"
    path.write_bytes("# größe\na: |\n  é\n  b\n".replace("\n", line_end).encode(encoding))
    assert yamlfile.read(str(path)).root == {"a": "é\nb\n"}


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("a:\n\tb: 1\n", 2, "tab"),
        ('a: 1\nb: "open\nc: 2\n', 2, "never closed"),
        ("a: 1\nb: *nothing\n", 2, "anchor that is not defined"),
        ("a: &a [*a]\n", 1, "anchor that is not defined"),
        ("a: 1\n---\nb: 2\n", 3, "second YAML document"),
        ("a: @fabric.rdma-tc\n", 1, "quote a value"),
        ("a: !!python/object:os.system x\n", 1, "tag"),
        ("a: " + "[" * 100_000, 1, "nested more than 40"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)), 15, "aliases"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_errors_give_line_and_cause(text, line, words):
    diagnostic = refusal_of(text)
    assert diagnostic.line == line
    assert words in str(diagnostic)


def test_a_large_file_is_refused_unread(tmp_path):
    with open(tmp_path / "r.yaml", "wb") as stream:
        stream.truncate(1 << 33)
    with pytest.raises(Refusal, match="limit of 1 MiB"):
        yamlfile.read(str(tmp_path / "r.yaml"))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("a:\xa01\nb: 2\n", 1, "looks like a space"),
        ("a: 1\nb:\xa02\nc: 3\n", 2, "looks like a space"),
        ("```yaml\na: 1\n```\n", 1, "Markdown"),
    ],
)
def test_pasted_text_is_named(text, line, words):
    with pytest.raises(Refusal, match=f"r.yaml:{line}: .*{words}"):
        yamlfile.parse(text, "r.yaml")
