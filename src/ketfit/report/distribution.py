"""A loaded distribution as tables, JSON, plots and a circuit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.ticker import MaxNLocator

from ketfit._core.arrays import FloatArray
from ketfit.evaluation.comparison import Comparison
from ketfit.loading import DistributionComparison, DistributionLoader
from ketfit.loading.circuits.conversion import convert_to_qiskit
from ketfit.loading.core.circuit import RY
from ketfit.loading.core.state_preparation import count_exact_gates
from ketfit.loading.estimators.dense import DenseLoader
from ketfit.report import score_plots, terminal
lazy from ketfit.report.figures import (
    CLASSICAL_COLOR,
    DATA_COLOR,
    QUANTUM_COLOR,
    create_figure,
    escape_label,
)

_MAX_PRINTED_PATH_ROWS = 12
_MAX_DRAWING_LINES = 40
# A longer circuit cannot fit in those lines, and is slow to draw.
_MAX_DRAWN_GATES = 400
_MAX_PLOTTED_BINS = 256
# With these the table of scores fits 100 columns.
_SHORT_HEADINGS = {"Kolmogorov-Smirnov": "KS", "two-qubit gates": "CZ gates"}
_HEADINGS = {
    "two_qubit_gates": "two-qubit gates",
    "relative_entropy": "relative entropy",
    "total_variation": "total variation",
    "held_out_log_loss": "held-out log loss",
    "standard deviation": "std",
    "1% quantile": "1%",
    "99% quantile": "99%",
}


@dataclass(frozen=True)
class DistributionReport:
    result: DistributionComparison
    names: Sequence[str]
    notes: Sequence[str]

    @property
    def quantum_model(self) -> DistributionLoader | None:
        return None if self.result.comparison.contributes_nothing else self.result.loader

    def to_frame(self) -> pd.DataFrame:
        loader = self.result.loader
        values = np.column_stack([loader.grid_, loader.target_, loader.probabilities_])
        frame = pd.DataFrame(values, columns=[*self.names, "data share", "probability"])
        frame.insert(0, "basis state", frame.index, allow_duplicates=True)
        return frame

    def to_dict(self) -> dict[str, Any]:
        loader = self.result.loader
        comparison = self.result.comparison.to_dict()
        circuit = [
            {"gate": "ry", "qubits": [a], "angle": angle}
            if b == RY
            else {"gate": "cz", "qubits": [a, b]}
            for a, b, angle in loader._get_circuit().to_list()
        ]
        return comparison | {
            "notes": [*self.notes, *comparison["notes"]],
            "statistic_errors": self.result.statistic_errors,
            "columns": list(self.names),
            "qubits": loader.qubits_,
            "bounds": loader.bounds_,
            "mass_outside": loader.mass_outside_,
            "two_qubit_gates": loader.n_two_qubit_gates_,
            "converged": loader.converged_,
            **loader.distances(),
            "path": pd.DataFrame(loader.path_).to_dict("records"),
            "grid": loader.grid_,
            "target": loader.target_,
            "probabilities": loader.probabilities_,
            "circuit": circuit,
        }

    def print(self) -> None:
        loader = self.result.loader
        for note in self.notes:
            terminal.print_line(note)
        first_qubit = 0
        for name, n, (low, high) in zip(self.names, loader.qubits_, loader.bounds_, strict=True):
            terminal.print_line(
                f"{name}: {2**n:,} values from {low:.6g} to {high:.6g}, "
                f"on qubits {first_qubit} to {first_qubit + n - 1}."
            )
            first_qubit += n
        remedy = " and are left out. Widen it with --low and --high" if loader.mass_outside_ else ""
        terminal.print_line(
            f"{100 * loader.mass_outside_:.3g}% of the samples lie outside the grid{remedy}."
        )
        terminal.print_line("")
        terminal.print_comparison(_shorten_headings(self.result.comparison))
        terminal.print_line("")
        self._print_statistic_errors()
        self._print_path()
        self._print_circuit()

    def _print_statistic_errors(self) -> None:
        if not (errors := self.result.statistic_errors):
            return
        statistics = next(iter(errors.values()))
        terminal.print_table(
            "Errors against the held-out samples (mean, std and quantiles in standard deviations)",
            ["model", *(_HEADINGS.get(name, name) for name in statistics)],
            [[name, *(f"{error:.3f}" for error in row.values())] for name, row in errors.items()],
        )

    def _print_path(self) -> None:
        loader = self.result.loader
        gate_counts = loader.path_["two_qubit_gates"]
        evenly_spaced = np.linspace(0, len(gate_counts) - 1, _MAX_PRINTED_PATH_ROWS).round()
        selected = np.flatnonzero(gate_counts == loader.n_two_qubit_gates_)
        indices = np.union1d(evenly_spaced.astype(int), selected)
        rows = [[column[index] for column in loader.path_.values()] for index in indices]
        terminal.print_table(
            "The shallow loader's error against its length (distances are from the histogram)",
            [_HEADINGS[key] for key in loader.path_],
            rows,
        )

    def _print_circuit(self) -> None:
        loader = self.result.loader
        terminal.print_line(
            f"The circuit, fitted on all samples: {loader.n_two_qubit_gates_:,} two-qubit gates "
            f"(exact loading takes {count_exact_gates(sum(loader.qubits_)):,}), "
            f"relative entropy {loader.relative_entropy_:.3g}",
            "bold",
        )
        if len(loader.gates_) <= _MAX_DRAWN_GATES:
            angles = loader.angles_.round(3).tolist()
            circuit = convert_to_qiskit(loader._get_circuit(), angles=angles)
            drawing = str(circuit.draw("text", fold=min(terminal.get_console().width, 120)))
            if len(drawing.splitlines()) <= _MAX_DRAWING_LINES:
                terminal.print_drawing(drawing)
                return
        terminal.print_line(
            f"Its {len(loader.gates_):,} gates are too many to draw. --json lists them, and "
            "--save with ketfit export writes them as OpenQASM."
        )

    def save_plot(self, path: Path) -> None:
        loader = self.result.loader
        comparison = self.result.comparison
        n_variables = len(self.names)
        best_baseline = comparison.best_classical.model
        baselines = {best_baseline: self.result.models[best_baseline]}
        with create_figure(path, width=12, height=4.6 + 3.2 * n_variables) as figure:
            score_plots.add_verdict_title(figure, comparison)
            rows = figure.add_gridspec(2, height_ratios=(3.7, 3.2 * n_variables))
            top = figure.add_subfigure(rows[0])
            bottom = figure.add_subfigure(rows[1])
            score_axes, shot_axes = top.subplots(1, 2)
            score_plots.plot_scores(score_axes, comparison)
            score_plots.plot_shot_curves(shot_axes, comparison, self.result.compute_shot_curves())
            cells = bottom.add_gridspec(n_variables, 2, width_ratios=(3, 2))
            for variable, name in enumerate(self.names):
                axes = bottom.add_subplot(cells[variable, 0])
                plot_distribution(axes, loader, variable, name, baselines)
            plot_path(bottom.add_subplot(cells[0, 1]), loader)
            if n_variables > 1:
                plot_joint(bottom.add_subplot(cells[1, 1]), loader, self.names)


def plot_distribution(
    axes: Axes,
    loader: DenseLoader,
    variable: int = 0,
    name: str = "",
    rivals: Mapping[str, FloatArray] | None = None,
) -> None:
    """Plot one variable's histogram, and its distribution under the circuit and any baselines."""
    data, (edges,) = _compute_marginal(loader, loader.target_, [variable])
    axes.stairs(data, edges, fill=True, color=DATA_COLOR, alpha=0.2, label="data")
    for baseline_name, probabilities in (rivals or {}).items():
        marginal = _compute_marginal(loader, probabilities, [variable])[0]
        label = escape_label(baseline_name)
        axes.plot(_compute_centers(edges), marginal, color=CLASSICAL_COLOR, ls="--", label=label)
    marginal = _compute_marginal(loader, loader.probabilities_, [variable])[0]
    label = f"circuit, {loader.n_two_qubit_gates_} two-qubit gates"
    axes.stairs(marginal, edges, color=QUANTUM_COLOR, lw=1.6, label=label)
    axes.set(xlabel=escape_label(name), ylabel="probability")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, fontsize=9)


