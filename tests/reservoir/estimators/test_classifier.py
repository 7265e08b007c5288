"""Classification of complete sequences."""

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score

from ketfit import (
    QuantumReservoir,
    ReservoirClassifier,
)
from ketfit.reservoir import tasks


def create_reservoir(**parameters):
    return QuantumReservoir(4, virtual_nodes=3, input_range=(-1, 1), random_state=0, **parameters)


def test_the_classifier_distinguishes_wave_shapes():
    shapes = ["sine", "square", "sawtooth"] * 20
    waves = [tasks.wave(shape, 60 + i, random_state=i) for i, shape in enumerate(shapes)]
    model = ReservoirClassifier(create_reservoir())
    assert cross_val_score(model, waves, shapes, cv=3).mean() > 0.9
    assert model.fit(waves, shapes).predict_proba(waves).max(axis=1).mean() > 0.8


def test_sequences_with_another_number_of_channels_are_rejected():
    X = np.random.default_rng(0).uniform(-1, 1, (10, 8, 2))
    model = ReservoirClassifier(create_reservoir()).fit(X, np.arange(10) % 2)
    with pytest.raises(ValueError, match="X has 1 features"):
        model.predict(X[..., :1])
