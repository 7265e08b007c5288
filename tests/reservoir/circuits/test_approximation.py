"""The selection of a window and of Trotter steps."""

import numpy as np
import pytest

from ketfit import QuantumReservoir
from ketfit._core.errors import ParameterError
from ketfit.reservoir import DeviceReservoir

U = np.random.default_rng(1).uniform(-1, 1, 100)


def create_reservoir(**parameters):
    return QuantumReservoir(
        4,
        trotter_steps=2,
        virtual_nodes=2,
        time=2.0,
        disorder=0.5,
        input_range=(-1, 1),
        random_state=0,
        **parameters,
    )


def test_the_window_for_a_device_is_unbiased_by_sampling_noise():
    windows = [
        DeviceReservoir(create_reservoir(method=method, damping=0.1), tol=0.04).fit(U).window_
        for method in ("trajectories", "density_matrix")
    ]
    assert windows[1] / 2 <= windows[0] <= 2 * windows[1]


def test_a_tolerance_that_no_window_meets_is_rejected():
    slowly_mixing = create_reservoir(coupling=0.05)
    with pytest.raises(ParameterError, match="Even window=128"):
        DeviceReservoir(slowly_mixing, tol=1e-6).fit(np.tile(U, 3))
