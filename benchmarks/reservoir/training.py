"""Trained circuit reservoirs: accuracy, the curve against shots, speed and memory.

    python -m benchmarks.reservoir.training [accuracy] [segments] [shots] [gradient]
        [duration] [sizes] [memory]

Everything is in float64.
"""

import os
import sys
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits
lazy import torch
lazy from reservoirpy.datasets import santafe_laser
lazy from scipy.stats import gmean

from benchmarks.harness.timing import measure_best_times, measure_process, time_call
from benchmarks.reservoir.autodiff_peers import SCANS, build_jax_gradient, build_torch_gradient
from ketfit import CircuitReservoir, ReservoirRegressor
from ketfit._core.parallel.distributed import map_jobs
from ketfit._core.parallel.threads import ThreadPool, resolve_n_jobs
from ketfit.experiments.trained_reservoir import (
    MODELS,
    SHOTS,
    TRAINED,
    Problem,
    compute_test_nmse,
    create_problems,
    fit_trained_circuit,
)
from ketfit.reservoir import tasks, train_reservoir
from ketfit.reservoir.circuit_forecaster import DEFAULT_NOISE
from ketfit.reservoir.core.training.loss import ShotAwareLoss
from ketfit.reservoir.core.training.optimizer import TrainingSettings
from ketfit.reservoir.core.training.windows import TrainingData

N_SEEDS = 5
# The peers interpolate about as accurately as ketfit with this many Chebyshev nodes.
PEER_NODES = 7


def print_accuracy(models, n_seeds):
    names = list(create_problems(0))
    print(f"| Test NMSE | {' | '.join(names)} |\n" + "| --- " * (1 + len(names)) + "|")
    for model, fit_model in models.items():

        def score_case(case):
            name, seed = case
            return compute_test_nmse(fit_model, create_problems(seed)[name], seed)

        cases = [(name, seed) for name in names for seed in range(n_seeds)]
        errors = np.reshape(list(map_jobs(score_case, cases)), (len(names), n_seeds))
        cells = [f"{np.median(row):.2g} ({row.min():.2g} to {row.max():.2g})" for row in errors]
        print(f"| {model} | {' | '.join(cells)} |", flush=True)


def measure_accuracy():
    print_accuracy(MODELS, N_SEEDS)


def measure_laser_segments():
    """Later segments of the laser, on which the defaults of both models were chosen."""
    laser = santafe_laser().ravel().astype(float)
    segments = [laser[start : start + 2001] for start in range(2000, 8001, 1000)]
    for model in (TRAINED, "GRU, 16 units"):
        errors = [
            compute_test_nmse(MODELS[model], Problem(values[:-1], values[1:], 1400), seed)
            for seed, values in enumerate(segments)
        ]
        print(f"{model}: geometric mean {gmean(errors):.2g} of {np.round(errors, 4)}", flush=True)


def measure_shot_curve():
    counts = (10**2, 10**3, 10**5, 10**6)
    print_accuracy({f"{n:,} shots": partial(fit_trained_circuit, shots=n) for n in counts}, 3)


def create_workload():
    """Return NARMA10, and the default batches of its first 4,000 steps."""
    u, y = tasks.narma(5000, random_state=0)
    targets = (y[:4000, None] - y[:4000].mean()) / y[:4000].std()
    data = TrainingData(4 * u[:4000, None] - 1, np.array([4000]), targets, np.empty((4000, 0)))
    settings = TrainingSettings()
    batch_steps = settings.resolve_batch_steps(4000)
    rng = np.random.default_rng(0)
    split = data.split_windows(settings.validation_fraction, settings.washout, batch_steps, rng)
    return u, y, data.iterate_batches(split.training, batch_steps, rng)


def create_reservoir(**parameters):
    defaults = {"input_range": (0, 0.5), "shots": SHOTS, "noise": DEFAULT_NOISE, "random_state": 0}
    return CircuitReservoir(**defaults | parameters)


def build_gradient(reservoir):
    loss = ShotAwareLoss(reservoir._build_differentiable(), SHOTS, ThreadPool(1))

    def compute_gradient(weights, batch):
        evaluation = loss.evaluate(weights, batch)
        readout = evaluation.fit_readout()
        return evaluation.compute_loss(readout), evaluation.compute_gradient(readout)

    return compute_gradient


