"""Recipes with one mistake each, and clean controls."""


def test_every_mistake_is_caught_and_no_control_is(score):
    assert score("mistakes", "mistakes") == "mistakes: 23 of 23"


def test_every_reported_mistake_is_caught_and_no_control_is(score):
    assert score("mistakes", "reported/mistakes") == "mistakes: 12 of 12"
