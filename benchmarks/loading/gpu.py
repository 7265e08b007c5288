"""Check the loader's gradient on a GPU against the CPU's, and time both.

    python -m benchmarks.loading.gpu [DEVICE] [--qubits 22 24 26 28] [--depth 4]

DEVICE is "cuda" (the default), "cuda:N", or "torch:cpu" for the same path without a GPU. The loss
is the loader's cross-entropy, in float64. A time runs from angles on the host to the gradient on
the host, so it includes every synchronization. The target is transferred and the gates are fused
beforehand, as in a fit. The CPU uses every core. It exits with 1 if the two differ by over 1e-9.
"""

import argparse
import sys

import numpy as np

from benchmarks.harness.timing import time_call
from ketfit._core.arrays import resolve_backend
from ketfit._core.parallel.threads import limit_threads, resolve_n_jobs
from ketfit.loading.core.ansatz import build_ansatz
from ketfit.loading.core.statevector.large import LargeSimulator
from ketfit.loading.core.statevector.losses import Loss
from ketfit.loading.core.statevector.workspace import Workspace

TOLERANCE = 1e-9


def create_problem(n_qubits, depth):
    """Use angles near the uniform state: an amplitude near 0 would magnify rounding errors."""
    rng = np.random.default_rng(n_qubits)
    circuit = build_ansatz([n_qubits], depth, "brick")
    angles = rng.normal(0, 0.02, len(circuit.angles))
    angles[:n_qubits] += np.pi / 2
    target = np.linspace(0, 2, 2**n_qubits)
    target /= target.sum()
    return circuit.with_angles(angles), target


def time_gradient(workspace, circuit, target, n_repeats):
    """Return the value and gradient as one array, and the minimum seconds."""
    objective = LargeSimulator(circuit, workspace).create_objective(Loss.CROSS_ENTROPY, target)
    result = np.append(*objective(circuit.angles))
    return result, min(time_call(objective, circuit.angles)[0] for _ in range(n_repeats))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("device", nargs="?", default="cuda")
    parser.add_argument("--qubits", type=int, nargs="+", default=[22, 24, 26, 28])
    parser.add_argument("--depth", type=int, default=4)
    arguments = parser.parse_args()
    if arguments.device.startswith("cuda"):
        try:
            resolve_backend("cuda")
        except (ImportError, ValueError) as error:
            print(f"There is no GPU to measure: {error}")
            return 0
    backend = resolve_backend(arguments.device)
    n_threads = resolve_n_jobs(None)
    results_agree = True
    print(f"| Qubits | CPU, {n_threads} thread(s), s | {arguments.device}, s | Gain | Difference |")
    print("| --- | --- | --- | --- | --- |")
    for n_qubits in arguments.qubits:
        try:
            Workspace(backend).check_gpu_memory(n_qubits, 1)
        except ValueError as error:
            print(f"Stopped: {error}")
            break
        circuit, target = create_problem(n_qubits, arguments.depth)
        actual, device_seconds = time_gradient(Workspace(backend), circuit, target, 2)
        with limit_threads(1):
            expected, cpu_seconds = time_gradient(
                Workspace(n_threads=n_threads), circuit, target, 2
            )
        difference = np.abs(actual - expected).max()
        results_agree &= bool(difference <= TOLERANCE)
        print(
            f"| {n_qubits} | {cpu_seconds:.3g} | {device_seconds:.3g} "
            f"| {cpu_seconds / device_seconds:.1f}x | {difference:.0e} |"
        )
    if not results_agree:
        print(f"The results differ by more than {TOLERANCE:g}.")
    return 0 if results_agree else 1


if __name__ == "__main__":
    sys.exit(main())
