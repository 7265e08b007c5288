"""One-step errors on the series and splits that reservoir papers use."""

from pathlib import Path

import numpy as np
from reservoirpy.datasets import santafe_laser

from benchmarks.reservoir.forecasting.output import print_header, print_row
from ketfit import EchoStateNetwork, ReservoirForecaster


def load_published_splits():
    sunspots_file = Path(__file__).parents[3] / "examples" / "sunspots.csv"
    sunspot_numbers = np.loadtxt(sunspots_file, delimiter=",", skiprows=1)[:, 1]
    laser = santafe_laser().ravel().astype(float)
    return {
        "Sunspots": np.split(sunspot_numbers, [220]),
        "Santa Fe laser": np.split(laser[:2000], [1400]),
    }


def compute_one_step_nmse(parameters, seed, train, test):
    forecaster = ReservoirForecaster(horizon=1, random_state=seed, **parameters).fit(train)
    return np.mean((forecaster.rolling_forecast(test) - test) ** 2) / test.var()


def score_published_series():
    models = {
        "Quantum, exact": {},
        "Quantum, 10,000 shots": {"shots": 10_000},
        "Echo state network": {"reservoir": EchoStateNetwork(100)},
        "No reservoir": {"n_candidates": 0},
    }
    print_header("NMSE, median and range of five seeds", *models)
    for name, split in load_published_splits().items():
        rows = [
            [compute_one_step_nmse(p, seed, *split) for seed in range(5)] for p in models.values()
        ]
        print_row(name, *(f"{np.median(r):.2g} ({min(r):.2g} to {max(r):.2g})" for r in rows))
