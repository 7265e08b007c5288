"""Each family on a simulated IBM device, and the time that ketfit adds around a sampler.

python -m benchmarks.hardware.devices [loader] [scores] [overhead]
"""

import sys
import time

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit.library import StatePreparation
from qiskit.transpiler import TranspilerError
from qiskit_aer import AerSimulator
from qiskit_aer.primitives import SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeBoston
from scipy.stats import lognorm, norm
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split

import ketfit
from ketfit.hardware import Device, cost
from ketfit.loading import choose_depth, total_variation
from ketfit.reservoir import DeviceReservoir

BACKEND = FakeBoston()
SIMULATOR = AerSimulator.from_backend(BACKEND)
# Far apart, because Aer gives each shot the next seed.
SEEDS = (10**7, 2 * 10**7, 3 * 10**7)


def create_noisy_device(shots, seed=1, **options):
    return Device(SamplerV2.from_backend(SIMULATOR, seed=seed), BACKEND, shots=shots, **options)


def compare_loader_depths():
    # The depth is selected on one set of shots, and both circuits are scored on another.
    device = create_noisy_device(100_000, optimization_level=3, min_fidelity=0)
    for name, density, bounds in ("log-normal", lognorm(0.5), (0, 5)), ("normal", norm(), (-4, 4)):
        fitted = ketfit.DistributionLoader(8, bounds=bounds, random_state=0).fit_density(density)
        best = choose_depth(fitted, create_noisy_device(50_000, seed=0)).loader
        exact = QuantumCircuit(8)
        exact.append(StatePreparation(np.sqrt(fitted.target_)), range(8))
        exact.measure_all()
        for label, circuit in [
            ("chosen depth", best.to_qiskit(measure=True)),
            ("default", fitted.to_qiskit(measure=True)),
            ("Qiskit's exact", exact),
        ]:
            try:
                error = total_variation(fitted.target_, device.frequencies(circuit)[0][0])
            except (TranspilerError, ValueError) as transpiler_error:  # Qiskit's synthesis fails
                print(f"{name}, {label}: {transpiler_error}")
                continue
            gates = cost(circuit, BACKEND).routed_two_qubit_gates
            print(f"{name}, {label}: total variation {error:.3f}, {gates} routed gates", flush=True)


def score_families():
    def print_scores(name, measure, shots, kinds=("noiseless", "noisy", "mitigated")):
        for kind in kinds:
            values = [
                measure(
                    Device(SamplerV2(seed=seed), shots=shots)
                    if kind == "noiseless"
                    else create_noisy_device(shots, seed, mitigate_readout=kind == "mitigated")
                )
                for seed in SEEDS
            ]
            print(f"{name}, {kind}: {min(values):.3f} to {max(values):.3f}", flush=True)

    fitted = ketfit.DistributionLoader(4, bounds=(0, 5), random_state=0).fit_density(lognorm(0.5))
    print_scores(
        "loader, total variation",
        lambda device: total_variation(fitted.target_, fitted.measure(device)),
        20_000,
    )

    X, X_test, y, y_test = train_test_split(
        *load_iris(return_X_y=True), test_size=15, random_state=0
    )
    network = ketfit.QuantumMLPClassifier(3, degree=5, shots=1000, random_state=0).fit(X, y)
    print_scores(
        "network, accuracy",
        lambda device: np.mean(network.predict(X_test, device=device) == y_test),
        1000,
    )

    markov = ketfit.HiddenQuantumMarkovModel(2, tokens="characters", random_state=0)
    markov.fit(["aab" * 30] * 4)
    print_scores(
        "Markov, fraction of sampled symbols that the model predicts",
        lambda device: np.mean(
            [markov.predict(row) == row for row in markov.sample(6, 2000, device=device)]
        ),
        2000,
        ("noiseless", "noisy"),
    )

    u = np.random.default_rng(0).uniform(-1, 1, 120)
    reservoir = ketfit.QuantumReservoir(
        3, time=2, virtual_nodes=2, coupling=1, trotter_steps=1, input_range=(-1, 1), random_state=0
    )

    def score_recall(features):
        model = ketfit.ReservoirRegressor(features, washout=3).fit(u[:80], np.roll(u, 1)[:80])
        return model.score(u[80:], np.roll(u, 1)[80:])

    print(f"reservoir, R² of the input before: simulator {score_recall(reservoir):.3f}", flush=True)
    print_scores(
        "reservoir with a window of 3",
        lambda device: score_recall(DeviceReservoir(reservoir, device, window=3)),
        500,
        ("noiseless", "noisy"),
    )


class TimedSampler(SamplerV2):
    seconds = 0.0

    def run(self, pubs):
        start = time.perf_counter()
        job = super().run(pubs)
        job.result()
        self.seconds += time.perf_counter() - start
        return job


def measure_overhead():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    u = rng.uniform(-1, 1, 500)
    network = ketfit.QuantumMLPRegressor(4, degree=5, random_state=0).fit(X, X[:, 0])
    gan = ketfit.QuantumGAN(4, depth=1, n_steps=0, random_state=0).fit_density(np.arange(16))
    reservoir = ketfit.QuantumReservoir(3, virtual_nodes=2, trotter_steps=1, random_state=0)
    runs = {
        "network": lambda device: network.predict(X, device=device),
        "GAN": lambda device: gan.resume(40, device=device),
        "reservoir": lambda device: DeviceReservoir(reservoir, device, window=3).fit_transform(u),
    }
    for name, run in runs.items():
        # Aer without noise is the fastest sampler, and so the hardest case.
        method = "density_matrix" if name == "reservoir" else "statevector"
        for _ in range(2):  # the first loads the compiled kernels
            sampler = TimedSampler(options={"backend_options": {"method": method}})
            start = time.perf_counter()
            run(device := Device(sampler))
            total = time.perf_counter() - start
        fraction = 1 - sampler.seconds / total
        print(
            f"{name}: {device.n_circuits_run} circuits in {total:.2f} s, {fraction:.1%} in ketfit"
        )


if __name__ == "__main__":
    for section in sys.argv[1:] or ["loader", "scores", "overhead"]:
        {"loader": compare_loader_depths, "scores": score_families, "overhead": measure_overhead}[
            section
        ]()
