"""Benchmark jobs of distribution loading.

No library trains this GAN, and ``state_preparation`` runs those that build short loaders, so those
fits are timed beside baselines.
The methods of a fitted model have peers in NumPy, SciPy and Qiskit.
"""

from functools import partial

import numpy as np
from scipy import stats
lazy import pandas as pd
lazy from qiskit import QuantumCircuit, transpile
lazy from qiskit.circuit.library import StatePreparation
lazy from qiskit.quantum_info import Statevector
lazy from qiskit_aer.primitives import SamplerV2
lazy from scipy.stats.sampling import DiscreteGuideTable
lazy from sklearn.mixture import GaussianMixture

import ketfit
from benchmarks.harness.jobs import Benchmark, create_accessor_benchmarks, register_job
from benchmarks.loading.peers import create_qulacs_gradient, create_qulacs_shifted_counts
from ketfit.loading.core.circuit import RY

OVERHEAD_LIMIT = (
    "On a few values, validating the input or seeding a random stream is most of the call."
)
BOUNDS = (0, 8)
N_STEPS = 200


def is_close(actual, expected):
    return np.allclose(actual, expected, rtol=1e-7, atol=1e-9)


def create_peer_benchmark(model, method, call, peers, check=is_close, limit=OVERHEAD_LIMIT):
    return Benchmark(f"{type(model).__name__}.{method}", call, peers, check, limit=limit)


def create_baseline_benchmark(model, method, call, name, baseline):
    return Benchmark(f"{type(model).__name__}.{method}", call, baselines={name: baseline})


def compute_call_payoff(spot):
    return np.maximum(spot - 2, 0)


def compute_bin_edges(model):
    half_step = (model.grid_[1] - model.grid_[0]) / 2
    return np.append(model.grid_ - half_step, model.grid_[-1] + half_step)


def build_qiskit_loader(weights):
    return build_qiskit_state(np.sqrt(weights))


def build_qiskit_state(amplitudes):
    """Return Qiskit's exact loader, decomposed into gates on one and two qubits."""
    circuit = QuantumCircuit(len(amplitudes).bit_length() - 1)
    circuit.append(StatePreparation(amplitudes / np.linalg.norm(amplitudes)), circuit.qubits)
    return transpile(circuit, basis_gates=["u", "cx"], optimization_level=0)


def has_same_probabilities(model, circuit):

    return np.allclose(model.probabilities_, Statevector(circuit).probabilities(), atol=1e-7)


def create_qulacs_steps(model, n_steps):
    """Return a call of only the gradients of ``n_steps``, with Qulacs's cheapest loss."""

    gradient = create_qulacs_gradient(model._get_circuit())
    return lambda: [gradient(None) for _ in range(n_steps)]


def create_sample_benchmarks(model, X):

    size = len(X)
    values = model.grid_
    probabilities = model.probabilities_
    histogram = stats.rv_histogram((probabilities, compute_bin_edges(model)), density=False)

    def look_up_bins():
        index = np.floor((np.asarray(X, float) - values[0]) / step + 0.5)
        inside_mask = (index >= 0) & (index < len(values))
        return np.where(inside_mask, logs[np.where(inside_mask, index, 0).astype(int)], -np.inf)

    def compute_mean(log_densities):
        lost_mask = log_densities == -np.inf
        cauchy = stats.cauchy.logpdf(
            np.asarray(X, float)[lost_mask], values.mean(), np.ptp(values) / 2
        )
        log_densities[lost_mask] = np.log(1e-6) + cauchy
        return log_densities.mean()

    def has_same_distribution(actual, expected):
        return len(actual) == size and stats.ks_2samp(actual, expected).pvalue > 1e-6

    step = values[1] - values[0]
    logs = np.log(probabilities / step)
    scores = {"SciPy": lambda: histogram.logpdf(X), "NumPy": look_up_bins}
    yield create_peer_benchmark(model, "score_samples", lambda: model.score_samples(X), scores)
    means = {name: lambda f=f: compute_mean(f()) for name, f in scores.items()}
    yield create_peer_benchmark(model, "score", lambda: model.score(X), means)
    samplers = {
        "NumPy": lambda: np.random.default_rng(1).choice(values, size, p=probabilities),
        "SciPy": lambda: values[
            DiscreteGuideTable(probabilities, random_state=np.random.default_rng(1)).rvs(size)
        ],
    }
    yield create_peer_benchmark(
        model, "sample", lambda: model.sample(size), samplers, has_same_distribution
    )


