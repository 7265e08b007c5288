"""The regressor's readout, in batch and online."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

from ketfit import (
    QuantumReservoir,
    ReservoirRegressor,
)

U = np.random.default_rng(0).uniform(-1, 1, 600)
Y = np.column_stack([np.roll(U, 2), np.roll(U, 1) * U])


def create_reservoir(**parameters):
    return QuantumReservoir(4, virtual_nodes=3, input_range=(-1, 1), random_state=0, **parameters)


@pytest.mark.parametrize("shots", [None, 1000])
def test_ridge_and_the_pseudo_inverse_match_scikit_learn_and_numpy(shots):
    batch = U.reshape(3, 200, 1)
    targets = Y.reshape(3, 200, 2)
    model = ReservoirRegressor(create_reservoir(shots=shots), alpha=0.01, washout=20).fit(
        batch, targets
    )
    features = model.reservoir_.transform(batch)[:, 20:].reshape(-1, 12)
    fitted_targets = targets[:, 20:].reshape(-1, 2)
    ridge = Ridge(0.01).fit(features, fitted_targets)
    assert_allclose(model.coef_, ridge.coef_, atol=1e-8)
    assert_allclose(model.predict(batch)[:, 20:].reshape(-1, 2), ridge.predict(features), atol=1e-8)
    model.set_params(solver="pinv", cutoff=0.05).fit(batch, targets)
    expected = np.linalg.pinv(features - features.mean(axis=0), rtol=0.05) @ fitted_targets
    assert_allclose(model.coef_, expected.T, atol=1e-8)


def test_each_target_gets_its_own_penalty():
    noise = np.random.default_rng(1).normal(size=len(U))
    model = ReservoirRegressor(create_reservoir()).fit(U, np.column_stack([Y[:, 0], noise]))
    assert model.alpha_[1] > 1000 * model.alpha_[0]
    assert 0 < model.washout_ <= 120


def test_unequal_sequences_keep_their_shape():
    inputs = np.split(U, [100, 350])
    targets = np.split(Y[:, 0], [100, 350])
    model = ReservoirRegressor(create_reservoir()).fit(inputs, targets)
    assert [p.shape for p in model.predict(inputs)] == [(100,), (250,), (250,)]
    assert model.score(inputs, targets) > 0.6
    with pytest.raises(ValueError, match="for each step"):
        model.fit(inputs, targets[::-1])
    with pytest.raises(ValueError, match="too short"):
        ReservoirRegressor(create_reservoir(), washout=599).fit(U, Y)


def test_partial_fit_and_stream_match_fit_and_predict():
    offline, online = (
        ReservoirRegressor(create_reservoir(), alpha=1e-4, washout=30) for _ in range(2)
    )
    offline.fit([U[:400], U[400:]], [Y[:400], Y[400:]])
    for rows in np.split(np.arange(600), [7, 8, 100, 400, 410]):
        if rows[0] == 400:
            online.reset_state()
        online.partial_fit(U[rows], Y[rows])
    assert_allclose(online.coef_, offline.coef_, atol=1e-8)
    first, state = online.stream(U[:50])
    assert_allclose(
        np.vstack([first, online.stream(U[50:], state)[0]]), offline.predict(U), atol=1e-8
    )


def test_grid_search_reaches_the_reservoir():
    grid = {"reservoir__time": [0.0, 2.0]}
    search = GridSearchCV(ReservoirRegressor(create_reservoir()), grid, cv=2).fit(
        U[:, None], Y[:, 0]
    )
    assert search.best_params_ == {"reservoir__time": 2.0}
