"""The search behind `concurrencies: auto`, on curves whose answers are known."""

import math
import random

import pytest

from launcher.measure.auto import Conclusion, Search, conclusion, next_concurrency
from launcher.measure.curves import Measurement
from launcher.measure.limits import Limits

ANSWERS = sorted({round(1.23**power) for power in range(43)})
TPOT, TTFT = Limits.in_ms(tpot=20), Limits.in_ms(ttft=2000)


def line(answer, floor=8):
    """TPOT rises in a straight line, and reaches 20 ms just above `answer`."""

    def measure(level):
        tpot = floor + (20 - floor) * level / (answer + 0.5)
        return Measurement(level, level / tpot, 300, tpot)

    return measure


def flat_line(answer):
    return line(answer, floor=16)


def queue(answer):
    """TTFT is level until a queue forms, and reaches 2 s just above `answer`."""
    return lambda level: Measurement(level, level**0.9, max(200, 2000 + 8000 * (level / (answer + 0.5) - 1)), 10)


def cliff(answer):
    return lambda level: Measurement(level, level, 200 if level <= answer else 60000, 10)


def noisy(measure, seed):
    rng = random.Random(seed)

    def shaken(level):
        true = measure(level)
        throughput, ttft, tpot = (math.exp(rng.gauss(0, sigma)) for sigma in (0.035, 0.11, 0.01))
        return Measurement(level, true.throughput * throughput, true.ttft_ms * ttft, true.tpot_ms * tpot)

    return shaken


def run(search, measure):
    readings = []
    while (level := next_concurrency(search, readings)) is not None:
        assert 1 <= level <= search.most
        readings.append(measure(level))
        assert len(readings) <= search.points
    return conclusion(search, readings), readings


@pytest.mark.parametrize(("curve", "limits"), [(line, TPOT), (flat_line, TPOT), (queue, TTFT), (cliff, TTFT)])
def test_it_brackets_the_limit_and_repeats_the_winner(curve, limits):
    for answer in ANSWERS:
        found, readings = run(Search(limits), curve(answer))
        levels = [reading.concurrency for reading in readings]
        assert found.reason == "limit", (answer, levels)
        assert answer / 1.05 <= found.concurrency <= answer
        assert any(answer < level <= max(found.concurrency * 1.05, found.concurrency + 1) for level in levels)
        assert levels.count(found.concurrency) == 2


@pytest.mark.parametrize("first", [30, 290, 310, 5000])
def test_it_starts_from_either_side(first):
    found, readings = run(Search(TPOT, first=first), line(300))
    assert readings[0].concurrency == first
    assert 286 <= found.concurrency <= 300


@pytest.mark.parametrize(("curve", "limits"), [(line, TPOT), (queue, TTFT)])
def test_with_noise_the_winner_is_near_and_none_of_its_readings_is_past_the_limit(curve, limits):
    errors = []
    for seed, answer in enumerate(ANSWERS[10:] * 5):
        found, readings = run(Search(limits), noisy(curve(answer), seed))
        own = [reading for reading in readings if reading.concurrency == found.concurrency]
        assert own
        assert all(reading.ttft_ms <= 2000 if limits is TTFT else reading.tpot_ms <= 20 for reading in own)
        errors.append(abs(math.log(found.concurrency / answer)))
    assert sorted(errors)[len(errors) * 9 // 10] < 0.1


@pytest.mark.parametrize("first", [1, 250, 4000])
def test_a_fit_ends_nearer_to_the_limit_than_the_noise_of_one_reading_allows(first):
    errors = []
    for seed in range(30):
        _, readings = run(Search(TPOT, first, fit=True), noisy(line(300), seed))
        errors.append(abs(line(300)(readings[-3].concurrency).tpot_ms / 20 - 1))
    assert sum(errors) / len(errors) < 0.006


def test_a_winner_whose_repeat_is_past_the_limit_loses():
    readings = [Measurement(level, level, 100, tpot) for level, tpot in ((96, 19), (100, 19.6), (104, 21))]
    assert next_concurrency(Search(TPOT), readings) == 100
    readings.append(Measurement(100, 100, 100, 20.1))
    assert conclusion(Search(TPOT), readings) == Conclusion(96, "limit")
    assert next_concurrency(Search(TPOT), readings) == 96


@pytest.mark.parametrize("limits", [Limits(), TPOT])
@pytest.mark.parametrize("knee", [1, 7, 100, 3000])
def test_it_stops_where_throughput_stops_rising(limits, knee):
    found, readings = run(Search(limits), lambda level: Measurement(level, min(level, knee), 100, None))
    assert found.reason == "saturated"
    assert knee <= found.concurrency < 4 * knee
    assert [reading.concurrency for reading in readings].count(found.concurrency) == 2


def test_a_winner_whose_repeat_is_narrowly_past_the_limit_is_followed_by_the_next_step_down():
    points = [(1, 8), (16, 11), (100, 21), (86, 20.4), (82, 19), (82, 20.6)]
    readings = [Measurement(level, level / tpot, 300, tpot) for level, tpot in points]
    assert next_concurrency(Search(TPOT, points=8), readings) == 79
    # TTFT is far noisier, so its step is longer.
    points = [(4, 400), (16, 1140), (35, 1980), (37, 2390), (36, 2280), (35, 2040)]
    readings = [Measurement(level, level**0.5, ttft, 7) for level, ttft in points]
    assert next_concurrency(Search(TTFT, points=8), readings) == 32


def test_it_says_what_else_stopped_it():
    assert run(Search(TPOT, most=50), line(300))[0] == Conclusion(50, "most")
    assert run(Search(TPOT, points=3), line(300))[0].reason == "points"
    assert run(Search(Limits.in_ms(tpot=1), first=500), line(300))[0] == Conclusion(None, "unmet")
    assert conclusion(Search(), []) == Conclusion(None, "unmet")


def test_any_readings_lead_to_an_end_and_a_measured_winner():
    rng = random.Random(0)
    for _ in range(500):
        search = Search(
            Limits(2000, 20), rng.randint(1, 300), rng.randint(1, 900), rng.randint(1, 12), rng.random() < 0.5
        )
        found, readings = run(
            search,
            lambda level: Measurement(level, rng.choice([0, level]), rng.uniform(0, 2400), rng.choice([None, 20, 9])),
        )
        assert found.concurrency in {None, *(reading.concurrency for reading in readings)}
