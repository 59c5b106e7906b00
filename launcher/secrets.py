"""Recognises secrets written in a recipe or cluster file, so that they reach no file, log or screen of ours.

A value is a secret because of its name, unless it has the whole form of something else, such as a path or a reference.
No pattern here goes back over more than one word, so all take time in step with their text. They are compiled only
when they are needed, because that is slow.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

HIDDEN = "REDACTED"
#: The start of the names of the variables that carry a recipe's secrets into its job.
CARRIER = "PDCTL_SECRET_"
#: The variable with the password that a job makes up for its own etcd and NATS.
JOB_PASSWORD = f"{CARRIER}OF_JOB"

#: A shorter secret may be a word or a number elsewhere, so it is replaced only after a name that could be its own.
_MIN_LENGTH, _MIN_MIXED_LENGTH = 8, 6
_LONGEST_NAME = 200
#: Text that has none of these has no secret in it.
_HINTS = ("token", "secret", "pass", "pwd", "credential", "key", "bearer", "auth", "cookie", "@", "curl")
_ENDINGS = ("token", "secret", "password", "passwd", "passphrase", "credential", "credentials", "authorization")
_ENDINGS_OF_ONE_WORD = (
    "password",
    "passwd",
    "requirepass",
    "apikey",
    "authtoken",
    "accesstoken",
    "secretkey",
    "accesskey",
)
#: Any other variable that ends in _KEY is taken for a secret, if its value is long enough.
_KINDS_OF_OPEN_KEY = (
    *("routing", "cache", "sort", "session", "hash", "partition", "prefix", "primary", "lookup", "public", "config"),
    *("text", "input", "output", "prompt", "label", "metric", "result", "answer", "run", "model", "affinity"),
)
_KINDS_OF_KEY = ("api", "access", "secret", "private", "auth", "license", "master", "account", "subscription")
#: A model's tokens, and counts and times of them.
_KINDS_OF_TEXT_TOKEN = (
    *("eos", "bos", "eot", "pad", "unk", "sep", "cls", "mask", "stop", "special"),
    *("per", "max", "min", "first", "second", "output", "inter"),
)

# A name, and what joins it to its value: NAME=x, "name": "x", name: x, ${NAME:-x}, --name x, ["--name", "x"].
_NAMED = (
    r"""(?<![\w.-])(?P<name>[\w.-]+)"""
    r"""(?P<joint>(?:\\*["']\]?)?(?::[-=]|=(?!=)|[ \t]+=(?!=)[ \t]*|[ \t]*:[ \t]*|(?<=["']),\s*)|(?:[ \t]|\\\n)+)"""
)
# How a shell gets a single quote into single quotes.
_INNER_QUOTE = r"'\\''" + "|'\"'\"'"
# The forms of a value. A quote that is never closed ends with the text.
_VALUE = (
    r"""\\+"(?P<escaped>(?:[^"\\]|\\+[^"\\])*)"""
    r"""|"(?P<double>(?:[^"\\]|\\.)*)"""
    rf"""|\$?'(?P<single>(?:{_INNER_QUOTE}|[^'])*)"""
    r"""|(?P<bare>(?:\\[^"\n]|[^\s"'`;&|()<>\\,]|,(?![A-Za-z_]\w{0,99}=))*)"""
)
_SCHEME = r"(?i)(?:bearer|basic|token|api-?key) +"
_IN_URL = r"://([^\s/\"'`]{1,999})@(?!sha256:)"
_CURL_USER = r"""(?<!\S)(?:-u|--user)[ =]["']?[^\s:"']{1,99}:([^\s"']+)"""
_FLAG = r"--[a-z][a-z0-9]*(?:[-_.][a-z0-9]+)*(?:=.*)?"
_VARIABLE_OR_FLAG = r"""(?<![\w-])(?:[A-Z][A-Z0-9_]*["']?[:=]|--[\w-]+["']?[=,]?(?:\s+-(?= ))?)\s*(?:&\S+ +)?["']?$"""
_END_OF_VALUE = r"""[\s"',;\]}]|$"""
_REFERENCE = (
    r"(?s)\$(?:[A-Z_][A-Z0-9_]*|[a-z_]+)(?:[/.:$-].*)?|\$[{(].*|`.*`|\{\{.*\}\}|\{\w+\}.*|<.*>|@(?:fabric|dram)\..*"
    r"|(?i:disabled|required|optional)"
)
#: What people write where a program wants a key that nothing checks, and switches and counts.
_NO_SECRET = r"(?i)true|false|yes|no|on|off|auto|none|null|nil|empty|dummy|unused|unset|n/?a|x+|[-+]?[0-9]{1,3}|.?|\W+"
#: Tokens that say what they are, under any name or none.
_BY_FORM = (
    r"(?<![\w-])(?:hf_[A-Za-z0-9]{20,200}|gh[pousr]_[A-Za-z0-9]{30,200}|github_pat_\w{30,200}|AKIA[A-Z0-9]{16}"
    r"|(?:sk|nvapi|glpat|xox[abp])-(?=[a-z_-]{0,20}[A-Z0-9])[\w-]{20,300})(?![\w-])"
)
_FORM_HINTS = ("hf_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "akia", "sk-", "nvapi-", "glpat-", "xox")
#: Base64 has slashes too, so a value is a path only if it starts in a folder that machines are known to have.
_IN_KNOWN_FOLDER = (
    r"(?i)/(?:run|etc|home|users|root|mnt|var|opt|srv|tmp|usr|configs|logs|data|scratch|shared?|secrets|lustre|gpfs|nfs"
    r"|workspace|projects?)/[\w./~@:${}-]+"
)
# What the quoting of YAML, JSON or a shell may add to a value, or write in place of one of its characters.
_QUOTING = r"""\\+(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U(000[0-9a-fA-F]{5})|[nrt])?|[\s"']"""


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    if len(name) > _LONGEST_NAME or "/" in name or not _has_hint(name):
        return False
    *_, kind, last = ["", *re.split(r"[-_.]", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())]
    if last == "id":
        return kind == "key" and is_secret_name(name[:-2].rstrip("-_."))
    if last == "token":
        return kind not in _KINDS_OF_TEXT_TOKEN
    if last == "key":
        return kind in _KINDS_OF_KEY or (name.endswith("_KEY") and kind not in _KINDS_OF_OPEN_KEY)
    return last in (*_ENDINGS, "cookie") or last.endswith(_ENDINGS_OF_ONE_WORD) or name.endswith(("_PASS", "_PWD"))


def find_secrets(document: Any, known: Iterable[str] = ()) -> tuple[str, ...]:
    """Return the secrets in a document and those already `known`, longest first."""
    return spellings(_secrets_in(document), known)


def spellings(secrets: Iterable[str], known: Iterable[str] = ()) -> tuple[str, ...]:
    """Return `known` and each secret, also as JSON and a shell's quotes would spell it, longest first."""
    found = set()
    for secret in (secret for secret in secrets if secret and secret != HIDDEN):
        in_json = json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]
        found |= {secret, *in_json, secret.replace("'", "'\"'\"'")}
    return tuple(sorted({*known, *found}, key=lambda text: (-len(text), text)))


def secrets_in_environment(environ: Mapping[str, str]) -> tuple[str, ...]:
    """Return what a job must keep out of its record: the recipe's secrets, and those that the user exported."""
    carried = [value for name, value in environ.items() if name.startswith(CARRIER)]
    named = {name: value for name, value in environ.items() if is_secret_name(name)}
    return spellings(_secrets_in(named), filter(None, carried))


def hide(text: str, secrets: Iterable[str], keep_lines: bool = False) -> str:
    """Replace each secret, however it is quoted, escaped or folded. With `keep_lines`, no line changes its number."""

    def mask(spelt: str) -> str:
        return HIDDEN + "\n" * (spelt.count("\n") if keep_lines else 0)

    skeleton = None
    for secret in secrets:
        if is_short(secret):
            text, skeleton = HIDDEN.join(around(text, secret)), None
            continue
        # YAML doubles a quote inside quotes.
        for spelt in (secret.replace("'", "''"), secret):
            if spelt in text:
                text, skeleton = text.replace(spelt, mask(spelt)), None
        skeleton = _skeleton(text) if skeleton is None else skeleton
        if len(wanted := _skeleton(secret)) >= _MIN_LENGTH // 2 and wanted in skeleton:
            pieces, done = [], 0
            for start, end in _spans(text, skeleton, wanted):
                pieces += [text[done:start], mask(text[start:end])]
                done = end
            text, skeleton = "".join(pieces) + text[done:], None
    return text


def hide_in_file(text: str, secrets: Iterable[str]) -> str:
    """Hide a YAML file's secrets, and those in its comments, which its document does not have."""

    def hidden(comment: re.Match[str]) -> str:
        return hide(comment[0], find_secrets(comment[0]))

    return re.sub(r"(?<!\S)#.*", hidden, hide(text, secrets))


def is_short(secret: str) -> bool:
    """Whether it could be an ordinary word or number. One that mixes letters with other signs soon cannot."""
    letters = sum(map(str.isalpha, secret))
    return len(secret) < (_MIN_MIXED_LENGTH if 0 < letters < len(secret) else _MIN_LENGTH)


def around(text: str, secret: str, name: str = "") -> list[str]:
    """Split a text at each place where it has the secret. `name` is the variable or flag whose value the text is."""
    if not is_short(secret) or secret not in text or (text == secret and _could_hold_secret(name)):
        return text.split(secret)
    pieces, done = [], 0
    for found in re.finditer(
        rf"(?<![\w.])(?:{re.escape(secret)}|{re.escape(secret.replace(chr(39), chr(39) * 2))})(?!\w|[.-]\w)", text
    ):
        before = text[max(found.start() - _LONGEST_NAME, 0) : found.start()]
        # Neither an escaped line break nor a YAML anchor stands between a name and its value.
        words = [word for word in re.findall(r"\\[nrt]|&?\w[\w.-]*", before) if word[0] not in "&\\"]
        names = words[-2:] if words and re.match(_SCHEME, f"{words[-1]} ") else words[-1:]
        is_login = before.endswith(":") and (
            text.startswith("@", found.end()) or re.search(r"(?:-u|--user)[ =]\S+$", before)
        )
        # A copy under another name, as a YAML alias makes one.
        is_copy = re.search(_VARIABLE_OR_FLAG, before) and re.match(_END_OF_VALUE, text[found.end() : found.end() + 1])
        if is_login or is_copy or any(is_secret_name(word) or word.lower() == "bearer" for word in names):
            pieces.append(text[done : found.start()])
            done = found.end()
    return [*pieces, text[done:]]


def _could_hold_secret(name: str) -> bool:
    return is_secret_name(name) or name.isupper() or name.startswith("--")


def _skeleton(text: str) -> str:
    """Return what is the same in every spelling of a text: no quotes, no white space, and escapes decoded."""
    return re.sub(_QUOTING, _decoded, text)


def _decoded(match: re.Match[str]) -> str:
    letter = chr(int(match[match.lastindex], 16)) if match.lastindex else ""
    return "" if letter.isspace() or letter in "\"'\\" else letter


def _spans(text: str, skeleton: str, wanted: str) -> Iterator[tuple[int, int]]:
    """Yield where in a text each `wanted` of its skeleton starts and ends."""
    matches = re.finditer(_QUOTING + r"|(?P<plain>[\s\S])", text)
    letters = [match.span() for match in matches if match["plain"] or _decoded(match)]
    at = skeleton.find(wanted)
    while at >= 0:
        yield letters[at][0], letters[at + len(wanted) - 1][1]
        at = skeleton.find(wanted, at + len(wanted))


def _has_hint(text: str, hints: Iterable[str] = _HINTS) -> bool:
    return any(map(text.lower().__contains__, hints))


def _secrets_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            if is_secret_name(key):
                for one in item if isinstance(item, list) else [item]:
                    yield from _named(key, str(one)) if type(one) in (str, int) else ()
            if isinstance(item, (dict, list)) or (isinstance(item, str) and len(item) > _MIN_LENGTH):
                yield from _secrets_in(item)
    elif isinstance(value, list):
        before = ""
        for item in value:
            is_value = before[:1] == "-" and type(item) in (str, int) and is_secret_name(before)
            if is_value and not re.fullmatch(_FLAG, str(item)):
                yield from _named(before, str(item))
            yield from _secrets_in(item)
            before = item if isinstance(item, str) else ""
    elif isinstance(value, str):
        yield from _in_text(value) if _has_hint(value) else ()
        yield from re.findall(_BY_FORM, value) if len(value) >= 20 and _has_hint(value, _FORM_HINTS) else ()


def _named(name: str, value: str) -> Iterator[str]:
    """Yield the secret in a value that has a secret's name, if there is one."""
    value, name = value.strip(), name.lower().replace("-", "_")
    if scheme := re.match(_SCHEME, value):
        value = value[scheme.end() :]
    # A name that ends in "token" or "key" may mean something else, and a short value then does.
    is_vague = name.endswith(("token", "_key")) and not any(kind in name for kind in (*_KINDS_OF_KEY, "hf_"))
    if len(value) < _MIN_LENGTH and (is_vague or re.fullmatch(_NO_SECRET, value)):
        return
    is_count = name.endswith("token") and re.fullmatch(r"[-+0-9.]+", value)
    if not (is_count or re.fullmatch(_REFERENCE, value) or _is_path(name, value.removeprefix("@"))):
        yield value


def _is_path(name: str, value: str) -> bool:
    """A password can look like anything."""
    is_file = value.startswith(("./", "../", "~/", "file://")) or value.endswith(
        (".json", ".pem", ".txt", ".yaml", ".yml")
    )
    is_file = is_file or (value.startswith("/") and name.endswith(("credentials", "private_key", "ssh_key")))
    return bool(re.fullmatch(_IN_KNOWN_FOLDER, value)) or (is_file and "pass" not in name)


def _in_text(text: str, depth: int = 2) -> Iterator[str]:
    """Yield the secrets in a command, a URL, a header, or JSON."""
    for user in re.findall(_IN_URL, text) if "@" in text else ():
        name, colon, password = user.partition(":")
        # A forge takes a token in place of the user's name.
        yield from _named("password", password if colon else name if len(name) >= 20 else "")
    for password in re.findall(_CURL_USER, text) if "curl" in text else ():
        yield from _named("password", password)
    at, names = 0, re.compile(_NAMED)
    while named := names.search(text, at):
        at = named.end()
        if not _names_a_secret(text, named):
            continue
        value, at, is_literal = _value_after(text, named)
        found = list(_named(named["name"], value)) if is_literal else []
        # What is not a secret may hold one, as in TOKEN="$(curl -H 'x-api-key: ...')".
        yield from found or (_in_text(value, depth - 1) if depth else ())


def _names_a_secret(text: str, named: re.Match[str]) -> bool:
    """Whether a word gives a name to what follows it, and is not part of a path, an expansion or a sentence."""
    name, joint, before = named["name"], named["joint"], text[max(named.start() - 2, 0) : named.start()]
    if not joint.strip(" \t\\\n"):
        is_compound = "_" in name or "-" in name
        return name.lower() == "bearer" or (is_compound and is_secret_name(name) and before[-1:] not in ("$", "/"))
    if not is_secret_name(name):
        return False
    if before == "${":
        return joint in (":-", ":=", "=")
    if "," in joint:
        return name.startswith("-")
    if joint.strip() == ":":
        is_sentence = name.isalpha() and name.lower() != "authorization" and re.fullmatch(r"[A-Za-z] ", before)
        return before[-1:] not in ("$", "/") and not is_sentence
    return True


def _value_after(text: str, named: re.Match[str]) -> tuple[str, int, bool]:
    """Return a name's value as it is written, where it ends, and whether it stands for itself."""
    start, joint, opening = named.end(), named["joint"], text[max(named.start() - 2, 0) : named.start()]
    if opening == "${":
        default = re.compile(r"[^}]*").match(text, start)
        assert default
        return default[0].strip("\"'"), default.end(), True
    # In `x-api-key:-abc` the dash is the value's.
    start -= joint.endswith(":-")
    if scheme := re.compile(_SCHEME).match(text, start):
        start = scheme.end()
    quote = opening[-1:] if opening[-1:] in ('"', "'") and opening[-1:] not in joint else ""
    if quote and text.startswith(quote, start):
        return "", start, False
    value = re.compile(_VALUE, re.DOTALL).match(text, start)
    assert value and value.lastgroup
    form, word = value.lastgroup, value[value.lastgroup]
    # In `echo "set HF_TOKEN=" $X` the quote closes something.
    if form != "bare" and (value.end() == len(text) or word[:1] in (" ", "\n")):
        return word, value.end(), False
    if form == "bare" and quote:
        # Inside quotes, a header runs to their end, and an assignment to the end of its word.
        stop = r"\n" if ":" in joint else r"\s"
        value = re.compile(rf"(?:{_INNER_QUOTE}|\\[^{quote}\n]|[^{quote}{stop}\\]|\\(?='))*").match(text, start)
        assert value
        form, word = "single" if quote == "'" else "double", value[0]
    elif form == "bare" and ":" in joint:
        word = word.rstrip(",}]")
    is_expanded = form != "single" and re.fullmatch(r"(?:\w+ )?(?:\$[A-Za-z_]\w*)+(?:[/.:-].*)?", word)
    is_next_word = form == "bare" and not joint.strip(" \t\\\n") and (re.fullmatch(_FLAG, word) or _is_variable(word))
    is_code = form == "bare" and (text.startswith("(", value.end()) or word.endswith("[") or _is_attribute(word))
    return word, value.end(), not (is_expanded or is_next_word or is_code)


def _is_variable(word: str) -> bool:
    """As in `export HF_TOKEN WANDB_API_KEY`."""
    return "_" in word and bool(re.fullmatch(r"[A-Z_]+(?:=.*)?", word))


def _is_attribute(word: str) -> bool:
    """As in `Client(api_key=args.api_key)`."""
    return bool(re.fullmatch(r"[a-z_]+\.[a-z_.]+,?", word)) and is_secret_name(word.rstrip(","))