def create_circuit_benchmarks(model):
    """Yield the methods whose work depends on the circuit and the grid alone."""

    target = model.target_
    probabilities = model.probabilities_
    payoffs = compute_call_payoff(model.grid_)
    gates = model._get_circuit().to_list()
    rng = np.random.default_rng(0)

    def compute_scipy_distances():
        difference = target - probabilities
        divergences = stats.entropy(target, probabilities), stats.entropy(probabilities, target)
        return [*divergences, np.abs(difference).sum() / 2, np.abs(difference.cumsum()).max()]

    def append_gates():
        circuit = QuantumCircuit(sum(model.qubits_))
        for a, b, angle in gates:
            if b >= 0:
                circuit.cz(a, b)
            else:
                (circuit.ry if b == RY else circuit.rz)(angle, a)
        return circuit

    yield create_peer_benchmark(
        model,
        "distances",
        model.distances,
        {"SciPy": compute_scipy_distances},
        lambda actual, expected: is_close(list(actual.values()), expected),
        "A GaussianLoader first computes its dense vectors, which the peer is given.",
    )
    yield create_peer_benchmark(
        model,
        "to_qiskit",
        model.to_qiskit,
        {"Qiskit": append_gates},
        lambda actual, expected: actual == expected,
        "Both append the gates one by one through Qiskit's public methods.",
    )
    yield create_baseline_benchmark(
        model,
        "expectation",
        lambda: model.expectation(compute_call_payoff),
        "a dot product",
        lambda: compute_call_payoff(model.grid_) @ probabilities,
    )
    yield create_baseline_benchmark(
        model,
        "estimate",
        lambda: model.estimate(compute_call_payoff),
        "100,000 draws",
        lambda: rng.choice(payoffs, 100_000, p=probabilities).mean(),
    )
    yield create_baseline_benchmark(
        model,
        "payoff_circuit",
        lambda: model.payoff_circuit(compute_call_payoff, grover_steps=2),
        "Qiskit, the loader alone",
        append_gates,
    )


def create_device_benchmarks(model, shots):

    sampler = SamplerV2(seed=0)
    circuit = model.to_qiskit(measure=True)
    device = ketfit.hardware.Device(sampler, shots=shots)
    yield create_baseline_benchmark(
        model,
        "measure",
        lambda: model.measure(device),
        "Aer's sampler alone",
        lambda: sampler.run([circuit], shots=shots).result()[0].data.meas.get_int_counts(),
    )


