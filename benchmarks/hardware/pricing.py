"""Option prices on noisy fake backends, beside mitigated sampling with the same shots.

    python -m benchmarks.hardware.pricing [--runs 100] [--backend NAME ...]

Each run has its own device, so it calibrates its readout again. A name such as "0.0002" is a
generic backend with that two-qubit error.
"""

import argparse
import tempfile
import warnings

import numpy as np
from qiskit.primitives import (
    BaseSamplerV2,
    BitArray,
    DataBin,
    PrimitiveJob,
    PrimitiveResult,
    SamplerPubResult,
)
from qiskit.primitives.containers.sampler_pub import SamplerPub
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import InstructionProperties
from qiskit_aer import AerSimulator
from scipy.stats import lognorm

from ketfit import ExactLoader
from ketfit.hardware import Device
from ketfit.hardware.fake_backends import load_fake_backend
from ketfit.hardware.transpilation import hash_circuit
from ketfit.loading import price_option

# The kind, the strike and the precision.
OPTIONS = [("call", 100, None), ("put", 75, 0.1)]
PILOT_SHOTS = 100
AER_SHOTS = 1_000_000


class ResamplingSampler(BaseSamplerV2):
    """Samples each circuit's outcome distribution, which Aer estimates once from many shots.

    Every Aer job would otherwise spend seconds on a large backend's noise model.
    """

    def __init__(self, backend):
        self._simulator = AerSimulator.from_backend(
            backend, method="density_matrix", seed_simulator=0
        )
        self._distributions = {}
        self._rng = np.random.default_rng(0)

    def run(self, pubs, *, shots=None):
        results = [self._sample_pub(SamplerPub.coerce(pub, shots)) for pub in pubs]
        job = PrimitiveJob(lambda: PrimitiveResult(results))
        job._submit()
        return job

    def _sample_pub(self, pub):
        circuit = pub.circuit
        if (key := hash_circuit(circuit)) not in self._distributions:
            counts = self._simulator.run(circuit, shots=AER_SHOTS).result().get_counts()
            self._distributions[key] = counts.int_outcomes()
        outcomes, counts = np.array(list(self._distributions[key].items())).T
        samples = self._rng.choice(outcomes, (*pub.shape, pub.shots, 1), p=counts / AER_SHOTS)
        bits = BitArray(samples.astype(np.uint8), circuit.num_clbits)
        return SamplerPubResult(DataBin(**{circuit.cregs[0].name: bits}, shape=pub.shape))


def create_generic_backend(two_qubit_error):
    backend = GenericBackendV2(5, basis_gates=["cz", "rz", "sx", "x"], seed=0)
    errors = {"cz": two_qubit_error, "sx": two_qubit_error / 10, "x": two_qubit_error / 10}
    for name, error in errors.items():
        for qubits in backend.target[name]:
            backend.target.update_instruction_properties(
                name, qubits, InstructionProperties(0, error)
            )
    return backend


def score_backend(name, n_runs, directory):
    is_generic = name[0].isdigit()
    backend = create_generic_backend(float(name)) if is_generic else load_fake_backend(name)
    sampler = ResamplingSampler(backend)
    loader = ExactLoader(3).fit_density(lognorm(0.2, scale=100))
    for kind, strike, precision in OPTIONS:
        payoffs = np.maximum((loader.grid_ - strike) * (1 if kind == "call" else -1), 0)
        rows = []
        methods = set()
        for _ in range(n_runs):
            device, plain_device = (
                Device(
                    sampler,
                    backend,
                    mitigate_readout=True,
                    progress=None,
                    checkpoint_directory=tempfile.mkdtemp(dir=directory),
                )
                for _ in range(2)
            )
            price = price_option(loader, strike, kind, precision=precision, device=device)
            # Both sides' shots include the calibration of their readout.
            shots = device.n_shots_run
            circuit = loader.to_qiskit(measure=True)
            first = plain_device.frequencies(circuit, PILOT_SHOTS)[0][0]
            remaining_shots = shots - plain_device.n_shots_run
            second = plain_device.frequencies(circuit, remaining_shots)[0][0]
            frequencies = np.average([first, second], 0, [PILOT_SHOTS, remaining_shots])
            low, high = price.interval
            errors = np.array([price.estimate, frequencies @ payoffs]) - price.loaded
            rows.append([low <= price.loaded <= high, (high - low) / 2, shots, *errors**2])
            methods.add(price.method)
        coverage, half_width, shots, *squared_errors = np.mean(rows, axis=0)
        error, plain_error = np.sqrt(squared_errors)
        print(
            f"| {name} | {kind}, {price.loaded:.3g} | {', '.join(sorted(methods))} | {shots:,.0f} "
            f"| {coverage * n_runs:.0f} of {n_runs} | {half_width:.2g} | {error:.2g} "
            f"| {plain_error:.2g} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--backend", nargs="+", default=["manila", "fez", "0.0001"])
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    print("| Backend | Option, price | Method | Shots | Covered | Half-width | RMSE | Plain RMSE |")
    print("| --- " * 8 + "|")
    for name in options.backend:
        with tempfile.TemporaryDirectory() as directory:
            score_backend(name, options.runs, directory)


if __name__ == "__main__":
    main()
