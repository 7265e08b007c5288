"""Time a Trotter step on a density matrix, beside the dense step and the same gates in two peers.

    python -m benchmarks.reservoir.trotter [speed] [memory] [--qubits 10 11 12]

Everything runs in double precision on one thread, and times are processor seconds without set-up.
ketfit's is that of ``transform``, with the encoding, the measurement and the partial trace. The
peers apply only the gates, with the fusion width that is fastest at the first size. Qulacs needs
Python 3.12, so uv runs it in a subprocess unless --peer-python is given.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

os.environ["OMP_NUM_THREADS"] = os.environ["QULACS_NUM_THREADS"] = "1"

import numpy as np
from threadpoolctl import threadpool_limits
lazy from qiskit import QuantumCircuit
lazy from qiskit_aer import AerSimulator
lazy from uv import find_uv_bin

from benchmarks.harness.timing import measure_process
from benchmarks.reservoir.trajectories import compute_z_values, list_gates
from ketfit import QuantumReservoir
from ketfit.reservoir.core.full_state import cost_model

WORKER = Path(__file__).with_name("trotter_worker.py")
FUSION_WIDTHS = {"Aer": (0, 2, 3, 4), "Qulacs": (0, 2, 3, 4)}
ROUNDS = 3
MEMORY_QUBITS = 14


def fit_reservoir(n):
    return QuantumReservoir(
        n, trotter_steps=1, virtual_nodes=1, input_range=(-1, 1), n_jobs=1, random_state=0
    ).fit([1])


def run_ketfit(reservoir, n_inputs):
    """Return the seconds per step, and the first features, whose input leaves the state in |0>."""
    start_time = time.process_time()
    features = reservoir.transform(np.cos(np.arange(n_inputs)))
    return (time.process_time() - start_time) / n_inputs, features[0]


def run_aer(n, gates, fusion_width):
    """An empty circuit times the allocation, which is subtracted."""
    aer = AerSimulator(method="density_matrix", max_parallel_threads=1, enable_truncation=False)
    aer.set_options(fusion_enable=bool(fusion_width), fusion_threshold=1)
    aer.set_options(fusion_max_qubit=fusion_width or None)
    seconds = []
    for applied_gates in ([], gates):
        circuit = QuantumCircuit(n)
        for letter, qubits, angle in applied_gates:
            getattr(circuit, "r" + letter.lower() * len(qubits))(angle, *qubits)
        circuit.save_probabilities()
        start_time = time.process_time()
        probabilities = aer.run(circuit).result().data()["probabilities"]
        seconds.append(time.process_time() - start_time)
    return seconds[1] - seconds[0], compute_z_values(np.sqrt(np.abs(probabilities)), n)


def run_qulacs(worker, *request):
    print(json.dumps(request), file=worker.stdin, flush=True)
    if not (response := worker.stdout.readline()):
        raise RuntimeError(f"{WORKER.name} exited with status {worker.wait()}.")
    return json.loads(response)


def measure_speed(sizes, worker):
    print("| Qubits | Gates | ketfit, ms | Dense step | Aer | Qulacs | Gain on dense | On peers |")
    print("| --- " * 8 + "|")
    peers = {"Aer": run_aer, "Qulacs": partial(run_qulacs, worker)}
    widths = {}
    for n in sizes:
        reservoir = fit_reservoir(n)
        with patch.object(cost_model, "estimate_gate_time", return_value=math.inf):
            dense = fit_reservoir(n)
        if type(dense._feature_map.runners[0]) is type(reservoir._feature_map.runners[0]):
            sys.exit(f"At {n} qubits, only one of the two simulators is available.")
        gates = list_gates(reservoir, 1)
        n_inputs = max(2, 2**24 // 4**n)
        runs = {"ketfit": partial(run_ketfit, reservoir, n_inputs)}
        runs["dense"] = partial(run_ketfit, dense, n_inputs)
        for name, run_peer in peers.items():
            if name not in widths:
                times = {width: run_peer(n, gates, width)[0] for width in FUSION_WIDTHS[name]}
                widths[name] = min(times, key=times.get)
            runs[name] = partial(run_peer, n, gates, widths[name])
        expected = run_ketfit(reservoir, 1)[1]
        best = dict.fromkeys(runs, math.inf)
        for _ in range(ROUNDS if n < 12 else 2):
            for name, run_step in runs.items():
                seconds, features = run_step()
                if not (difference := np.abs(features - expected).max()) < 1e-10:
                    sys.exit(f"The features of {name} differ by {difference:.1e}.")
                best[name] = min(best[name], seconds)
        cells = " | ".join(f"{1e3 * seconds:,.0f}" for seconds in best.values())
        gains = np.array([best["dense"], min(map(best.get, peers))]) / best["ketfit"]
        print(f"| {n} | {len(gates)} | {cells} | {gains[0]:.1f}x | {gains[1]:.1f}x |", flush=True)
    print(f"\nFusion widths, where 0 is none: {widths}")


def measure_memory():
    """The default 10 nodes; ``stream`` holds the most."""
    seconds, peak = measure_process(
        f"""
import ketfit
reservoir = ketfit.QuantumReservoir({MEMORY_QUBITS}, trotter_steps=1, random_state=0).fit([0, 1])
reservoir.stream([0.3], reservoir.stream([0.7])[1])
"""
    )
    print(f"\n{MEMORY_QUBITS} qubits, two inputs: {seconds:.0f} s, at most {peak / 1e9:.1f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=["speed", "memory"])
    parser.add_argument("--qubits", type=int, nargs="+", default=[10, 11, 12])
    parser.add_argument("--peer-python", help="an interpreter that has Qulacs")
    options = parser.parse_args()
    if "speed" in options.sections:
        runner = [options.peer_python] if options.peer_python else [find_uv_bin(), "run", "-qs"]
        pipe = subprocess.PIPE
        with (
            subprocess.Popen([*runner, WORKER], stdin=pipe, stdout=pipe, text=True) as worker,
            threadpool_limits(1),
        ):
            measure_speed(options.qubits, worker)
    if "memory" in options.sections:
        del os.environ["OMP_NUM_THREADS"]
        measure_memory()


if __name__ == "__main__":
    main()
