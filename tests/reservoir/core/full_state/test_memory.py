"""The memory estimate of Trotter steps on a density matrix."""

import math
import tracemalloc

import pytest

from ketfit import QuantumReservoir
from ketfit.reservoir.core.full_state import cost_model
from ketfit.reservoir.core.full_state.selection import estimate_peak_bytes


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"encoding": "mixed", "copies": 2},
        {"encoding": "field", "damping": 0.1},
        {"observables": "xyz", "dtype": "float32", "reset_qubits": [1, 2], "shots": 10},
    ],
)
def test_the_estimate_bounds_the_allocated_memory(parameters, monkeypatch):
    monkeypatch.setattr(cost_model, "estimate_gate_time", lambda *_: -math.inf)
    parameters = {"trotter_steps": 1, "virtual_nodes": 2, "n_jobs": 1} | parameters
    reservoir = QuantumReservoir(10, random_state=0, **parameters)
    reservoir.fit([0, 1]).transform([0.5])  # compiles the kernels
    tracemalloc.start()
    try:
        reservoir.fit([0, 1]).stream([0.3, 0.4, 0.5], reservoir.stream([0.7])[1])
        reservoir.forgetting_curve([0.1, 0.2])
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    estimate = estimate_peak_bytes(reservoir._create_config(n_channels=1), 10)
    assert estimate / 2 < peak_bytes < estimate


def test_fourteen_qubits_are_admitted_with_sixteen_gigabytes():
    config = QuantumReservoir(14, trotter_steps=1, observables="xyz")._create_config(n_channels=1)
    assert estimate_peak_bytes(config, 14) < 15e9
