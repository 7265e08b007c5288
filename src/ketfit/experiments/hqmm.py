"""Srinivasan, Gordon and Boots (2018): one qubit of memory against HMMs, on three processes."""

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from ketfit._core.arrays import IntArray
from ketfit._core.progress import ProgressCallback
from ketfit._core.rng import create_rng
from ketfit.markov import HiddenMarkovModel, HiddenQuantumMarkovModel, published_process
from ketfit.markov.estimators.base import SequenceModel
from ketfit.report.reproduction import Reproduction
lazy from ketfit.report.figures import CLASSICAL_COLOR, DATA_COLOR, QUANTUM_COLOR

_LENGTH = 3000
_BURN_IN = 1000
_N_TRAIN = 20
_N_TEST = 10
_N_REPEATS = 3
# Test description accuracy, as stored with the authors' code, by model and hidden states.
_PUBLISHED = {
    "clock": {
        ("true", 2): 0.1632,
        ("quantum", 2): 0.1631,
        ("HMM", 2): 0.0833,
        ("HMM", 4): 0.1446,
        ("HMM", 8): 0.1630,
    },
    "monras": {("true", 2): 0.2516, ("quantum", 2): 0.2512, ("HMM", 2): 0.0963, ("HMM", 4): 0.2515},
    "six-symbol": {
        ("true", 2): 0.1303,
        ("quantum", 2): 0.1292,
        ("HMM", 2): 0.0328,
        ("HMM", 6): 0.1301,
    },
}


def run_experiment(seed: int, progress: ProgressCallback) -> Reproduction:
    tables = {}
    for index, (name, published) in enumerate(_PUBLISHED.items()):
        progress(f"Learning the {name} process", index, len(_PUBLISHED))
        process = published_process(name)
        datasets = [
            np.array(process.sample(_LENGTH, _N_TRAIN + _N_TEST, create_rng(seed, index, repeat)))
            for repeat in range(_N_REPEATS)
        ]
        rows = [
            _score_model(process, datasets, *key, seed) | {"published": value}
            for key, value in published.items()
        ]
        tables[name] = pd.DataFrame(rows)

    def plot_accuracies(figure: Figure) -> None:
        colors = {"true": "#999999", "quantum": QUANTUM_COLOR, "HMM": CLASSICAL_COLOR}
        for axes, (name, table) in zip(figure.subplots(1, 3), tables.items(), strict=True):
            names = [f"{row.model}\n{row.states}" for row in table.itertuples()]
            axes.bar(names, table["ours"], yerr=table["spread"], color=table["model"].map(colors))
            axes.plot(names, table["published"], "D", color=DATA_COLOR, ms=4, label="published")
            axes.set(title=name, xlabel="model and states")
        figure.axes[0].set_ylabel("description accuracy")
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper right")

    notes = [
        f"Ours is the mean over {_N_REPEATS} independent samples of {_N_TRAIN} training and "
        f"{_N_TEST} test sequences of {_LENGTH:,} symbols, and spread is their standard deviation. "
        "The published figures are from one other sample, so compare each column with its own true "
        "model.",
        "These processes are quantum by construction. An HMM matches them with more states, so the "
        "gain is a smaller memory, not a better prediction.",
    ]
    title = "Test description accuracy on the processes of Srinivasan, Gordon and Boots (2018)"
    return Reproduction(title, tables, plot_accuracies, notes)


def _score_model(
    process: SequenceModel, datasets: list[IntArray], model_name: str, n_states: int, seed: int
) -> dict[str, object]:
    scores = []
    model = process
    for sequences in datasets:
        if model_name != "true":
            model_class = HiddenQuantumMarkovModel if model_name == "quantum" else HiddenMarkovModel
            model = model_class(n_states, random_state=seed).fit(sequences[:_N_TRAIN])
        scores.append(model.description_accuracy(sequences[_N_TRAIN:], _BURN_IN))
    return {
        "model": model_name,
        "states": n_states,
        "parameters": model.n_parameters_,
        "ours": round(float(np.mean(scores)), 4),
        "spread": round(float(np.std(scores, ddof=1)), 4),
    }
