"""Zoufal, Lucchi and Woerner (2019): three targets on three qubits, by their recipe and ours."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats
lazy from matplotlib.figure import Figure

from ketfit._core.arrays import FloatArray
from ketfit._core.progress import ProgressCallback, ignore_progress
from ketfit._core.rng import create_rng
from ketfit.loading import QuantumGAN
from ketfit.loading.estimators.gan import PAPER_RECIPE
from ketfit.report.reproduction import Reproduction
lazy from ketfit.report.figures import CLASSICAL_COLOR, DATA_COLOR, QUANTUM_COLOR

N_SAMPLES = 20_000
TARGETS: dict[str, Callable[[np.random.Generator], FloatArray]] = {
    "log-normal": lambda rng: rng.lognormal(1, 1, N_SAMPLES),
    "triangular": lambda rng: stats.triang(2 / 7, 0, 7).rvs(N_SAMPLES, random_state=rng),
    "bimodal": lambda rng: rng.normal((0.5, 3.5), (1, 0.5), (N_SAMPLES // 2, 2)).ravel(),
}
RECIPES: dict[str, dict[str, Any]] = {
    "paper": PAPER_RECIPE,
    "ours": {"batch_size": 2000, "shots": 2000},
    "ours, exact": {},
}
INITIAL_STATES = ("uniform", "shallow_normal", "random")
DEPTHS = (1, 2, 3)

_NOTES = (
    "Each run generates its own 20,000 samples, and distances are from their histogram on 0..7.",
    "'paper' is QuantumGAN.paper(): 20,000 steps on batches of 2,000 samples and shots. 'ours' is "
    "the default recipe, 2,000 steps on the same batches, and 'ours, exact' has no sampling noise.",
    "Both recipes are rerun here; no figure is copied from the paper. It reports "
    "KL(model || data), which is infinite where a bin is empty, as the bimodal's last bins are.",
)


def _run_case(target: str, parameters: Mapping[str, Any], seed: int, run_index: int) -> list[float]:
    rng = create_rng(seed, run_index)
    gan = QuantumGAN(3, bounds=(0, 7), n_jobs=1, random_state=rng, **parameters)
    distances = gan.fit(TARGETS[target](rng)).distances()
    return [gan.n_two_qubit_gates_, distances["relative_entropy"], distances["kolmogorov_smirnov"]]


def run_experiment(
    seed: int,
    progress: ProgressCallback = ignore_progress,
    *,
    n_runs: int = 10,
    recipes: Mapping[str, Mapping[str, Any]] = RECIPES,
    n_jobs: int = -1,
) -> Reproduction:
    """Train ``n_runs`` GANs for each target, initial state, depth and recipe."""
    cases = list(product(TARGETS, INITIAL_STATES, DEPTHS, recipes, range(n_runs)))
    jobs = (
        delayed(_run_case)(
            target, {**recipes[recipe], "first_state": state, "depth": depth}, seed, run_index
        )
        for target, state, depth, recipe, run_index in cases
    )
    rows = []
    for case, result in zip(cases, Parallel(n_jobs, return_as="generator")(jobs), strict=True):
        rows.append([*case, *result])
        progress(f"Training on the {case[0]} target", len(rows), len(cases))
    columns = ["target", "first state", "k", "recipe", "run", "CZ", "KL", "KS"]
    runs = pd.DataFrame(rows, columns=columns)
    statistics = {
        "CZ": ("CZ", "max"),
        "KL(data || model), median": ("KL", "median"),
        "best": ("KL", "min"),
        "worst": ("KL", "max"),
        "Kolmogorov-Smirnov, median": ("KS", "median"),
    }
    tables = {
        target: rows.groupby(columns[1:4], sort=False).agg(**statistics).reset_index()
        for target, rows in runs.groupby("target", sort=False)
    }
    title = f"The quantum GAN of Zoufal, Lucchi and Woerner: {n_runs} runs per row"
    return Reproduction(title, tables, partial(_plot_runs, runs), _NOTES, (12, 4.2))


def _plot_runs(runs: pd.DataFrame, figure: Figure) -> None:
    cases = list(product(INITIAL_STATES, DEPTHS))
    offsets = (-0.22, 0, 0.22)
    colors = (CLASSICAL_COLOR, QUANTUM_COLOR, DATA_COLOR)
    for axes, target in zip(figure.subplots(1, len(TARGETS), sharey=True), TARGETS, strict=True):
        recipes = runs[runs["target"] == target].groupby("recipe", sort=False)
        for offset, color, (recipe, rows) in zip(offsets, colors, recipes, strict=False):
            row_cases = zip(rows["first state"], rows["k"], strict=True)
            x = [cases.index(case) + offset for case in row_cases]
            axes.semilogy(x, rows["KL"].clip(lower=1e-8), ".", color=color, alpha=0.6, label=recipe)
        labels = [f"{depth}\n{state if depth == 2 else ''}" for state, depth in cases]
        axes.set_xticks(range(len(cases)), labels)
        axes.set(title=target, xlabel="depth k and initial state")
    figure.axes[0].set_ylabel("KL(data || model), at least 1e-8")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