@register_job("7 qubits, a float64 array", "samples", small=200, large=1_000_000)
def benchmark_shallow(size, rng):

    X = rng.gamma(3, 0.7, size)
    model = ketfit.DistributionLoader(7, bounds=BOUNDS, random_state=0)
    mixture = partial(GaussianMixture(4, random_state=0).fit, X[:, None])
    yield create_baseline_benchmark(
        model, "fit", lambda: model.fit(X), "a Gaussian mixture", mixture
    )
    yield from create_sample_benchmarks(model, X)
    yield from create_device_benchmarks(model, size // 20)


@register_job("a log-normal", "values", small=16, large=2**12)
def benchmark_density(size, rng):
    n_qubits = round(np.log2(size))
    source = stats.lognorm(rng.uniform(0.3, 0.6), scale=2)
    model = ketfit.DistributionLoader(n_qubits, bounds=BOUNDS, tol=1e-4, random_state=0)
    weights = source.pdf(np.linspace(*BOUNDS, 2**n_qubits))
    exact = partial(build_qiskit_loader, weights)
    yield create_baseline_benchmark(
        model, "fit_density", lambda: model.fit_density(source), "Qiskit, exact", exact
    )
    yield from create_circuit_benchmarks(model)


@register_job("6 qubits, a read-only float32 array", "samples", small=1, large=2_000_000)
def benchmark_histogram(size, rng):
    X = rng.gamma(3, 0.7, size).clip(max=7).astype(np.float32)
    X.flags.writeable = False
    model = ketfit.ExactLoader(6, bounds=BOUNDS, random_state=0)
    half_step = 4 / 63

    def load_histogram_in_qiskit():
        return build_qiskit_loader(
            np.histogram(X.astype(float), 64, (-half_step, 8 + half_step))[0]
        )

    yield create_peer_benchmark(
        model,
        "fit",
        lambda: model.fit(X),
        {"NumPy and Qiskit": load_histogram_in_qiskit},
        has_same_probabilities,
    )
    yield from create_sample_benchmarks(model, X)
    yield from create_device_benchmarks(model, 1 + size // 40)


@register_job("random weights", "values", small=8, large=2**11)
def benchmark_exact(size, rng):
    weights = rng.random(2 ** round(np.log2(size)))
    model = ketfit.ExactLoader(round(np.log2(size)), bounds=BOUNDS, random_state=0)
    peers = {"Qiskit": partial(build_qiskit_loader, weights)}
    yield create_peer_benchmark(
        model, "fit_density", lambda: model.fit_density(weights), peers, has_same_probabilities
    )
    yield from create_circuit_benchmarks(model)


@register_job("4 heavy-tailed assets on 20 qubits", "samples", small=200, large=200_000)
def benchmark_copula(size, rng):
    X = stats.multivariate_t(shape=0.5 + 0.5 * np.eye(4), df=5).rvs(size, random_state=rng)
    model = ketfit.GaussianLoader(5, marginals="empirical", random_state=0)
    mixture = GaussianMixture(4, random_state=0)
    for method, call, baseline in [
        ("fit", lambda: model.fit(X), lambda: mixture.fit(X)),
        ("score_samples", lambda: model.score_samples(X), lambda: mixture.score_samples(X)),
        ("score", lambda: model.score(X), lambda: mixture.score(X)),
        ("sample", lambda: model.sample(size), lambda: mixture.sample(size)),
    ]:
        yield create_baseline_benchmark(model, method, call, "a Gaussian mixture", baseline)


@register_job("a normal", "values", small=16, large=2**12)
def benchmark_normal(size, rng):
    n_qubits = min(round(np.log2(size)), 12)
    source = stats.norm(rng.uniform(1, 3))
    model = ketfit.GaussianLoader(n_qubits, random_state=0)
    # Qiskit's StatePreparation fails to synthesize this state at some sizes.
    exact = partial(ketfit.ExactLoader(n_qubits).fit_density, source)
    yield create_baseline_benchmark(
        model, "fit_density", lambda: model.fit_density(source), "the exact loader", exact
    )
    yield from create_circuit_benchmarks(model)
    yield from create_device_benchmarks(model, 1000)


@register_job("a moving wave packet", "values", small=16, large=2**12)
def benchmark_wave_packet(size, rng):
    n_qubits = round(np.log2(size))
    x = np.linspace(-5, 5, 2**n_qubits)
    amplitudes = np.exp(-x * x / 4 + 1j * rng.uniform(1, 5) * x)
    model = ketfit.DistributionLoader(n_qubits, tol=1e-4, random_state=0)
    # Qiskit's StatePreparation fails to synthesize this state at some sizes.
    exact = partial(ketfit.ExactLoader(n_qubits).fit_amplitudes, amplitudes)
    yield create_baseline_benchmark(
        model, "fit_amplitudes", lambda: model.fit_amplitudes(amplitudes), "the exact loader", exact
    )


@register_job("random complex amplitudes", "values", small=8, large=2**11)
def benchmark_exact_state(size, rng):
    n_qubits = round(np.log2(size))
    amplitudes = [1, 1j] @ rng.normal(size=(2, 2**n_qubits))
    model = ketfit.ExactLoader(n_qubits)
    yield create_peer_benchmark(
        model,
        "fit_amplitudes",
        lambda: model.fit_amplitudes(amplitudes),
        {"Qiskit": partial(build_qiskit_state, amplitudes)},
        lambda actual, expected: Statevector(actual.to_qiskit()).equiv(expected, atol=1e-6),
    )


@register_job(
    "5 qubits, 200 steps with shots, a pandas column", "samples", small=100, large=1_000_000
)
def benchmark_gan_with_shots(size, rng):

    X = pd.Series(rng.gamma(3, 0.7, size))
    model = ketfit.QuantumGAN(5, bounds=BOUNDS, n_steps=0, shots=2000, random_state=0)
    sample_counts = create_qulacs_shifted_counts(
        model.fit_density(np.ones(32))._get_circuit(), model.shots
    )
    model.set_params(n_steps=N_STEPS)
    baseline = "Qulacs, only the counts", lambda: [sample_counts() for _ in range(N_STEPS)]
    yield create_baseline_benchmark(model, "fit", lambda: model.fit(X), *baseline)
    yield from create_sample_benchmarks(model, X)
    yield from create_device_benchmarks(model, size // 20)
    yield from create_accessor_benchmarks(model, batches=model.batches, paper=model.paper)


@register_job("a log-normal, 200 exact steps", "values", small=8, large=2**11)
def benchmark_gan(size, rng):
    source = stats.lognorm(rng.uniform(0.3, 0.6), scale=2)
    model = ketfit.QuantumGAN(round(np.log2(size)), bounds=BOUNDS, n_steps=0, random_state=0)
    baseline = "Qulacs, only the gradients", create_qulacs_steps(model.fit_density(source), N_STEPS)
    model.set_params(n_steps=N_STEPS)
    yield create_baseline_benchmark(
        model, "fit_density", lambda: model.fit_density(source), *baseline
    )
    yield create_baseline_benchmark(model, "resume", model.resume, *baseline)
    yield from create_circuit_benchmarks(model)
