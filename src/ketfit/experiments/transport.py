"""From a quantum dot to its detector records, a learnt model, and back to the dot's statistics."""

from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from ketfit._core.arrays import IntArray
from ketfit._core.progress import ProgressCallback
from ketfit._core.rng import create_rng
from ketfit.markov import (
    DoubleQuantumDot,
    HiddenMarkovModel,
    HiddenQuantumMarkovModel,
    QuantumDot,
    count_statistics,
)
from ketfit.markov.estimators.hidden_state import HiddenStateModel
from ketfit.markov.transport.conductor import Conductor
from ketfit.report.reproduction import Reproduction
lazy from ketfit.report.figures import CLASSICAL_COLOR, DATA_COLOR, QUANTUM_COLOR

_GAMMA_LEFT = 1.0
_GAMMA_RIGHT = 0.4
_COUPLING = 0.5
_DETUNING = 0.3
_DT = 0.5
_N_STEPS = 2000
_N_TRAIN = 150
_N_TEST = 50


def _compute_closed_forms() -> tuple[tuple[float, float], tuple[float, float]]:
    """Return the current and Fano factor at infinite bias, of one level and of the double dot."""
    left = _GAMMA_LEFT
    right = _GAMMA_RIGHT
    coupling = _COUPLING
    detuning = _DETUNING
    level = left * right / (left + right), (left**2 + right**2) / (left + right) ** 2
    denominator = 4 * coupling**2 * (2 * left + right) + left * right**2 + 4 * detuning**2 * left
    numerator = (
        4 * detuning**2 * (right - left) + 3 * left * right**2 + right**3 + 8 * right * coupling**2
    )
    return level, (
        4 * coupling**2 * left * right / denominator,
        1 - 8 * coupling**2 * left * numerator / denominator**2,
    )


def run_experiment(seed: int, progress: ProgressCallback) -> Reproduction:
    dots = {
        "one level": QuantumDot(_GAMMA_LEFT, _GAMMA_RIGHT),
        "double dot": DoubleQuantumDot(
            _GAMMA_LEFT, _GAMMA_RIGHT, coupling=_COUPLING, detuning=_DETUNING
        ),
    }
    tables = {}
    models = {}
    for index, ((name, dot), exact) in enumerate(
        zip(dots.items(), _compute_closed_forms(), strict=True)
    ):
        progress(f"Learning from the records of {name}", index, len(dots))
        records = dot.records(_N_STEPS, _DT, _N_TRAIN + _N_TEST, create_rng(seed, index))
        models[name] = _fit_models(dot, records[:_N_TRAIN], np.unique(records), seed)
        rows: list[tuple[object, ...]] = [
            ("closed form", *exact, None),
            ("master equation", dot.current(), dot.fano_factor(), None),
        ]
        for source, model in models[name].items():
            bits = -model.score(records[_N_TRAIN:]) / np.log(2)
            rows.append((source, *count_statistics(model, _DT), bits))
        tables[name] = pd.DataFrame(
            rows, columns=["from", "current", "Fano factor", "held-out bits"]
        )

    def plot_currents(figure: Figure) -> None:
        times = _DT * np.arange(1, 41)
        for axes, name in zip(figure.subplots(1, 2), dots, strict=True):
            styles = zip(
                (DATA_COLOR, QUANTUM_COLOR, CLASSICAL_COLOR, CLASSICAL_COLOR),
                ("-", "o", "x", "+"),
                strict=True,
            )
            for (source, model), (color, style) in zip(models[name].items(), styles, strict=True):
                rate = model.forecast([None] * 100 + [1], len(times)) @ model.symbols_ / _DT
                axes.plot(times, rate, style, color=color, ms=4, label=source)
            axes.set(title=name, xlabel="time after an electron", ylabel="expected current")
            axes.legend()

    n_electrons = dots["double dot"].current() * _DT * _N_STEPS * _N_TRAIN
    notes = [
        f"The rates are {_GAMMA_LEFT} and {_GAMMA_RIGHT}; the double dot has coupling {_COUPLING} "
        f"and detuning {_DETUNING}. Models learn from {_N_TRAIN} records of {_N_STEPS:,} counts, "
        f"each over a time of {_DT}, which fix a current to about "
        f"{100 / np.sqrt(n_electrons):.1f}%.",
        "An HMM's symbol depends on one state, not on the jump between two, so it needs more "
        "states than the dot has. With them it is a close baseline: the gain is a smaller memory.",
    ]
    return Reproduction(
        "The current and Fano factor, learnt from detector records", tables, plot_currents, notes
    )


def _fit_models(
    dot: Conductor, records: IntArray, symbols: IntArray, seed: int
) -> dict[str, HiddenStateModel[Any]]:
    n_states = len(dot.hamiltonian)
    settings: dict[str, Any] = {"symbols": symbols, "random_state": seed}
    return {
        "exact Kraus operators": dot.to_model(_DT),
        f"learnt quantum, {n_states} states": HiddenQuantumMarkovModel(n_states, 2, **settings).fit(
            records
        ),
        **{
            f"learnt HMM, {size} states": HiddenMarkovModel(size, **settings).fit(records)
            for size in (n_states, 2 * n_states)
        },
    }
