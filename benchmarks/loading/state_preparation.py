"""Compare the shallow loader with mps-to-circuit and AQC-Tensor, at equal two-qubit gates.

    python -m benchmarks.loading.state_preparation [--seeds 3] [--aqc-seconds 20]

AQC-Tensor's Quimb backend needs Python 3.14, so uv runs both peers in a subprocess unless
--peer-python is given. All run in float64 on one core (Linux), and times are processor seconds.

The peers get their best order of qubits and number of layers, a search that is not timed, and their
gates are counted after Qiskit's highest optimization level. AQC-Tensor starts from mps-to-circuit's
layers, and its time is that of L-BFGS, without JAX's compilation. The loader's budget is the lower
of the peers' gate counts. Qiskit's state vector gives every error.
"""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
from qiskit.quantum_info import Statevector
from scipy import stats
lazy from uv import find_uv_bin

from benchmarks.loading.simulator import TARGETS
from ketfit import DistributionLoader, ExactLoader
from ketfit.loading import relative_entropy

WORKER = Path(__file__).with_name("state_preparation_worker.py")
CORRELATED_NORMAL = stats.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]])
# The density, its qubits and bounds, and the gates of two or three layers of general blocks.
CASES = {
    "Log-normal, 10": (TARGETS["log-normal"], (10,), (0, 7), 54),
    "Bimodal, 12": (TARGETS["bimodal"], (12,), (0, 7), 66),
    "Normal, correlation 0.7, 6 + 6": (CORRELATED_NORMAL, (6, 6), (-4, 4), 99),
}


def run_loader(target, qubits, budget, seed):
    model = DistributionLoader(qubits, max_two_qubit_gates=budget, n_jobs=1, random_state=seed)
    start_time = time.process_time()
    model.fit_density(target)
    seconds = time.process_time() - start_time
    state = Statevector(model.to_qiskit())
    return {
        "gates": model.n_two_qubit_gates_,
        "kl": relative_entropy(target, state.probabilities()),
        "infidelity": 1 - abs(np.sqrt(target) @ state.data) ** 2,
        "seconds": seconds,
    }


def print_row(case, method, result, note=""):
    print(
        f"| {case} | {method} | {result['gates']:.0f} | {result['kl']:.1e} "
        f"| {result['infidelity']:.1e} | {result['seconds']:.2g} | {note} |",
        flush=True,
    )


def compare_case(name, worker, options):
    density, qubits, bounds, budget = CASES[name]
    target = ExactLoader(qubits, bounds=bounds).fit_density(density).target_
    request = {"target": target.tolist(), "qubits": qubits, "budget": budget}
    request["max_seconds"] = options.aqc_seconds
    print(json.dumps(request), file=worker.stdin, flush=True)
    if not (response := worker.stdout.readline()):
        raise RuntimeError(f"{WORKER.name} exited with status {worker.wait()}.")
    peers = json.loads(response)
    aqc = peers["AQC-Tensor"]
    budget = min(peer["gates"] for peer in peers.values())
    runs = [run_loader(target, qubits, budget, seed) for seed in range(options.seeds)]
    median = {key: np.median([run[key] for run in runs]) for key in runs[0]}
    worst_kl = max(run["kl"] for run in runs)
    gain = min(peer["kl"] for peer in peers.values()) / worst_kl
    note = f"Worst seed: KL {worst_kl:.1e}, {gain:.1f}x below the best peer"
    print_row(name, "ketfit", median, note)
    print_row("", "mps-to-circuit", peers["mps-to-circuit"])
    status = "Converged" if aqc["converged"] else "Not converged"
    print_row("", "AQC-Tensor", aqc, f"{status}; {aqc['setup']:.0f} s more to compile")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--aqc-seconds", type=float, default=20, help="the limit of its optimizer")
    parser.add_argument("--peer-python", help="an interpreter that has both peers")
    options = parser.parse_args()
    # The worker inherits the affinity. JAX ignores thread limits.
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    runner = [options.peer_python] if options.peer_python else [find_uv_bin(), "run", "-qs"]
    run_loader(np.arange(32) / 496, 5, 8, seed=0)  # compiles the kernels
    print("| Target, qubits | Method | Two-qubit gates | KL | 1 - fidelity | Seconds | |")
    print("| --- " * 7 + "|")
    pipe = subprocess.PIPE
    with subprocess.Popen([*runner, WORKER], stdin=pipe, stdout=pipe, text=True) as worker:
        for name in CASES:
            compare_case(name, worker, options)


if __name__ == "__main__":
    main()
