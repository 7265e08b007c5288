"""Check QuantumReservoir on a GPU against the CPU, and time it beside dense U @ rho @ U†.

    python -m benchmarks.reservoir.gpu [--device cuda] [--qubits 10 11 12 13] [--largest 14]

All in float64. ketfit's time is that of ``transform``, with the transfers to and from the GPU. The
peer computes only the two products, on batches that are already on the GPU.
"""

import argparse
import sys

import numpy as np
import torch

from benchmarks.harness.timing import measure_best_times
from benchmarks.reservoir.workload import count_flops, create_reservoir
from ketfit._core.arrays import resolve_backend

RNG = np.random.default_rng(0)


def make_synchronous(function):
    """Return a function that also waits for the GPU, whose calls are asynchronous."""
    return lambda: function().reshape(-1)[0].item()


def check_agreement(device):
    cases = [
        {"encoding": "mixed"},
        {"encoding": "amplitude", "observables": "xyz", "damping": 0.1},
        {"encoding": "angle", "method": "trajectories", "trotter_steps": 2, "dephasing": 0.1},
    ]
    u = RNG.uniform(-1, 1, (3, 10, 1))
    max_difference = 0.0
    for n in (4, 8):
        for parameters in cases:
            features = [
                create_reservoir(n, virtual_nodes=2, device=name, **parameters).fit_transform(u)
                for name in (device, "cpu")
            ]
            max_difference = max(max_difference, np.abs(features[0] - features[1]).max())
    print(f"Largest difference from the CPU: {max_difference:.0e}")
    if not max_difference < 1e-9:
        sys.exit("The difference exceeds 1e-9.")


def measure_large_systems(device, qubits):
    torch_device = resolve_backend(device).device
    dimension = 2 ** max(qubits)
    matrix = torch.rand(dimension, dimension, dtype=torch.float64, device=torch_device)
    peak = 2 * dimension**3 / measure_best_times(make_synchronous(lambda: matrix @ matrix))[0]
    print(
        f"\n| Qubits | Dense, ms per step | ketfit | Gain | Fraction of {peak / 1e12:.3g} TFLOP/s |"
    )
    print("| --- " * 5 + "|")
    for n in qubits:
        batch_size = max(1, 4 ** (max(qubits) - n))
        u = RNG.uniform(-1, 1, (batch_size, 64, 1))
        reservoir = create_reservoir(n, "mixed", 1, device=device).fit(u)
        unitary, rho = (
            torch.rand(*shape, 2**n, 2**n, dtype=torch.complex128, device=torch_device)
            for shape in ((), (batch_size,))
        )
        adjoint = unitary.mH.resolve_conj().contiguous()
        dense_time, ketfit_time = measure_best_times(
            make_synchronous(lambda: unitary @ rho @ adjoint),
            lambda: reservoir.transform(u),
            rounds=3,
        )
        dense_time /= batch_size
        ketfit_time /= u.size
        print(
            f"| {n} | {dense_time * 1e3:.3g} | {ketfit_time * 1e3:.3g} "
            f"| {dense_time / ketfit_time:.1f}x "
            f"| {count_flops(n, 'mixed', 1) / ketfit_time / peak:.0%} |",
            flush=True,
        )


def measure_small_systems(device, batch_size):
    u = RNG.uniform(-1, 1, (batch_size, 200, 1))
    gpu_reservoir, cpu_reservoir = (
        create_reservoir(6, "mixed", 1, device=d, n_jobs=1).fit(u) for d in (device, "cpu")
    )
    (gpu_time,) = measure_best_times(lambda: gpu_reservoir.transform(u), rounds=3)
    (cpu_time,) = measure_best_times(lambda: cpu_reservoir.transform(u[:128]), rounds=3)
    print(
        f"\n{batch_size:,} series on 6 qubits: "
        f"{cpu_time / 128 / (gpu_time / batch_size):.1f}x one CPU core"
    )


def measure_largest_system(device, n):
    u = RNG.uniform(-1, 1, 16)
    reservoir = create_reservoir(n, "mixed", 1, device=device)
    setup_time, run_time = measure_best_times(
        lambda: reservoir.fit(u), lambda: reservoir.transform(u), rounds=1
    )
    print(f"{n} qubits: {setup_time:.3g} s to set up, {run_time / len(u):.3g} s per step")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--qubits", nargs="+", type=int, default=[10, 11, 12, 13])
    parser.add_argument("--largest", type=int, default=14)
    parser.add_argument("--series", type=int, default=32_768, help="in the 6-qubit batch")
    arguments = parser.parse_args()
    try:
        torch_device = resolve_backend(arguments.device).device
    except ValueError as error:
        print(f"Not measured. {error}")
        sys.exit()
    print(
        "PyTorch on the CPU" if torch_device == "cpu" else torch.cuda.get_device_name(torch_device)
    )
    check_agreement(arguments.device)
    measure_large_systems(arguments.device, arguments.qubits)
    measure_small_systems(arguments.device, arguments.series)
    measure_largest_system(arguments.device, arguments.largest)
