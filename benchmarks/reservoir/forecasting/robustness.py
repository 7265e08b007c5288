"""Runaway forecasts on generated series with spikes, level shifts or zeros.

The reference values are the undisturbed series, past and future, and whatever else could last: the
shifted series, zero if there are zeros, and the last three values. A forecast runs away if
it is not finite, or leaves their range by over half the range of the undisturbed series.
"""

from collections import Counter

import numpy as np
from scipy.signal import lfilter

from benchmarks.reservoir.forecasting.output import print_header, print_row
from ketfit import ReservoirForecaster

SERIES_COUNT = 200
HORIZON = 24
MARGIN = 0.5


def generate_base(n_steps, rng):
    """Return a positive series with autocorrelated noise, and possibly a trend and a season."""
    steps = np.arange(n_steps)
    noise = lfilter([1], [1, -rng.uniform(0, 0.8)], rng.normal(0, rng.uniform(0.01, 0.05), n_steps))
    trend = rng.choice([0, rng.uniform(-0.3, 0.6)]) * steps / n_steps
    phase = 2 * np.pi * (steps / rng.choice([4, 7, 12]) + rng.random())
    season = rng.choice([0, rng.uniform(0.05, 0.2)]) * np.sin(phase)
    return 10 ** rng.uniform(0, 4) * (1 + trend + season + noise)


def select_recent_step(n_steps, rng):
    """Return the last step, another of the last 12, or any in the second half."""
    return n_steps - rng.choice([1, rng.integers(2, 13), rng.integers(2, n_steps // 2)])


# Each disturbance modifies ``train`` and returns the further values that could last.
def add_spike(train, base, rng):
    train[select_recent_step(len(train), rng)] *= rng.choice([rng.uniform(2, 20), 0.1])
    return []


def add_spikes(train, base, rng):
    train[rng.choice(len(train), max(2, len(train) // 50))] *= rng.uniform(2, 10)
    return add_spike(train, base, rng)


def add_level_shift(train, base, rng):
    start = select_recent_step(len(train), rng)
    factor = rng.choice([rng.uniform(1.5, 5), rng.uniform(0.2, 0.6)])
    train[start:] *= factor
    return factor * base


def add_zero_run(train, base, rng):
    stop = select_recent_step(len(train), rng) + 1
    train[stop - rng.integers(1, 6) : stop] = 0
    return [0]


def add_frequent_zeros(train, base, rng):
    train[rng.random(len(train)) < rng.uniform(0.1, 0.8)] = 0
    return [0]


DISTURBANCES = {
    "one spike": add_spike,
    "several spikes": add_spikes,
    "level shift": add_level_shift,
    "run of zeros": add_zero_run,
    "frequent zeros": add_frequent_zeros,
}


def generate_series(split):
    """Yield (disturbance, training values, the limits of a forecast that does not run away)."""
    for index in range(SERIES_COUNT):
        rng = np.random.default_rng([split == "test", index])
        name = list(DISTURBANCES)[index % len(DISTURBANCES)]
        n_steps = round(30 * (500 / 30) ** rng.random())
        base = generate_base(n_steps + HORIZON, rng)
        train = base[:n_steps].copy()
        lasting_values = DISTURBANCES[name](train, base, rng)
        reference = np.concatenate([base, lasting_values, train[-3:]])
        margin = MARGIN * np.ptp(base)
        yield name, train, (reference.min() - margin, reference.max() + margin)


def count_runaways(split):
    counts = {name: Counter() for name in [*DISTURBANCES, "all"]}
    for seed, (name, train, (low, high)) in enumerate(generate_series(split)):
        model = ReservoirForecaster(random_state=seed).fit(train)
        forecast = model.forecast(HORIZON)
        lower, upper = model.forecast_interval(HORIZON)
        outcome = {
            "Series": 1,
            "Runaways": int(not np.all((low <= forecast) & (forecast <= high))),
            "Negative bounds": int(train.min() >= 0 > lower.min()),
            "Infinite or empty intervals": int(not np.all(np.isfinite(upper) & (lower < upper))),
        }
        for key in (name, "all"):
            counts[key].update(outcome)
    print_header("Disturbance", *counts["all"])
    for name, row in counts.items():
        print_row(name, *row.values())
