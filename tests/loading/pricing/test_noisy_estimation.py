"""Estimates under device noise, and their intervals."""

import math

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import Operator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_aer.primitives import SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from scipy.stats import lognorm

from ketfit import ExactLoader
from ketfit.hardware import Device
from ketfit.hardware.transpilation import scale_noise, transpile_for_backend
from ketfit.loading import price_option
from ketfit.loading.core.estimation.likelihood import estimate_noisy_amplitude
from ketfit.loading.core.estimation.sampling import estimate_by_sampling

LOADER = ExactLoader(3).fit_density(lognorm(0.2, scale=100))


def create_depolarizing_device(error):
    model = NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(error, 2), ["cz", "cx"])
    options = {"backend_options": {"noise_model": model, "method": "density_matrix"}}
    return Device(SamplerV2(seed=0, options=options))


@pytest.mark.parametrize(("decay", "error_probability"), [(0.002, 0.5), (0.01, 0.35), (0.03, 0.6)])
def test_likelihood_intervals_cover_under_a_misjudged_decay(decay, error_probability):
    rng = np.random.default_rng(0)
    covered = []
    for amplitude in rng.random(25):

        def count_ones(steps, shots, amplitude=amplitude):
            fidelity = math.exp(-decay * (2 * steps + 1))
            ideal = math.sin((2 * steps + 1) * math.asin(amplitude**0.5)) ** 2
            return rng.binomial(shots, fidelity * ideal + (1 - fidelity) * error_probability)

        result = estimate_noisy_amplitude(count_ones, decay / 1.5, decay / 2, 0.95, 100)
        low, high = result.interval
        covered.append(low <= amplitude <= high)
        assert high - low < 3 * decay
        assert max(result.rounds)[0] > 0
    assert np.mean(covered) >= 0.88


def test_extrapolation_removes_the_bias_of_sampling():
    rng = np.random.default_rng(0)
    payoffs = np.linspace(0, 1, 8)
    probabilities = rng.dirichlet(np.arange(8.0, 0, -1) ** 3)

    def measure_frequencies(scale, shots):
        fidelity = 0.9**scale
        return rng.multinomial(shots, fidelity * probabilities + (1 - fidelity) / 8) / shots

    expected = probabilities @ payoffs
    results = [
        estimate_by_sampling(measure_frequencies, payoffs, 0.92, 0, 10**4, 1e-3, 0.95)
        for _ in range(40)
    ]
    assert np.mean([result.value for result in results]) == pytest.approx(expected, abs=0.004)
    assert 0.1 * (0.5 - expected) > 0.025  # the bias without extrapolation
    assert all(result.interval[0] < expected < result.interval[1] for result in results)


def test_scaling_the_noise_keeps_the_operator_and_repeats_the_gates():
    circuit = QuantumCircuit(3)
    circuit.compose(LOADER.to_qiskit(), inplace=True)
    plain, scaled = (
        transpile_for_backend(scale_noise(circuit, scale), FakeManilaV2()) for scale in (1, 5)
    )
    assert Operator(scaled).equiv(Operator(plain))
    for name in ("cx", "sx"):
        assert scaled.count_ops()[name] == 5 * plain.count_ops()[name] > 0


def test_a_noisy_backend_is_sampled_and_its_interval_covers_the_price():
    backend = FakeManilaV2()
    device = Device(SamplerV2.from_backend(backend, seed=0), backend)
    with pytest.warns(UserWarning, match="noise limits the interval"):
        price = price_option(LOADER, 100, device=device)
    assert price.method == "sampling"
    assert (
        price.loaded - 2 < price.interval[0] < price.loaded < price.interval[1] < price.loaded + 2
    )
    assert not device.mitigate_readout


@pytest.mark.parametrize(("error", "method"), [(1e-4, "likelihood"), (0.02, "sampling")])
def test_noise_without_a_calibration_is_probed(error, method):
    price = price_option(LOADER, 100, precision=1.0, device=create_depolarizing_device(error))
    assert price.method == method
    assert price.interval[0] < price.loaded < price.interval[1]
