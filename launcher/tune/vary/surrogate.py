"""Picks the next combination by a Gaussian process: the most expected improvement for what its step costs.

Settings act mostly by themselves, and numbers that are near each other act alike. A kernel that says so learns from a
dozen runs what a general optimiser needs several dozen for; bench/README.md compares it with Optuna's.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from launcher.tune.vary.journal import Variation
from launcher.tune.vary.standings import Standings

Array = NDArray[np.float64]

#: The kernels that are tried: over what share of a key's values its effect changes, and how much keys interact.
_LENGTHS, _INTERACTIONS = (0.5, 1.0, 2.0), (0.1, 0.4, 0.8)
#: The noise of one run on a logarithmic scale, and the least spread that the combinations are taken to have.
_NOISE, _LEAST_SPREAD = 0.02, 0.08
#: On that scale, a result counts as no further than this from the best, or past a limit. One that is awful says little.
_WORST = 1.0


def most_promising(variation: Variation, standings: Standings, left: Sequence[int], costs: Sequence[float]) -> int:
    measured, failed = list(standings.each), list(standings.failures)
    distances = _distances(variation, [*measured, *failed], [*measured, *failed, *left])
    known, count = len(measured) + len(failed), len(measured)
    outcomes = np.array([0.0] * count + [1.0] * len(failed))
    works = np.ones(len(left))
    if failed:
        mean, deviation = _fitted(distances, outcomes - 0.15, 0.4, 0.1)
        works = _below((0.35 - mean[known:]) / (deviation[known:] + 0.02))
    if not measured:
        return left[int(np.argmax(works / np.array(costs)))]
    # Throughput and the share of the limits are each smooth, where a score made of both would not be.
    own = standings.each.values()
    rates, strains = np.log([one.runs.mean for one in own]), np.log([max(one.strain, 1e-3) for one in own])
    mean, deviation = _of_figure(distances[:, :count], np.maximum(rates, rates.max() - _WORST))
    strain, doubt = _of_figure(distances[:, :count], np.minimum(strains, _WORST))
    best = mean[:count][strains <= 0].max() if (strains <= 0).any() else mean[:count].min() - _WORST
    ahead = (mean[known:] - best) / deviation[known:]
    gain = deviation[known:] * (ahead * _below(ahead) + np.exp(-(ahead**2) / 2) / math.sqrt(2 * math.pi))
    return left[int(np.argmax(gain * works * _below(-strain[known:] / doubt[known:]) / np.array(costs)))]


def _of_figure(distances: Array, values: Array) -> tuple[Array, Array]:
    mean, deviation = _fitted(distances, values - values.mean(), max(float(values.std()), _LEAST_SPREAD), _NOISE)
    return mean + values.mean(), deviation


def _distances(variation: Variation, rows: Sequence[int], columns: Sequence[int]) -> Array:
    """Return for each key how far apart two combinations are: numbers by their rank from 0 to 1, and others by 1."""
    layers = []
    for values in zip(*(one.values for one in variation.combinations), strict=True):
        distinct = list(dict.fromkeys(values))
        numbers = [_number(value) for value in distinct]
        are_numbers = not any(map(math.isnan, numbers))
        order = [distinct[index] for index in np.argsort(numbers)] if are_numbers else distinct
        ranks = np.array([order.index(value) for value in values], dtype=float)
        apart = np.abs(ranks[list(rows), None] - ranks[None, list(columns)])
        layers.append(apart / max(len(order) - 1, 1) if are_numbers else np.minimum(apart, 1))
    return np.array(layers)


def _number(value: str | None) -> float:
    try:
        return float(value or "nan")
    except ValueError:
        return math.nan


def _fitted(distances: Array, values: Array, spread: float, noise: float) -> tuple[Array, Array]:
    """Return the mean and the deviation for each column. The first columns are the rows, and have the `values`.

    Each kernel has a say, by how well it explains them.
    """
    means, variances, fits, count = [], [], [], len(values)
    for length, interaction in itertools.product(_LENGTHS, _INTERACTIONS):
        scaled = math.sqrt(5) * distances / length
        alike = (1 + scaled + scaled**2 / 3) * np.exp(-scaled)
        kernel = (1 - interaction) * alike.mean(axis=0) + interaction * (0.4 + 0.6 * alike).prod(axis=0)
        # Any two combinations share much of it, so its height is more than their spread.
        kernel *= (height := 2 * spread**2)
        among = kernel[:, :count] + noise**2 * np.eye(count)
        weights = np.linalg.solve(among, kernel)
        means.append(values @ weights)
        variances.append(height - (kernel * weights).sum(axis=0))
        fits.append(-(values @ np.linalg.solve(among, values) + np.linalg.slogdet(among)[1]) / 2)
    shares = np.exp(np.array(fits) - max(fits))
    mean = np.average(means, axis=0, weights=shares)
    variance = np.average(np.array(variances) + (np.array(means) - mean) ** 2, axis=0, weights=shares)
    return mean, np.sqrt(np.maximum(variance, 1e-12))


def _below(values: Array) -> Array:
    """Return the normal distribution's share below each."""
    return np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in values])
