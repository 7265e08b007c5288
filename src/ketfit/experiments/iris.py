"""Versicolor against virginica by sampling, as in Takahira's 2023 hands-on notebooks."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
lazy from matplotlib.figure import Figure

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.progress import ProgressCallback
from ketfit.report.reproduction import Reproduction
from ketfit.sampling import QuantumInspiredClassifier
lazy from ketfit.report.figures import CLASSICAL_COLOR, DATA_COLOR, QUANTUM_COLOR

_SIZES = (100, 200, 400, 800, 1600)
_N_SEEDS = 20
_N_PLOTTED_SEEDS = 10
_PUBLISHED_EXACT = 0.92
_PUBLISHED_SAMPLED = 0.56
# Intercept, sepal length and petal length, positive towards versicolor.
_PUBLISHED_COEFFICIENTS = (2.64301213, 0.66176535, -1.37653241)


def load_tutorial_split() -> list[GenericArray]:
    """Return X_train, X_test, y_train and y_test, with the columns sepal and petal length."""
    iris = load_iris()
    labels = iris.target_names[iris.target[50:]]
    return list(train_test_split(iris.data[50:, [0, 2]], labels, random_state=1))


def run_experiment(seed: int, progress: ProgressCallback) -> Reproduction:
    X, X_test, y, y_test = load_tutorial_split()
    exact = QuantumInspiredClassifier(method="exact").fit(X, y)
    exact_accuracy = exact.score(X_test, y_test)
    glt = {"method": "glt", "prediction_draws": 1000}
    settings: dict[str, dict[str, Any]] = {
        f"GLT, r = c = {size:,}": glt | {"n_rows": size, "n_columns": size}
        for size in (*_SIZES, 10_000)
    }
    settings["default (solves a table this small exactly)"] = {}
    rows: list[tuple[object, ...]] = [("exact", exact_accuracy, None, None, _PUBLISHED_EXACT)]
    models: dict[str, list[QuantumInspiredClassifier]] = {}
    for name, parameters in settings.items():
        progress(name, len(models), len(settings))
        models[name] = [
            QuantumInspiredClassifier(random_state=seed * _N_SEEDS + repeat, **parameters).fit(X, y)
            for repeat in range(_N_SEEDS)
        ]
        scores = np.array([model.score(X_test, y_test) for model in models[name]])
        rows.append(
            (name, scores.mean(), scores.min(), int((scores >= exact_accuracy).sum()), None)
        )
    rows.append(("the tutorial's sampled classifier", None, None, None, _PUBLISHED_SAMPLED))
    headings = ["model", "accuracy", "lowest", f"seeds of {_N_SEEDS} as good as exact", "published"]
    coefficients = {
        "term": ["intercept", "sepal length", "petal length"],
        "ketfit": -np.append(exact.intercept_, exact.coef_),
        "published": _PUBLISHED_COEFFICIENTS,
    }
    return Reproduction(
        "Iris: versicolor against virginica, from sepal length and petal length",
        {
            f"Accuracy on {len(y_test)} held-out flowers": pd.DataFrame(rows, columns=headings),
            "Exact coefficients, positive towards versicolor": pd.DataFrame(coefficients),
        },
        partial(
            _plot_boundaries,
            X,
            y,
            exact,
            dict(list(models.items())[: len(_SIZES)]),
            (X_test, y_test),
        ),
        [
            "GLT samples r rows, c columns and 100,000 entries of the standardised table, and "
            "predicts by inner products of 1,000 samples.",
            "The tutorial samples uncentred columns and leaves out the factor |A|², and its noisy "
            "coefficients flip the sign.",
            f"With {len(y)} rows, the exact solution is both faster and better than sampling.",
        ],
        figure_size=(14, 3.9),
    )


def _plot_boundaries(
    X: FloatArray,
    y: GenericArray,
    exact: QuantumInspiredClassifier,
    sampled: dict[str, list[QuantumInspiredClassifier]],
    held_out: tuple[FloatArray, GenericArray],
    figure: Figure,
) -> None:
    x_limits = np.array([4.6, 8.2])

    def compute_boundary(model: QuantumInspiredClassifier) -> FloatArray:
        return np.asarray(-(model.intercept_[0] + model.coef_[0, 0] * x_limits) / model.coef_[0, 1])

    panels = figure.subplots(1, len(sampled), sharey=True)
    for axes, (name, models) in zip(panels, sampled.items(), strict=True):
        for species, marker, fill in zip(exact.classes_, "o^", ("none", DATA_COLOR), strict=True):
            axes.plot(
                *X[y == species].T, marker, ms=4, mec=DATA_COLOR, mfc=fill, mew=0.7, label=species
            )
        lines = np.transpose([compute_boundary(model) for model in models[:_N_PLOTTED_SEEDS]])
        axes.plot(x_limits, lines, color=QUANTUM_COLOR, lw=0.8, alpha=0.7)[0].set_label(
            "sampled, ten seeds"
        )
        exact_name = f"exact, accuracy {exact.score(*held_out):.2f}"
        axes.plot(x_limits, compute_boundary(exact), color=CLASSICAL_COLOR, lw=2, label=exact_name)
        accuracy = np.mean([model.score(*held_out) for model in models])
        axes.set(xlim=x_limits, ylim=(2.8, 7.2), xlabel="sepal length, cm")
        axes.set_title(f"{name}\nmean accuracy {accuracy:.2f}", fontsize=10)
    panels[0].set_ylabel("petal length, cm")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
