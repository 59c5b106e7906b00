"""`store.json`, which each of a job's watches of its store adds to."""

import json

from launcher.programs.store.watch import StoreWatch, _record


def test_a_watch_that_follows_another_adds_to_its_record(tmp_path, capsys):
    empty, path = StoreWatch("", ()).use | {"planned_bytes": 0}, tmp_path / "store.json"
    for own in ({"puts": 5, "gets": 1, "peak_bytes": 900}, {"gets": 2, "peak_bytes": 100}):
        _record(empty | own, str(path), is_simulated=False, sound=True)
    assert json.loads(path.read_text()).items() >= {"puts": 5, "gets": 3, "peak_bytes": 900}.items()
    assert "stayed empty" not in "".join(capsys.readouterr())
