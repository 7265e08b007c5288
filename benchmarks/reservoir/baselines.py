"""The quantum reservoir against the echo state network, and both against their peers.

    python -m benchmarks.reservoir.baselines [accuracy] [network] [noise] [tutorial]

The timed sections run in float64 on one thread.
"""

import sys

import numpy as np
from threadpoolctl import threadpool_limits
lazy import qutip
lazy from reservoirpy.nodes import Reservoir
lazy from scipy.sparse import csr_array

from benchmarks.harness.timing import measure_best_times
from benchmarks.reservoir.peers import build_aer_run, build_qulacs_loop, build_qutip_loop
from benchmarks.reservoir.workload import create_reservoir
from ketfit import EchoStateNetwork, QuantumReservoir
from ketfit.experiments.echo import create_tutorial_reservoir
from ketfit.reservoir import tasks, tune

SEEDS = range(5)
SHOTS = 10_000


def compute_tuned_nmse(reservoir, inputs, targets, seed):
    """Reservoir features alone: 40 candidates on 4,000 steps, then 1,000 to test."""
    reservoir.set_params(input_range=(inputs.min(), inputs.max()))
    model = tune(reservoir, inputs[:4000], targets[:4000], n_candidates=40, random_state=seed)
    return tasks.nmse(targets[4000:], model.predict(inputs)[4000:])


def measure_accuracy():
    def score_narma(shots, seed):
        quantum = QuantumReservoir(5, copies=2, encoding="mixed", disorder=0.5, shots=shots)
        reservoir = EchoStateNetwork(100) if shots == 0 else quantum
        return compute_tuned_nmse(reservoir, *tasks.narma(5000, random_state=seed), seed)

    def score_mackey_glass(shots, seed):
        series = tasks.mackey_glass(5010, random_state=seed)
        quantum = QuantumReservoir(4, observables="zz", encoding="angle", disorder=0.5, shots=shots)
        reservoir = EchoStateNetwork(100) if shots == 0 else quantum
        return compute_tuned_nmse(reservoir, series[:-10], series[10:], seed)

    scorers = {"NARMA10": score_narma, "Mackey-Glass, 10 ahead": score_mackey_glass}
    print("| Test NMSE | Quantum, exact | Quantum, 10,000 shots | Echo state network |")
    print("| --- " * 4 + "|")
    for name, scorer in scorers.items():
        # 0 shots stands for the classical network.
        rows = [[scorer(shots, seed) for seed in SEEDS] for shots in (None, SHOTS, 0)]
        cells = [f"{np.median(r):.2g} ({min(r):.2g} to {max(r):.2g})" for r in rows]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def time_echo_state_network():
    """reservoirpy gets the same weights, dense and sparse, and the faster counts."""
    print("\n| Units | Steps | reservoirpy, µs per step | ketfit | Gain |\n" + "| --- " * 5 + "|")
    for n_units, n_steps in [(100, 500), (100, 20_000), (1000, 500), (1000, 5000)]:
        u = np.random.default_rng(0).uniform(-1, 1, (n_steps, 1))
        model = EchoStateNetwork(n_units, input_range=(-1, 1), random_state=0).fit(u)
        peers = [
            Reservoir(W=convert_matrix(model.weights_), Win=model.input_weights_, bias=model.bias_)
            for convert_matrix in (np.asarray, csr_array)
        ]
        if not np.allclose(peers[1].run(u), model.transform(u), atol=1e-10, rtol=0):
            sys.exit("The features differ from reservoirpy's.")
        ketfit_time, *peer_times = measure_best_times(
            lambda: model.transform(u), *(lambda p=p: p.run(u) for p in peers)
        )
        peer_time, ketfit_time = (
            1e6 * seconds / n_steps for seconds in (min(peer_times), ketfit_time)
        )
        print(
            f"| {n_units:,} | {n_steps:,} | {peer_time:.1f} "
            f"| {ketfit_time:.1f} | {peer_time / ketfit_time:.1f}x |"
        )


def time_noise_channels():
    """Amplitude encoding, one node, and all three channels, integrated by QuTiP for the peers."""
    rates = {"dephasing": 0.02, "damping": 0.05, "depolarising": 0.01}
    jumps = [np.sqrt(rates["damping"]) * qutip.destroy(2)]
    jumps += [np.sqrt(rates["dephasing"] / 2) * qutip.sigmaz()]
    paulis = (qutip.sigmax(), qutip.sigmay(), qutip.sigmaz())
    jumps += [np.sqrt(rates["depolarising"] / 4) * pauli for pauli in paulis]
    channel = qutip.liouvillian(0 * qutip.sigmaz(), jumps).expm()
    kraus = [operator.full() for operator in qutip.to_kraus(channel)]

    print("\n| Qubits | QuTiP, µs per step | Aer | Qulacs | ketfit | Gain | Largest difference |")
    print("| --- " * 7 + "|")
    for n, n_steps, n_peer_steps in [(6, 10_000, 200), (8, 500, 15)]:
        u = np.random.default_rng(0).uniform(-1, 1, n_steps)
        model = create_reservoir(n, "amplitude", 1, noise_model="layer", **rates).fit(u)
        prefix = u[:n_peer_steps]
        run_qutip = build_qutip_loop(model, channel)
        run_qulacs = build_qulacs_loop(model, kraus)
        peers = [
            lambda: run_qutip(prefix),
            build_aer_run(model, kraus, prefix),
            lambda: run_qulacs(prefix),
        ]
        difference = max(np.abs(peer() - model.transform(prefix)).max() for peer in peers)
        if not difference < 1e-9:
            sys.exit(f"The features differ from a peer's by {difference:.1e}.")
        ketfit_time, *peer_times = measure_best_times(lambda: model.transform(u), *peers)
        ketfit_time *= 1e6 / n_steps
        peer_times = [1e6 * seconds / n_peer_steps for seconds in peer_times]
        cells = " | ".join(f"{value:,.0f}" for value in [*peer_times, ketfit_time])
        print(
            f"| {n} | {cells} | {min(peer_times) / ketfit_time:.1f}x | {difference:.0e} |",
            flush=True,
        )


def time_tutorial_task():
    inputs = tasks.echo(random_state=0).inputs
    (seconds,) = measure_best_times(lambda: create_tutorial_reservoir(0).fit_transform(inputs))
    print(f"\nThe tutorial's {inputs.size:,} steps, set-up included: {seconds:.2f} s")


if __name__ == "__main__":
    sections = {
        "accuracy": measure_accuracy,
        "network": time_echo_state_network,
        "noise": time_noise_channels,
        "tutorial": time_tutorial_task,
    }
    with threadpool_limits(1):
        for name in sys.argv[1:] or sections:
            sections[name]()
