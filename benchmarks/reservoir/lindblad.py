"""Time a step of the Lindblad equation beside QuTiP and dynamiqs, and compare the features.

    python -m benchmarks.reservoir.lindblad [speed] [drive] [--qubits 4 5 6 7 8] [--seed 0]

``speed`` is the default reservoir with damping and dephasing, and ``drive`` a Rydberg chain with a
local detuning for each channel. All sides run in float64 on one core. The peers' tolerances are
the loosest powers of ten that keep their features within 1e-6. Each peer is its fastest variant.
"""

import argparse
import os
import sys

import numpy as np
from qiskit.quantum_info import SparsePauliOp
from threadpoolctl import threadpool_limits

from benchmarks.harness.timing import measure_best_times, time_call
from benchmarks.reservoir.lindblad_peers import (
    build_dynamiqs_loop,
    build_mesolve_loop,
    build_propagator_loop,
)
from ketfit import QuantumReservoir

MAX_ERROR = 1e-6
TOLERANCES = (1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10)
# Qubits: the steps of ketfit's series, and of the peers'.
STEPS = {4: (20_000, 20), 5: (5000, 8), 6: (300, 3), 7: (40, 2), 8: (8, 2)}
# A dense propagator has 16^n entries: 4 GiB at 7 qubits.
MAX_PROPAGATOR_QUBITS = 6

selected_tolerances = {}


def create_damped_reservoir(n_qubits, seed):
    parameters = {"damping": 0.1, "dephasing": 0.02, "input_range": (-1, 1)}
    return QuantumReservoir(n_qubits, n_jobs=1, random_state=seed, **parameters)


def create_driven_reservoir(n_qubits, seed):
    detuning = SparsePauliOp(["I", "Z"], [-0.5, 0.5])
    return create_damped_reservoir(n_qubits, seed).set_params(
        hamiltonian="rydberg",
        field=2.0,
        coupling=2.0,
        encoding="field",
        drive=[detuning.apply_layout([qubit], n_qubits) for qubit in range(n_qubits)],
    )


def time_solver(build_loop, variants, inputs, expected):
    """Return the fastest variant's seconds per step and of set-up, which includes compiling."""
    results = []
    for variant in variants:
        # Compiling is slow, so the search starts just above the result of the previous size.
        limit = 11 * selected_tolerances.get(str(variant), 1)
        for tolerance in (each for each in TOLERANCES if each < limit):
            setup_time, loop = time_call(build_loop, variant, tolerance)
            first_time, features = time_call(loop, inputs)
            if np.abs(features - expected).max() < MAX_ERROR:
                selected_tolerances[str(variant)] = tolerance
                break
        else:
            sys.exit(f"{build_loop} with {variant} does not reach {MAX_ERROR}.")
        (seconds,) = measure_best_times(lambda: loop(inputs), rounds=3, budget=3)
        results.append((seconds / len(inputs), setup_time + max(first_time - seconds, 0)))
    return min(results)


def compare_size(reservoir, n_channels, seed):
    n_qubits = reservoir.n_qubits
    n_steps, n_peer_steps = STEPS[n_qubits]
    is_driven = reservoir.encoding == "field"
    n_steps = min(n_steps, 1000) if is_driven else n_steps
    series = np.random.default_rng(seed).uniform(-1, 1, (n_steps, n_channels))
    prefix = series[:n_peer_steps]
    features = reservoir.fit(series).transform(prefix)  # compiles the kernels
    expected = build_mesolve_loop(reservoir, {"method": "vern7"}, 1e-11)(prefix)
    if not (difference := np.abs(features - expected).max()) < MAX_ERROR:
        sys.exit(f"The features differ from mesolve's by {difference:.1e}.")
    setup_time, series_time = measure_best_times(
        lambda: reservoir.fit(series), lambda: reservoir.transform(series), rounds=3
    )
    step_time = series_time / n_steps

    mesolve_variants = [
        {"method": method, "matrix_form": matrix_form}
        for method in ("adams", "vern7")
        for matrix_form in (False, True)
    ]
    peers = [
        (lambda *options: build_mesolve_loop(reservoir, *options), mesolve_variants),
        (lambda *_: build_propagator_loop(reservoir), [None]),
        (lambda *options: build_dynamiqs_loop(reservoir, *options), ["Tsit5", "Dopri8"]),
    ]
    cells = []
    peer_times = []
    for index, (build_loop, variants) in enumerate(peers):
        if index == 1 and (is_driven or n_qubits > MAX_PROPAGATOR_QUBITS):
            cells.append("")
            continue
        seconds, peer_setup_time = time_solver(build_loop, variants, prefix, expected)
        peer_times.append(seconds)
        cells.append(f"{seconds * 1e3:,.3g} ({peer_setup_time:.2g})")
    print(
        f"| {n_qubits} | {step_time * 1e3:.3g} ({setup_time:.2g}) | {' | '.join(cells)} "
        f"| {min(peer_times) / step_time:,.0f}x | {difference:.0e} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", choices=["speed", "drive"], default=["speed", "drive"]
    )
    parser.add_argument("--qubits", nargs="+", type=int, choices=STEPS, default=list(STEPS))
    parser.add_argument("--seed", type=int, default=0, help="seeds the Hamiltonian and the input")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # JAX has no other limit on threads
    for section in arguments.sections:
        print(f"\n{section}: ms per step (seconds of set-up)")
        print("| Qubits | ketfit | mesolve | Propagator | dynamiqs | Gain | Difference |")
        print("| --- " * 7 + "|")
        for n in arguments.qubits:
            with threadpool_limits(1):
                if section == "speed":
                    compare_size(create_damped_reservoir(n, arguments.seed), 1, arguments.seed)
                else:
                    compare_size(create_driven_reservoir(n, arguments.seed), n, arguments.seed)


if __name__ == "__main__":
    main()
