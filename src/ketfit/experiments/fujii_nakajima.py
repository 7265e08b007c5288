"""Capacities and NARMA against virtual nodes, after Fujii and Nakajima (arXiv:1602.08159)."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import clone
lazy from matplotlib.figure import Figure

from ketfit._core.progress import ProgressCallback
from ketfit.report.reproduction import Reproduction
from ketfit.reservoir import (
    EchoStateNetwork,
    QuantumReservoir,
    ReservoirRegressor,
    memory_capacity,
    parity_capacity,
    tasks,
)
from ketfit.reservoir.estimators.base import Reservoir
lazy from ketfit.report.figures import CLASSICAL_COLOR, QUANTUM_COLOR

NODES = (1, 2, 5, 10, 25)
UNITS = (50, 100, 500)
N_REPEATS = 10
# Each metric's column, and the column of its standard deviation.
_METRICS = {"memory": "memory ±", "parity": "parity ±", "NARMA10 NMSE": "NARMA10 ±"}


def _create_paper_reservoir(virtual_nodes: int) -> QuantumReservoir:
    """5 qubits, couplings uniform in [-0.5, 0.5], field 0.5, t = 1, amplitude encoding."""
    return QuantumReservoir(5, coupling=0.5, field=0.5, time=1.0, virtual_nodes=virtual_nodes)


def _compute_metrics(template: Reservoir, seed: int) -> list[float]:
    """Use 1,000 steps of washout, 3,000 to train and 1,000 to test, as in the paper."""
    u, y = tasks.narma(5000, random_state=seed)
    reservoir = clone(template).set_params(input_range=(0, 0.5), random_state=seed)
    model = ReservoirRegressor(reservoir, washout=1000).fit(u[:4000], y[:4000])
    return [
        memory_capacity(reservoir, inputs="binary", random_state=seed).total,
        parity_capacity(reservoir, random_state=seed).total,
        tasks.nmse(y[4000:], model.predict(u)[4000:]),
    ]


def run_experiment(seed: int, progress: ProgressCallback) -> Reproduction:
    seeds = range(N_REPEATS * seed, N_REPEATS * (seed + 1))
    models = [
        *((f"5 qubits, V = {n}", 5 * n, _create_paper_reservoir(n)) for n in NODES),
        *((f"echo state, {n} units", n, EchoStateNetwork(n)) for n in UNITS),
    ]
    rows = []
    for index, (name, n_features, template) in enumerate(models):
        progress(name, index, len(models))
        samples = np.array([_compute_metrics(template, sample_seed) for sample_seed in seeds])
        row = {"model": name, "features": n_features}
        for (metric, deviation_column), values in zip(_METRICS.items(), samples.T, strict=True):
            row[metric] = values.mean()
            row[deviation_column] = float(f"{values.std(ddof=1):.2g}")
        rows.append(row)
    frame = pd.DataFrame(rows)
    quantum = frame.iloc[len(NODES) - 1]
    classical = frame.iloc[len(NODES) + 1]
    return Reproduction(
        "Fujii and Nakajima 2017: what virtual nodes add to 5 qubits",
        {f"Mean and standard deviation over {N_REPEATS} draws, none tuned": frame},
        partial(_plot_metrics, frame),
        [
            "Published: 5 to 7 qubits are comparable to recurrent networks of 100 to 500 nodes. "
            "The paper gives its capacities as plots.",
            f"Reproduced: at V = {NODES[-1]} the memory capacity is {quantum['memory']:.1f} "
            f"against {classical['memory']:.1f} for {UNITS[1]} units, and the parity capacity "
            f"{quantum['parity']:.1f} against {classical['parity']:.1f}. On NARMA10, where lower "
            f"is better, its NMSE is {quantum['NARMA10 NMSE']:.2g} against "
            f"{classical['NARMA10 NMSE']:.2g}.",
        ],
        (11, 3.8),
    )


def _plot_metrics(frame: pd.DataFrame, figure: Figure) -> None:
    quantum = frame[: len(NODES)]
    classical = frame[len(NODES) :]
    labels = ("memory capacity", "parity capacity", "NARMA10 NMSE")
    for axes, metric, label in zip(figure.subplots(1, 3), _METRICS, labels, strict=True):
        deviations = quantum[_METRICS[metric]]
        axes.errorbar(
            NODES, quantum[metric], deviations, color=QUANTUM_COLOR, marker="o", label="5 qubits"
        )
        for name, value, style in zip(
            classical["model"], classical[metric], (":", "--", "-"), strict=True
        ):
            axes.axhline(value, color=CLASSICAL_COLOR, ls=style, label=name)
        axes.set(xscale="log", xlabel="virtual nodes", ylabel=label, ylim=0)
        axes.set_xticks(NODES, map(str, NODES))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
