"""The scored logs of failures."""


def test_every_failure_is_named(score):
    assert score("failures", "failures.json") == "failures: 15 of 15"
