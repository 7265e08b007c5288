"""One-step prediction by a Rydberg chain, as in QuEra's quantum reservoir computing tutorial."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy.integrate import solve_ivp
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.linear_model import LassoLars, RidgeCV
lazy from matplotlib.figure import Figure

from ketfit._core.arrays import FloatArray
from ketfit._core.progress import ProgressCallback
from ketfit.experiments.laser import INSTALL_HINT, LASER, N_STEPS, load_laser
from ketfit.report.reproduction import Reproduction
from ketfit.reservoir import QuantumFeatureMap, tasks
lazy from ketfit.report.figures import CLASSICAL_COLOR, DATA_COLOR, QUANTUM_COLOR

N_ATOMS = 10
N_TRAINING_STEPS = 1400
N_REPEATS = 3
SHOTS = 1000
SIMULATED = "simulated Lorenz-Haken laser, not the Santa Fe recording"
TUTORIAL = "Rydberg chain, exact, the tutorial's L1 readout"
EXACT = "Rydberg chain, exact"
SAMPLED = f"Rydberg chain, {SHOTS:,} shots"
LINEAR = "linear"

_QUANTUM_MODELS = (TUTORIAL, EXACT, SAMPLED)
_PUBLISHED = {TUTORIAL: 0.00595, LINEAR: 0.222, "network of 4 layers": 0.0039}
# C6 in rad / us * um^6, and the atoms' distance in um.
_C6 = 2 * np.pi * 862_690
_DISTANCE = 10.0
# The tutorial minimizes the NMSE plus this multiple of the weights' L1 norm.
_L1_PENALTY = 1e-4
_PENALTIES = np.logspace(-10, 2, 13)
_GAMMAS = (0.1, 0.3, 1.0, 3.0, 10.0)
# Both approximate an RBF kernel, with as many features as the chain has.
_KERNEL_FEATURES = {"random Fourier features": RBFSampler, "Nystroem kernel ridge": Nystroem}


class Windows(NamedTuple):
    """The training windows and then the test windows, and the value that follows each."""

    inputs: FloatArray
    targets: FloatArray
    n_training_rows: int


def simulate_laser() -> FloatArray:
    """Return the intensity of the Lorenz-Haken model of a single-mode laser, as 8-bit integers."""

    def compute_derivative(_: float, state: FloatArray) -> list[float]:
        x, y, z = state
        return [2 * (y - x), x * (15 - z) - y, x * y - z / 4]

    times = 100 + 0.27 * np.arange(N_STEPS)
    solution = solve_ivp(compute_derivative, (0, times[-1]), [1, 1, 1], "LSODA", times, rtol=1e-8)
    intensity = solution.y[0] ** 2
    return np.asarray(np.round(255 * intensity / intensity.max()))


def cut_windows(series: FloatArray) -> Windows:
    """No window spans both the training and the test steps. Inputs lose their training mean."""
    training, test = (
        sliding_window_view(part / 255, N_ATOMS + 1)
        for part in np.split(series, [N_TRAINING_STEPS])
    )
    rows = np.vstack([training, test])
    return Windows(rows[:, :-1] - training[:, :-1].mean(), rows[:, -1], len(training))


def create_rydberg_chain(shots: int | None = None, seed: int = 0) -> QuantumFeatureMap:
    """Each atom's detuning is 6 times its value. Z and ZZ are measured every 0.5 us up to 4 us."""
    return QuantumFeatureMap(
        N_ATOMS,
        encoding="field",
        scaling=None,
        drive_strength=6.0,
        hamiltonian="rydberg",
        coupling=_C6 / _DISTANCE**6,
        field=2 * np.pi,
        disorder=0.0,
        time=4.0,
        virtual_nodes=8,
        shots=shots,
        random_state=seed,
    )


def predict_test_rows(candidates: Iterable[FloatArray], windows: Windows) -> FloatArray:
    """Select the features and the ridge penalty by their leave-one-out error on training rows."""
    split = windows.n_training_rows
    fits = (
        (RidgeCV(_PENALTIES).fit(features[:split], windows.targets[:split]), features[split:])
        for features in candidates
    )
    readout, test_features = max(fits, key=lambda fit: fit[0].best_score_)
    return np.asarray(readout.predict(test_features))


