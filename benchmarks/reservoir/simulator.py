"""Time QuantumReservoir beside a QuTiP loop, and check that both give the same features.

    python -m benchmarks.reservoir.simulator [SECTION ...] [--qubits 6 8 10] [--seed 0]

The sections are memory, speed, amplitude (that row of speed alone), shots, setup, copies and cores.
In speed, both sides run in float64 on one thread. Neither side's set-up (ketfit's ``fit``, QuTiP's
matrix exponential) is in the time per step; both are shown.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness.timing import measure_best_times, measure_process
from benchmarks.reservoir.peers import build_qutip_loop
from benchmarks.reservoir.workload import count_flops, create_reservoir
from ketfit import QuantumReservoir

CASES = [("mixed", 1), ("amplitude", 1), ("mixed", 10)]
# Qubits: steps of the long series, shape of the batch, and steps of QuTiP's loop at one node.
SIZES = {6: (100_000, (128, 400), 2000), 8: (2000, (16, 100), 100), 10: (64, (4, 32), 6)}


def measure_speed(qubits, seed, cases=CASES):
    matrix = np.ones((1024, 1024))
    print(
        "| Encoding, nodes | Qubits | QuTiP, µs per step | Series, µs | Batch, µs | Series gain "
        "| Batch gain | Fraction of GFLOP/s | Set-up, s (QuTiP) | Largest difference |"
    )
    print("| --- " * 10 + "|")
    rng = np.random.default_rng(0)
    for encoding, nodes in cases:
        for n in qubits:
            n_steps, batch_shape, peer_steps = SIZES[n]
            series = rng.uniform(-1, 1, n_steps)
            batch = rng.uniform(-1, 1, (*batch_shape, 1))
            prefix = series[: max(2, peer_steps // nodes)]
            reservoir = create_reservoir(n, encoding, nodes, seed, n_jobs=1)
            setup_time, peer_setup_time = measure_best_times(
                lambda: reservoir.fit(series), lambda: build_qutip_loop(reservoir), rounds=1
            )
            loop = build_qutip_loop(reservoir)
            peer_time, series_time, batch_time, product_time = measure_best_times(
                lambda: loop(prefix),
                lambda: reservoir.transform(series),
                lambda: reservoir.transform(batch),
                lambda: matrix @ matrix,
                rounds=2 if n == 10 else 5,
            )
            peak = 2 * len(matrix) ** 3 / product_time
            n_checked_steps = min(len(prefix), batch_shape[1], 2 if n == 10 else 50)
            difference = max(
                np.abs(reservoir.transform(series)[: len(prefix)] - loop(prefix)).max(),
                np.abs(
                    reservoir.transform(batch[:, :n_checked_steps])[-1]
                    - loop(batch[-1, :n_checked_steps, 0])
                ).max(),
            )
            if not difference < 1e-10:
                sys.exit(f"The features differ from QuTiP's by {difference:.1e}.")
            peer_time /= len(prefix)
            series_time /= series.size
            batch_time /= batch.size
            print(
                f"| {encoding}, {nodes} | {n} | {peer_time * 1e6:,.0f} | {series_time * 1e6:,.1f} "
                f"| {batch_time * 1e6:,.1f} | {peer_time / series_time:.1f}x "
                f"| {peer_time / batch_time:.1f}x "
                f"| {count_flops(n, encoding, nodes) / batch_time / peak:.0%} of {peak / 1e9:.0f} "
                f"| {setup_time:.2f} ({peer_setup_time:.2f}) | {difference:.0e} |",
                flush=True,
            )


def create_default_reservoir(n_qubits, seed, **parameters):
    return QuantumReservoir(
        n_qubits, input_range=(-1, 1), n_jobs=1, random_state=seed, **parameters
    )


def measure_shots(qubits, seed):
    """A step with 10,000 shots against an exact one, whose observables are tabulated."""
    print("\n| Encoding, nodes | Qubits | Exact, µs per step | With shots, µs | Ratio |")
    print("| --- " * 5 + "|")
    for encoding, nodes in [("amplitude", 10), ("amplitude", 1), ("mixed", 10), ("mixed", 1)]:
        for n in qubits:
            series = np.random.default_rng(0).uniform(-1, 1, {6: 4000, 8: 256, 10: 24}[n])
            create = partial(create_default_reservoir, encoding=encoding, virtual_nodes=nodes)
            reservoirs = [create(n, seed, shots=shots).fit(series) for shots in (None, 10_000)]
            exact, sampled = measure_best_times(
                *(partial(reservoir.transform, series) for reservoir in reservoirs), budget=10
            ) * (1e6 / len(series))
            print(
                f"| {encoding}, {nodes} | {n} | {exact:,.0f} | {sampled:,.0f} "
                f"| {sampled / exact:.2f} |",
                flush=True,
            )


def measure_setup(qubits, seed):
    """The default reservoir. Run it with another commit's ``src`` on PYTHONPATH to compare."""
    print("\n| Qubits | fit, s | First transform of 8 steps, s | Second, s |")
    print("| --- " * 4 + "|")
    series = np.random.default_rng(0).uniform(-1, 1, 8)
    for n in qubits:
        reservoir = create_default_reservoir(n, seed)
        transform = partial(reservoir.transform, series)
        times = measure_best_times(
            partial(reservoir.fit, series), transform, transform, rounds=3, min_seconds=0
        )
        print(f"| {n} | " + " | ".join(f"{seconds:.3g}" for seconds in times) + " |", flush=True)


