"""Activations as circuits, after Maronese, Destri and Prati (arXiv:2201.03700)."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from matplotlib import colormaps
lazy from matplotlib.figure import Figure
lazy from qiskit import transpile
lazy from qiskit.quantum_info import Statevector

from ketfit._core.arrays import FloatArray
from ketfit._core.progress import ProgressCallback
from ketfit._core.rng import create_rng
from ketfit.neuron import Approximation, NeuronWarning, QuantumNeuron, approximate
from ketfit.neuron.core.approximation.functions import apply_gain
from ketfit.report.reproduction import Reproduction
lazy from ketfit.report.figures import DATA_COLOR


class _CircuitCase(NamedTuple):
    activation: str
    gain: int
    method: str
    expansion: str
    degree: int


# The polynomial of each degree, by activation and expansion.
type _PolynomialTable = Mapping[tuple[str, str], Sequence[Approximation]]

GAINS = {"tanh": 2, "sigmoid": 4, "sin": 4, "swish": 3}
DEGREES = (3, 5, 7, 9)
EXPANSIONS = ("taylor", "minimax")
N_INPUTS = 4
STANDARD_ERROR = 0.01
_CIRCUIT_CASES = (
    *(
        _CircuitCase(name, gain, method, expansion, 7)
        for name, gain in GAINS.items()
        for method, expansion in (("ladder", "taylor"), ("ladder", "minimax"), ("qsp", "minimax"))
    ),
    _CircuitCase("relu", 1, "ladder", "minimax", 14),
    _CircuitCase("relu", 1, "qsp", "minimax", 14),
)
_MAX_SIMULATED_QUBITS = 12


def run_experiment(seed: int, progress: ProgressCallback) -> Reproduction:
    """Tabulate the error of each polynomial and the cost of each circuit."""
    x, weights, (bias, *_) = create_rng(seed).uniform(-1, 1, (3, N_INPUTS))
    cost_rows = []
    decoding_errors = []
    # The tables report the divergence and the shot counts that these warnings are about.
    with warnings.catch_warnings(action="ignore", category=NeuronWarning):
        polynomials = {
            (name, expansion): [
                approximate(name, gain=gain, degree=degree, expansion=expansion)
                for degree in DEGREES
            ]
            for name, gain in GAINS.items()
            for expansion in EXPANSIONS
        }
        for n_completed, case in enumerate(_CIRCUIT_CASES):
            progress(f"{case.activation}, {case.method}", n_completed, len(_CIRCUIT_CASES))
            neuron = QuantumNeuron(weights, bias, **case._asdict())
            cost_rows.append(_build_cost_row(case, neuron, x, seed))
            if neuron.n_qubits <= _MAX_SIMULATED_QUBITS:
                decoding_errors.append(_compute_decoding_error(neuron, x))
    error_rows = [
        {"function": _format_function(name, GAINS[name]), "expansion": expansion}
        | {f"degree {polynomial.degree}": polynomial.error for polynomial in by_degree}
        for (name, expansion), by_degree in polynomials.items()
    ]
    published, _, folded = cost_rows[:3]
    return Reproduction(
        "Maronese, Destri and Prati 2022: activation functions as circuits",
        {
            "Largest error on [-1, 1]": pd.DataFrame(error_rows),
            f"{N_INPUTS} inputs, transpiled with all qubits connected; shots for a standard error "
            f"of {STANDARD_ERROR} at the worst input": pd.DataFrame(cost_rows),
        },
        partial(_plot_polynomials, polynomials),
        [
            "Published: the ladder with Taylor coefficients. The Taylor series of tanh(2z) and "
            "sigmoid(4z) diverge beyond |z| = π/4, so a higher degree raises their error there.",
            f"Ours: for tanh(2z) the folded circuit needs {folded['shots']:,} shots against "
            f"{published['shots']:,}, and its maximum error is {folded['largest error']:.2g} "
            f"against {published['largest error']:.3g}.",
            f"On a random input, Qiskit's state vectors of the {len(decoding_errors)} circuits of "
            f"up to {_MAX_SIMULATED_QUBITS} qubits decode to their polynomials within "
            f"{max(decoding_errors):.0e}.",
            "Neither circuit is faster than a classical perceptron.",
        ],
        (12, 6),
    )


def _format_function(name: str, gain: int) -> str:
    return f"{name}({gain if gain != 1 else ''}z)"


def _build_cost_row(
    case: _CircuitCase, neuron: QuantumNeuron, x: FloatArray, seed: int
) -> dict[str, str | float]:
    circuit = transpile(neuron.to_qiskit(x), basis_gates=["u", "cx"], seed_transpiler=seed)
    return {
        "function": _format_function(case.activation, case.gain),
        "circuit": "folded" if case.method == "qsp" else "ladder",
        "expansion": case.expansion,
        "degree": case.degree,
        "largest error": neuron.polynomial.error,
        "qubits": neuron.n_qubits,
        "CX": circuit.count_ops()["cx"],
        "shots": neuron.shots_for(STANDARD_ERROR),
    }


def _compute_decoding_error(neuron: QuantumNeuron, x: FloatArray) -> float:
    probabilities = Statevector(neuron.to_qiskit(x)).probabilities_dict()
    return abs(neuron.decode(probabilities) - float(neuron(x)))


def _plot_polynomials(polynomials: _PolynomialTable, figure: Figure) -> None:
    z = np.linspace(-1, 1, 401)
    colors = colormaps["viridis"](np.linspace(0.85, 0.2, len(DEGREES)))
    panels = figure.subplots(len(EXPANSIONS), len(GAINS), sharex=True).T.flat
    for axes, ((name, expansion), by_degree) in zip(panels, polynomials.items(), strict=True):
        exact = apply_gain(name, GAINS[name])(z)
        for polynomial, color in zip(by_degree, colors, strict=True):
            axes.plot(z, polynomial(z), color=color, label=f"degree {polynomial.degree}")
        axes.plot(z, exact, color=DATA_COLOR, ls="--", lw=1, label="the function")
        margin = np.ptp(exact) / 3
        axes.set_ylim(exact.min() - margin, exact.max() + margin)
        label = _format_function(name, GAINS[name])
        axes.set_title(f"{label}, {expansion.replace('taylor', 'Taylor')}")
    figure.supxlabel("z")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=5)