def plot_joint(axes: Axes, loader: DenseLoader, names: Sequence[str]) -> None:
    """Plot the first two variables: the data in gray, under the circuit's contours."""
    data, edges = _compute_marginal(loader, loader.target_, [0, 1])
    model = _compute_marginal(loader, loader.probabilities_, [0, 1])[0]
    axes.pcolormesh(edges[0], edges[1], data.T, cmap="Greys", rasterized=True)
    x, y = map(_compute_centers, edges)
    axes.contour(x, y, model.T, levels=5, colors=QUANTUM_COLOR, linewidths=1)
    axes.set(xlabel=escape_label(names[0]), ylabel=escape_label(names[1]))


def plot_path(axes: Axes, loader: DistributionLoader) -> None:
    """Plot the error against the number of two-qubit gates, and mark the selected circuit."""
    errors = np.maximum(loader.path_["relative_entropy"], 1e-16)
    axes.semilogy(loader.path_["two_qubit_gates"], errors, color=QUANTUM_COLOR, marker=".")
    axes.axvline(loader.n_two_qubit_gates_, color=DATA_COLOR, ls=":", lw=1, label="selected")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="two-qubit gates", ylabel="relative entropy from the data")
    axes.legend(fontsize=9)


def _shorten_headings(comparison: Comparison) -> Comparison:
    scores = [
        replace(score, details={_SHORT_HEADINGS.get(k, k): v for k, v in score.details.items()})
        for score in comparison.scores
    ]
    return replace(comparison, scores=scores)


def _compute_marginal(
    loader: DenseLoader, probabilities: FloatArray, variables: Sequence[int]
) -> tuple[FloatArray, list[FloatArray]]:
    """Return the marginal of ``variables`` and its bin edges, in few enough bins to plot."""
    grid = loader._get_grid()
    # Each axis is split into (plotted bins, grid bins per plotted bin), and the latter is summed.
    split_shape = []
    for variable, size in enumerate(grid.shape):
        n_bins = min(size, _MAX_PLOTTED_BINS) if variable in variables else 1
        split_shape += [n_bins, size // n_bins]
    table = grid.reshape_by_variable(probabilities).reshape(split_shape)
    marginal = table.sum(axis=tuple(range(1, len(split_shape), 2))).squeeze()
    edges = [grid.compute_bin_edges(i)[:: split_shape[2 * i + 1]] for i in variables]
    return marginal, edges


def _compute_centers(edges: FloatArray) -> FloatArray:
    return np.asarray((edges[1:] + edges[:-1]) / 2)
