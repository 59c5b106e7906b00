"""The page of commands. It reads argparse's options and not its help, which varies with Python and the terminal."""

import argparse
import textwrap
from collections import Counter
from collections.abc import Iterator

from launcher import cli
from scripts.reference.markdown import escaped, link, names, sentence, table

#: How an option is written, and what it does.
Option = tuple[str, str]


def page() -> Iterator[str]:
    subcommands = next(a for a in cli.build_parser(list(cli.COMMANDS))._actions if a.dest == "command")
    parsers: dict[str, argparse.ArgumentParser] = {name: subcommands.choices[name] for name in cli.COMMANDS}  # type: ignore[index]
    options = {name: _options(parser) for name, parser in parsers.items()}
    shared = _shared(Counter(option for own in options.values() for option in own if option[0][1] == "-"))
    yield "# Commands"
    yield "`pdctl COMMAND --help` prints the same for one command. " + (cli.__doc__ or "").strip().splitlines()[-1]
    for title, own in cli.GROUPS.items():
        rows = ((link(f"`{name}`", f"pdctl {name}"), sentence(cli.COMMANDS[name])) for name in own)
        yield table((title, "Does"), rows)
    yield "## Shared options"
    yield "Each command says which of these it takes. If one that takes a single value is repeated, the last counts."
    yield table(("Option", "Meaning"), shared)
    for title, own in cli.GROUPS.items():
        yield f"## {title}"
        for name in own:
            yield from _command(name, parsers[name], options[name], shared)


def _shared(counts: Counter[Option]) -> list[Option]:
    """Return the options of several commands. If one spelling has several meanings, only the commonest is shared."""
    commonest = {_flag(option): option for option, count in reversed(counts.most_common()) if count > 1}
    return sorted(commonest.values(), key=_flag)


def _command(name: str, parser: argparse.ArgumentParser, options: list[Option], shared: list[Option]) -> Iterator[str]:
    yield f"### pdctl {name}"
    yield from (escaped(paragraph) for paragraph in (parser.description or "").strip().split("\n\n"))
    needed = [f"{a.option_strings[0]} {_value(a)}" for a in parser._actions if a.option_strings and a.required]
    usage = " ".join(["pdctl", name, *needed, *(_value(a) for a in parser._actions if not a.option_strings)])
    aliases = [f"pdctl {alias}" for alias, target in cli.ALIASES.items() if target == name]
    yield f"Usage: `{usage}`" + f", or {names(aliases)}" * bool(aliases)
    yield table(("Argument", "Meaning"), (option for option in options if option not in shared))
    yield f"{link('Shared options', 'Shared options')}: {names(_flag(one) for one in options if one in shared)}"
    if parser.epilog:
        yield f"```text\n{textwrap.dedent(parser.epilog.removeprefix('examples:')).strip()}\n```"


def _options(parser: argparse.ArgumentParser) -> list[Option]:
    found = []
    for action in parser._actions:
        if action.dest != "help" and action.help != argparse.SUPPRESS and (action.help or action.option_strings):
            spellings = " ".join(filter(None, (", ".join(action.option_strings), _value(action))))
            meaning = sentence((action.help or "") % vars(action))
            if action.choices and action.default and "default" not in meaning:
                meaning = f"{meaning} Default: `{action.default}`.".strip()
            found.append((f"`{spellings}`", meaning))
    return found


def _flag(option: Option) -> str:
    return [word for word in option[0].strip("`").split() if word[0] == "-"][-1]


def _value(action: argparse.Action) -> str:
    word = str(action.metavar or "|".join(map(str, action.choices or ())) or action.dest.upper())
    return {0: "", "?": f"[{word}]", "*": f"[{word}...]", "+": f"{word}..."}.get(action.nargs, word)
