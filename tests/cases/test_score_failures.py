"""The scored logs of failures."""


def test_every_failure_is_named(score):
    assert score("failures", "failures.json") == "failures: 15 of 15"


def test_the_failures_that_users_reported(score):
    assert score("failures", "reported/failures.json") == "failures: 20 of 20"


def test_the_advice_on_the_engines_own_faults(score):
    assert score("failures", "engine-faults/failures.json") == "failures: 13 of 13"