def measure_copies(_, seed):
    """100 copies on 300 steps against one copy on 30,000, in µs per copy and step."""
    print("\n| Encoding | Shots | Qubits | One series, µs | 100 copies, µs | Ratio |")
    print("| --- " * 6 + "|")
    series = np.random.default_rng(0).uniform(-1, 1, 30_000)
    for encoding, shots, n in product(["amplitude", "mixed"], [None, 10_000], [4, 5, 6]):
        one, hundred = (
            create_default_reservoir(n, seed, encoding=encoding, shots=shots, copies=copies)
            for copies in (1, 100)
        )
        one.fit_transform(series[:2])
        series_time, copies_time = measure_best_times(
            partial(one.transform, series),
            partial(hundred.fit(series).transform, series[:300]),
            budget=5,
        ) * (1e6 / len(series))
        print(
            f"| {encoding} | {shots} | {n} | {series_time:.2f} | {copies_time:.2f} "
            f"| {copies_time / series_time:.2f} |",
            flush=True,
        )


def measure_core_speedup(qubits, seed):
    """The control is the machine's own speedup: independent products on one thread and on two."""
    matrix = np.ones((256, 256))

    def run_control(n_threads):
        with threadpool_limits(1), ThreadPoolExecutor(n_threads) as pool:
            list(pool.map(lambda _: [(matrix @ matrix).size for _ in range(100)], range(2)))

    print("\n| Encoding, nodes | Qubits | Gain from a second core, on a batch | Control |")
    print("| --- " * 4 + "|")
    for encoding, nodes in CASES:
        for n in qubits:
            batch = np.random.default_rng(0).uniform(-1, 1, (*SIZES[n][1], 1))
            serial, threaded = (
                create_reservoir(n, encoding, nodes, seed, n_jobs=n_jobs).fit(batch)
                for n_jobs in (1, 2)
            )
            serial_time, threaded_time, control_serial_time, control_threaded_time = (
                measure_best_times(
                    lambda: serial.transform(batch),
                    lambda: threaded.transform(batch),
                    lambda: run_control(1),
                    lambda: run_control(2),
                    rounds=2 if n == 10 else 5,
                )
            )
            control_speedup = control_serial_time / control_threaded_time
            speedups = f"{serial_time / threaded_time:.2f}x | {control_speedup:.2f}x"
            print(f"| {encoding}, {nodes} | {n} | {speedups} |", flush=True)


MEMORY_PROGRAM = """
import numpy as np
from ketfit import QuantumReservoir
reservoir = QuantumReservoir({n}, encoding={encoding!r}, virtual_nodes={nodes}, random_state=0)
reservoir.fit_transform(np.random.default_rng(0).uniform(-1, 1, {steps}))
"""


def measure_memory(*_):
    """The peak resident size of a fresh process, Python and its imports included (Linux)."""
    print("\n| Encoding, nodes | Qubits | Steps | Output, MB | Peak beyond it, MB | Seconds |")
    print("| --- " * 6 + "|")
    for encoding, nodes, n, steps in [
        ("amplitude", 10, 6, 10**6),
        ("mixed", 1, 6, 10**6),
        ("mixed", 1, 12, 8),
        ("amplitude", 10, 12, 8),
    ]:
        seconds, peak = measure_process(
            MEMORY_PROGRAM.format(n=n, encoding=encoding, nodes=nodes, steps=steps)
        )
        output_bytes = 8 * steps * n * nodes
        print(
            f"| {encoding}, {nodes} | {n} | {steps:,} | {output_bytes / 1e6:,.0f} "
            f"| {(peak - output_bytes) / 1e6:,.0f} | {seconds:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    sections = {
        "memory": measure_memory,
        "speed": measure_speed,
        "amplitude": partial(measure_speed, cases=[("amplitude", 1)]),
        "shots": measure_shots,
        "setup": measure_setup,
        "copies": measure_copies,
        "cores": measure_core_speedup,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=[s for s in sections if s != "amplitude"])
    parser.add_argument("--qubits", nargs="+", type=int, choices=SIZES, default=list(SIZES))
    parser.add_argument("--seed", type=int, default=0, help="seeds the Hamiltonian")
    arguments = parser.parse_args()
    for name in arguments.sections:
        with threadpool_limits(None if name in ("memory", "cores") else 1):
            sections[name](arguments.qubits, arguments.seed)