def time_gradient():
    """At trained weights, on one core. XLA has no thread limit, so the process is pinned."""
    u, y, batches = create_workload()
    batch = next(batches)
    reservoir = train_reservoir(create_reservoir(), u[:4000], y[:4000], random_state=0).reservoir_
    weights = reservoir.weights_
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    torch.set_num_threads(1)
    functions = {"ketfit": build_gradient(reservoir)}
    for scan in SCANS:
        functions[f"PyTorch, {scan}"] = build_torch_gradient(reservoir, PEER_NODES, scan)
        functions[f"JAX, {scan}"] = build_jax_gradient(reservoir, PEER_NODES, scan)
    exact_loss, exact_gradient = build_torch_gradient(reservoir, 30, SCANS[0])(weights, batch)
    with threadpool_limits(1):
        results = [function(weights, batch) for function in functions.values()]
        calls = [partial(function, weights, batch) for function in functions.values()]
        times = measure_best_times(*calls, rounds=10, min_seconds=0.2)
    os.sched_setaffinity(0, cores)
    n_steps, n_windows, _ = batch.inputs.shape
    print(f"\n{n_windows} windows of {n_steps} steps. Errors are relative to 30 nodes.")
    print("| Value and gradient | ms | Over ketfit | Loss error | Gradient error |")
    print("| --- " * 5 + "|")
    for name, seconds, (value, gradient) in zip(functions, times, results, strict=True):
        loss_error = abs(value / exact_loss - 1)
        gradient_error = np.linalg.norm(gradient - exact_gradient) / np.linalg.norm(exact_gradient)
        if not (loss_error < 0.01 and gradient_error < 0.1):
            sys.exit(f"{name} differs from the exact loss or gradient.")
        print(
            f"| {name} | {1e3 * seconds:.1f} | {seconds / times[0]:.1f}x | {loss_error:.0e} "
            f"| {gradient_error:.0e} |"
        )


def train_with_torch(u, y, batches, n_updates):
    """Adam on the logarithm of the loss, with clipping and a cosine schedule, and no validation."""
    reservoir = create_reservoir().fit(u)
    compute_gradient = build_torch_gradient(reservoir, PEER_NODES, SCANS[0])
    weights = torch.tensor(reservoir.weights_, requires_grad=True)
    optimizer = torch.optim.Adam([weights], 0.05, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, n_updates)
    for _ in range(n_updates):
        loss, gradient = compute_gradient(weights.detach().numpy(), next(batches))
        weights.grad = torch.tensor(gradient / loss)
        torch.nn.utils.clip_grad_norm_([weights], 1.0)
        optimizer.step()
        schedule.step()
    trained = {"values": weights.detach().numpy(), "input_range": reservoir.input_range_}
    return ReservoirRegressor(create_reservoir(weights=trained)).fit(u, y)


def time_training():
    """The default NARMA10 model, with the same number of updates on both sides."""
    print("\n| Threads | Updates | ketfit, s | NMSE | PyTorch, s | NMSE | Gain |")
    print("| --- " * 7 + "|")
    u, y, batches = create_workload()
    train = partial(train_reservoir, create_reservoir(), u[:4000], y[:4000], random_state=0)
    train(max_updates=2)
    train_with_torch(u[:4000], y[:4000], batches, 2)
    for n_threads in sorted({1, resolve_n_jobs(None)}):
        torch.set_num_threads(n_threads)
        with threadpool_limits(n_threads):
            seconds, model = time_call(train)
            n_updates = len(model.history_["loss"])
            peer_seconds, peer = time_call(train_with_torch, u[:4000], y[:4000], batches, n_updates)
        error, peer_error = (tasks.nmse(y[4000:], m.predict(u)[4000:]) for m in (model, peer))
        print(
            f"| {n_threads} | {n_updates} | {seconds:.1f} | {error:.2g} | {peer_seconds:.0f} "
            f"| {peer_error:.2g} | {peer_seconds / seconds:.1f}x |",
            flush=True,
        )


def time_sizes():
    print("\n| Qubits | Channels | Value and gradient of one copy, ms |\n" + "| --- " * 3 + "|")
    batch = next(create_workload()[2])
    for n_qubits, n_channels in [(4, 1), (4, 2), (5, 1), (6, 1), (7, 1), (8, 1)]:
        batch = batch._replace(inputs=batch.inputs[..., :1].repeat(n_channels, axis=2))
        reservoir = CircuitReservoir(
            n_qubits, copies=1, shots=SHOTS, noise=DEFAULT_NOISE, random_state=0
        )
        call = partial(build_gradient(reservoir.fit(batch.inputs)), reservoir.weights_, batch)
        with threadpool_limits(1):
            call()
            (seconds,) = measure_best_times(call, budget=3)
        print(f"| {n_qubits} | {n_channels} | {1e3 * seconds:,.1f} |", flush=True)


def measure_memory():
    print("\n| Steps | Train and predict, s | Peak MB of the process |\n" + "| --- " * 3 + "|")
    for n_steps in (10**4, 10**5, 10**6):
        seconds, n_bytes = measure_process(
            "from ketfit.experiments.trained_reservoir import *\n"
            f"u, y = tasks.narma({n_steps}, random_state=0)\n"
            "fit_trained_circuit(u, y, 0).predict(u)\n"
        )
        print(f"| {n_steps:,} | {seconds:.0f} | {n_bytes / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    sections = {
        "accuracy": measure_accuracy,
        "segments": measure_laser_segments,
        "shots": measure_shot_curve,
        "gradient": time_gradient,
        "duration": time_training,
        "sizes": time_sizes,
        "memory": measure_memory,
    }
    for section in sys.argv[1:] or sections:
        sections[section]()