def predict_as_published(features: FloatArray, windows: Windows) -> FloatArray:
    """Return the test predictions at the exact minimum of the tutorial's loss."""
    split = windows.n_training_rows
    targets = windows.targets[:split]
    readout = LassoLars(_L1_PENALTY * targets.var() / 2, max_iter=10 * features.shape[1])
    return np.asarray(readout.fit(features[:split], targets).predict(features[split:]))


def _generate_features(model: str, windows: Windows, seed: int) -> Iterator[FloatArray]:
    inputs = windows.inputs
    training = inputs[: windows.n_training_rows]
    if model in (EXACT, SAMPLED):
        chain = create_rydberg_chain(SHOTS if model == SAMPLED else None, seed)
        yield chain.fit(training).transform(inputs)
    elif model == LINEAR:
        yield inputs
    else:
        n_features = create_rydberg_chain().fit(training).n_features_out_
        for gamma in _GAMMAS:
            sampler = _KERNEL_FEATURES[model](
                gamma=gamma, n_components=n_features, random_state=seed % 2**32
            )
            yield sampler.fit(training).transform(inputs)


def run_experiment(seed: int, progress: ProgressCallback) -> Reproduction:
    laser = load_laser()
    windows = cut_windows(simulate_laser() if laser is None else laser)
    targets = windows.targets[windows.n_training_rows :]
    seeds = range(N_REPEATS * seed, N_REPEATS * (seed + 1))
    cases = [
        (EXACT, seeds[0]),
        *((SAMPLED, each) for each in seeds),
        (LINEAR, seeds[0]),
        *product(_KERNEL_FEATURES, seeds),
    ]
    (exact_features,) = _generate_features(EXACT, windows, seeds[0])
    predictions = predict_as_published(exact_features, windows)
    runs = [(TUTORIAL, tasks.nmse(targets, predictions))]
    for index, (model, run_seed) in enumerate(cases):
        progress(model, index, len(cases))
        candidates = (
            [exact_features] if model == EXACT else _generate_features(model, windows, run_seed)
        )
        runs.append((model, tasks.nmse(targets, predict_test_rows(candidates, windows))))
    errors = pd.DataFrame(runs, columns=["model", "NMSE"]).groupby("model", sort=False)["NMSE"]
    frame = errors.agg(["mean", "std"]).set_axis(["test NMSE", "±"], axis=1)
    means = frame["test NMSE"]
    classical = means.drop(list(_QUANTUM_MODELS))
    notes = [
        f"± is the standard deviation over {N_REPEATS} seeds. The kernel models have as many "
        "features as the chain. After the first row, each readout is ridge regression, whose "
        "penalty and any bandwidth are selected on the training windows by leave-one-out error.",
        f"The best classical model is '{classical.idxmin()}'. With ridge, the chain has "
        f"{means[EXACT] / classical.min():.1f} times its error with exact expectation values, and "
        f"{means[SAMPLED] / classical.min():.1f} times with {SHOTS:,} shots at each time.",
    ]
    if laser is None:
        notes.append(f"The published errors do not apply to this series. {INSTALL_HINT}")
    else:
        frame = frame.join(pd.Series(_PUBLISHED, name="published").reindex(frame.index))
        frame.loc["network of 4 layers", "published"] = _PUBLISHED["network of 4 layers"]
    name = SIMULATED if laser is None else LASER
    return Reproduction(
        f"QuEra's reservoir tutorial: {N_ATOMS} Rydberg atoms predict a laser one step ahead",
        {name: frame.reset_index(names="model")},
        partial(_plot_predictions, name, targets, predictions, means),
        notes,
        (12, 3.8),
    )


def _plot_predictions(
    name: str, targets: FloatArray, predictions: FloatArray, errors: pd.Series, figure: Figure
) -> None:
    series_axes, error_axes = figure.subplots(1, 2, width_ratios=(3, 1))
    series_axes.plot(targets, color=DATA_COLOR, linewidth=0.7, label="test series")
    series_axes.plot(predictions, ".", color=QUANTUM_COLOR, markersize=4, label=TUTORIAL)
    series_axes.set(title=name, xlabel="test step", ylabel="intensity / 255")
    series_axes.legend(ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.18))
    colors = [
        QUANTUM_COLOR if model in _QUANTUM_MODELS else CLASSICAL_COLOR for model in errors.index
    ]
    error_axes.scatter(errors, errors.index, color=colors)
    error_axes.set(xscale="log", xlabel="test NMSE", ylim=(len(errors) - 0.5, -0.5))
