"""The help lists each command once, by task, and fits a terminal of 80 columns."""

import pytest

from launcher import cli


def test_each_command_is_in_one_group():
    assert sorted(name for names in cli.GROUPS.values() for name in names) == sorted(cli.COMMANDS)


@pytest.mark.parametrize("command", ["", *cli.COMMANDS])
def test_help_fits(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit):
        cli.main([*command.split(), "--help"])
    prose, _, examples = capsys.readouterr().out.partition("\nexamples:")
    assert [line for line in prose.splitlines() if len(line) > 80] == []
    assert [line for line in examples.splitlines() if len(line) > 120] == []
