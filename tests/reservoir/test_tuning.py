"""Random search, and the error as a function of shots."""

import numpy as np
import pytest

from ketfit import (
    EchoStateNetwork,
    QuantumReservoir,
    ReservoirRegressor,
)
from ketfit.reservoir import ShotCurve, shot_curve, tasks, tune

U = np.random.default_rng(0).uniform(-1, 1, 600)
Y = np.column_stack([np.roll(U, 2), np.roll(U, 1) * U])


def create_reservoir(**parameters):
    return QuantumReservoir(4, virtual_nodes=3, input_range=(-1, 1), random_state=0, **parameters)


def test_tuning_improves_on_an_untuned_reservoir():
    u, y = tasks.narma(1500, random_state=0)
    template = EchoStateNetwork(40, input_scale=5.0, input_range=(0, 0.5), random_state=0)
    untuned = ReservoirRegressor(template).fit(u[:1000], y[:1000])
    tuned = tune(template, u[:1000], y[:1000], n_candidates=10, random_state=0)
    assert tuned.score(u[1000:], y[1000:]) > untuned.score(u[1000:], y[1000:]) + 0.1


def test_more_shots_approach_the_exact_score():
    splits = [(U[rows], Y[rows, 0]) for rows in (slice(400), slice(400, None))]
    curve = shot_curve(create_reservoir(), *splits, shots=[10, 1000, 10**12])
    assert curve.errors[0, 0] > curve.errors[1, 0] > curve.errors[2, 0]
    assert curve.errors[2, 0] == pytest.approx(curve.exact_error, rel=0.02)
    interpolated = ShotCurve([100, 10_000], np.array([[1.0], [0.01]]), 0.0)
    assert [interpolated.shots_to_match(error) for error in (2, 0.1, 0.001)] == [100, 1000, None]
