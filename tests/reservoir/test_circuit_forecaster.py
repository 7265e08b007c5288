"""The cost that ``compare`` extrapolates equals that of the full circuits."""

import numpy as np
import pytest

from ketfit import CircuitReservoir
from ketfit.hardware import DeviceNoise, cost
from ketfit.hardware.fake_backends import load_backend
from ketfit.reservoir.circuit_forecaster import DEFAULT_NOISE, _extrapolate_cost
from ketfit.reservoir.core.sequences import as_sequences


@pytest.mark.parametrize("backend_name", [None, "manila", "boston"])
@pytest.mark.parametrize("memory", ["quantum", "classical"])
def test_extrapolated_cost_equals_that_of_the_full_circuits(backend_name, memory):
    backend = load_backend(backend_name)
    noise = DEFAULT_NOISE if backend is None else DeviceNoise.from_backend(backend)
    sequences = [np.sin(np.arange(length))[:, None] for length in (17, 17, 9)]
    reservoir = CircuitReservoir(copies=2, depth=2, memory=memory, noise=noise, random_state=0)
    plan = reservoir.fit(sequences)._plan_segments(sequences)
    counts = plan.count_circuits(as_sequences("X", sequences))
    assert counts == {17: 4, 9: 2}
    expected = cost(reservoir.batches(sequences), backend, shots=70)
    actual = _extrapolate_cost(plan.builder, counts, backend, 70)
    for name, value in vars(expected).items():
        assert getattr(actual, name) == (value and pytest.approx(value, rel=1e-9)), name
