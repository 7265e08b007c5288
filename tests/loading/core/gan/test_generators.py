"""Parameter-shift gradients against the adjoint method."""

import numpy as np

from ketfit.loading.core.gan.generators import ExactGenerator, SampledGenerator
from ketfit.loading.core.statevector.simulator import SmallSimulator
from tests.loading.reference import generate_circuit


def test_parameter_shift_is_unbiased():
    rng = np.random.default_rng(0)
    shots = 10**8
    circuit = generate_circuit(4, 30, rng)
    simulator = SmallSimulator(circuit)
    costs = rng.random(16)
    exact = ExactGenerator(simulator, 2).compute_gradient(circuit.angles, costs)
    sampled = SampledGenerator(simulator, 2, shots, rng).compute_gradient(circuit.angles, costs)
    assert 0 < np.abs(sampled - exact).max() < 5 * 0.5 / np.sqrt(2 * shots)
