"""Trained circuit reservoirs under shots and noise, beside their controls and classical models."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from ketfit._core.arrays import FloatArray
from ketfit._core.progress import ProgressCallback
from ketfit.experiments.laser import INSTALL_HINT, LASER, load_laser
from ketfit.report.reproduction import Reproduction
from ketfit.reservoir import (
    CircuitReservoir,
    EchoStateNetwork,
    RecurrentRegressor,
    ReservoirRegressor,
    tasks,
    train_reservoir,
    tune,
)
from ketfit.reservoir.circuit_forecaster import DEFAULT_NOISE
lazy from ketfit.report.figures import CLASSICAL_COLOR, QUANTUM_COLOR

SHOTS = 10_000
TRAINED = "circuit, trained"
CLASSICAL_MEMORY = "circuit with classical memory, trained"

type _Fit = Callable[[FloatArray, FloatArray, int], ReservoirRegressor | RecurrentRegressor]


class Problem(NamedTuple):
    inputs: FloatArray
    targets: FloatArray
    n_training_steps: int


def create_problems(seed: int) -> dict[str, Problem]:
    series = tasks.mackey_glass(5010, random_state=seed)
    problems = {"NARMA10": Problem(*tasks.narma(5000, random_state=seed), 4000)}
    if (laser := load_laser()) is not None:
        problems[LASER] = Problem(laser[:-1], laser[1:], 1399)
    problems["Mackey-Glass, 10 ahead"] = Problem(series[:-10], series[10:], 4000)
    return problems


def fit_trained_circuit(
    u: FloatArray, y: FloatArray, seed: int, shots: int = SHOTS, memory: str = "quantum"
) -> ReservoirRegressor:
    reservoir = CircuitReservoir(shots=shots, noise=DEFAULT_NOISE, memory=memory)
    model = train_reservoir(reservoir, u, y, random_state=seed)
    assert isinstance(model, ReservoirRegressor)
    return model


MODELS: dict[str, _Fit] = {
    TRAINED: fit_trained_circuit,
    CLASSICAL_MEMORY: partial(fit_trained_circuit, memory="classical"),
    "circuit, random angles, tuned": lambda u, y, seed: tune(
        CircuitReservoir(shots=SHOTS, noise=DEFAULT_NOISE), u, y, random_state=seed
    ),
    "echo state network, 100 units, tuned": lambda u, y, seed: tune(
        EchoStateNetwork(100), u, y, random_state=seed
    ),
    "GRU, 16 units": lambda u, y, seed: RecurrentRegressor("gru", 16, random_state=seed).fit(u, y),
}


def compute_test_nmse(fit_model: _Fit, problem: Problem, seed: int) -> float:
    """Test inputs are clipped to the training range, for every model alike."""
    u, y, split = problem
    model = fit_model(u[:split], y[:split], seed)
    predictions = np.asarray(model.predict(u.clip(u[:split].min(), u[:split].max())))
    return tasks.nmse(y[split:], predictions[split:])


def run_experiment(seed: int, progress: ProgressCallback) -> Reproduction:
    problems = create_problems(seed)
    errors = pd.DataFrame(np.nan, list(MODELS), list(problems))
    cases = [(model, task) for task in problems for model in MODELS]
    for index, (model, task) in enumerate(cases):
        progress(f"{task}: {model}", index, len(cases))
        errors.loc[model, task] = compute_test_nmse(MODELS[model], problems[task], seed)
    notes = [
        f"Each circuit model is 12 copies of 4 qubits, with 12 CZs per step and {SHOTS:,} shots, "
        f"under {DEFAULT_NOISE!r}.",
        *(
            f"{task}: the least error is that of '{errors[task].idxmin()}'. A classical memory "
            f"has {errors[task][CLASSICAL_MEMORY] / errors[task][TRAINED]:.2g} times the error of "
            "the quantum memory."
            for task in problems
        ),
        "Published for the laser: 0.00595, in QuEra's reservoir tutorial."
        if LASER in problems
        else INSTALL_HINT,
    ]
    return Reproduction(
        "Circuit reservoirs trained for shots and noise",
        {f"Test NMSE with seed {seed}": errors.reset_index(names="model")},
        partial(_plot_errors, errors),
        notes,
        (11, 3.2),
    )


def _plot_errors(errors: pd.DataFrame, figure: Figure) -> None:
    colors = [QUANTUM_COLOR] * 3 + [CLASSICAL_COLOR] * 2
    (panels,) = figure.subplots(1, errors.shape[1], sharey=True, squeeze=False)
    for axes, task in zip(panels, errors, strict=True):
        axes.scatter(errors[task], errors.index, color=colors)
        axes.set(title=task, xscale="log", xlabel="test NMSE", ylim=(len(errors) - 0.5, -0.5))
