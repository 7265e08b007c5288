"""An Ising reservoir across its dynamical phases, after Martínez-Peña et al. (arXiv:2103.05348).

H = sum J_ij X_i X_j + sum (h + D_i) Z_i / 2, with J_ij in [-1/2, 1/2] and D_i in [-W, W].
"""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import RidgeCV
lazy from matplotlib.figure import Figure

from ketfit._core.progress import ProgressCallback
from ketfit.report.reproduction import Reproduction
from ketfit.reservoir import (
    EchoStateNetwork,
    QuantumReservoir,
    compute_level_spacing_ratio,
    tasks,
)
lazy from ketfit.report.score_plots import plot_heat_map

N_QUBITS = 6
N_REPEATS = 3
STRENGTHS = tuple(np.logspace(-2, 2, 9).tolist())
FIELD = "field h"
DISORDER = "disorder W"
RATIO = "level-spacing ratio"
ERROR = "NARMA10 NMSE"

_WASHOUT = 500
_N_TRAINING_STEPS = 2000  # including the washout
_N_STEPS = 2500
_PENALTIES = np.logspace(-10, 2, 7)
_N_SPECTRA = 6  # for each seed
# The mean ratios of Poisson and of GOE level statistics.
_LOCALIZED_RATIO = 0.386
_ERGODIC_RATIO = 0.531


def create_reservoir(field: float, disorder: float, seed: int) -> QuantumReservoir:
    return QuantumReservoir(
        N_QUBITS,
        coupling=0.5,
        field=field / 2,
        disorder=disorder / 2,
        time=10.0,
        virtual_nodes=1,
        observables="zz",
        input_range=(0, 0.5),
        random_state=seed,
    )


def _compute_error(reservoir: QuantumReservoir | EchoStateNetwork, seed: int) -> float:
    u, y = tasks.narma(_N_STEPS, random_state=seed)
    features = np.asarray(reservoir.fit_transform(u))
    training, test = slice(_WASHOUT, _N_TRAINING_STEPS), slice(_N_TRAINING_STEPS, None)
    readout = RidgeCV(_PENALTIES).fit(features[training], y[training])
    return tasks.nmse(y[test], readout.predict(features[test]))


def run_experiment(seed: int, progress: ProgressCallback) -> Reproduction:
    seeds = range(N_REPEATS * seed, N_REPEATS * (seed + 1))
    cases = list(product(STRENGTHS, STRENGTHS, seeds))
    rows = []
    for index, (field, disorder, run_seed) in enumerate(cases):
        progress(f"h = {field:.3g}, W = {disorder:.3g}", index, len(cases))
        reservoir = create_reservoir(field, disorder, run_seed)
        ratio = compute_level_spacing_ratio(clone(reservoir).set_params(copies=_N_SPECTRA))
        rows.append((field, disorder, ratio, _compute_error(reservoir, run_seed)))
    runs = pd.DataFrame(rows, columns=[FIELD, DISORDER, RATIO, ERROR])
    grid = runs.groupby([FIELD, DISORDER], as_index=False).median()
    is_ergodic = grid[RATIO] > (_LOCALIZED_RATIO + _ERGODIC_RATIO) / 2
    phases = grid.groupby(np.where(is_ergodic, "ergodic", "localized")).agg(
        **{
            "grid points": (RATIO, "size"),
            f"median {RATIO}": (RATIO, "median"),
            f"median {ERROR}": (ERROR, "median"),
            f"least {ERROR}": (ERROR, "min"),
        }
    )
    n_features = N_QUBITS * (N_QUBITS + 1) // 2
    classical_error = np.median(
        [
            _compute_error(
                EchoStateNetwork(n_features, input_range=(0, 0.5), random_state=each), each
            )
            for each in seeds
        ]
    )
    best = grid.iloc[grid[ERROR].argmin()]
    return Reproduction(
        "Martínez-Peña et al. 2021: dynamical phases of an Ising reservoir",
        {
            "By phase": phases.reset_index(names="phase"),
            **{
                f"{value}, by {DISORDER} (rows) and {FIELD} (columns)": _pivot_grid(grid, value)
                for value in (RATIO, ERROR)
            },
        },
        partial(_plot_grid, grid),
        [
            "Published, as plots for 10 qubits: the ergodic phase suits reservoir computing, and "
            "performance peaks at the transition.",
            f"Here: {N_QUBITS} qubits, so the transition is broader and the memory shorter; "
            f"{n_features} Z and ZZ features; medians over {N_REPEATS} seeds. A point is "
            f"ergodic if its ratio is nearer {_ERGODIC_RATIO} than {_LOCALIZED_RATIO}.",
            f"The least test error is {best[ERROR]:.2g}, at h = {best[FIELD]:.3g} and "
            f"W = {best[DISORDER]:.3g}, where the ratio is {best[RATIO]:.2f}. An untuned echo "
            f"state network of {n_features} units has {classical_error:.2g}.",
        ],
        (11, 4.2),
    )


def _pivot_grid(grid: pd.DataFrame, value: str) -> pd.DataFrame:
    table = grid.pivot(index=DISORDER, columns=FIELD, values=value).round(2)
    return table.rename(index="{:.3g}".format, columns="{:.3g}".format).reset_index(names="W")


def _plot_grid(grid: pd.DataFrame, figure: Figure) -> None:
    ratio_axes, error_axes = figure.subplots(1, 2)
    limits = (_LOCALIZED_RATIO, _ERGODIC_RATIO)
    plot_heat_map(ratio_axes, grid, FIELD, DISORDER, value=RATIO, label=RATIO, limits=limits)
    limits = (grid[ERROR].min(), grid[ERROR].quantile(0.8))
    plot_heat_map(
        error_axes,
        grid,
        FIELD,
        DISORDER,
        value=ERROR,
        label=ERROR,
        lower_is_better=True,
        limits=limits,
    )
    ratio_axes.set_title("localized (dark) to ergodic (bright)")
    error_axes.set_title("worse (dark) to better (bright)")
