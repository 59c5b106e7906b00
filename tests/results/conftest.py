"""`pdctl report`, run in this process."""

import json
from types import SimpleNamespace

import pytest

from launcher.cli import main


@pytest.fixture
def report(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*args, status=0):
        assert main(["report", *map(str, args)]) == status
        out, err = capsys.readouterr()
        rows = [json.loads(line) for line in out.splitlines()] if "--json" in args else None
        return SimpleNamespace(out=out, err=err, rows=rows)

    return run
