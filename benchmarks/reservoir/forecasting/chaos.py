"""The valid prediction time on the Lorenz system, with all three variables observed.

Models are fitted on 3,000 steps of 0.02 and run in closed loop. A forecast is valid until the root
mean square of its errors, in standard deviations of each variable, first exceeds 0.4.
"""

import numpy as np
from sklearn.linear_model import Ridge

from benchmarks.harness.timing import time_call
from benchmarks.reservoir.forecasting.accuracy import ABLATIONS
from benchmarks.reservoir.forecasting.output import print_header, print_row
from ketfit import QuantumReservoir, ReservoirForecaster
from ketfit.reservoir import tasks

TRAINING_STEPS = 3000
HORIZON = 1000
INTERVAL = 0.02
LYAPUNOV_EXPONENT = 0.9056
MAX_ERROR = 0.4
WASHOUT = 100
SEEDS = {"test": range(10), "development": range(100, 110)}


def forecast_untuned(train, seed):
    """Run a ridge readout of an untuned 6-qubit reservoir in a hand-written loop."""
    center = (train.max(axis=0) + train.min(axis=0)) / 2
    scale = 1.1 * np.ptp(train, axis=0) / 2
    inputs = (train - center) / scale
    reservoir = QuantumReservoir(
        6, virtual_nodes=10, observables="zz", input_range=(-1, 1), random_state=seed
    )
    features, state = reservoir.fit(inputs).stream(inputs)
    readout = Ridge(1e-9, solver="svd").fit(features[WASHOUT:-1], inputs[WASHOUT + 1 :])
    forecast = np.empty((HORIZON, 3))
    for step in range(HORIZON):
        forecast[step] = np.clip(readout.coef_ @ features[-1] + readout.intercept_, -1, 1)
        features, state = reservoir.stream(forecast[step : step + 1], state)
    return center + scale * forecast


def create_forecast_function(**parameters):
    def forecast_series(train, seed):
        model = ReservoirForecaster(horizon=HORIZON, random_state=seed, **parameters)
        return model.fit(train).forecast(HORIZON)

    return forecast_series


def measure_valid_time(forecast_series, seed):
    """Return the valid time in Lyapunov times, and the seconds to fit and forecast."""
    series = tasks.lorenz(TRAINING_STEPS + HORIZON, INTERVAL, seed)
    train, test = np.split(series, [TRAINING_STEPS])
    seconds, forecast = time_call(forecast_series, train, seed)
    errors = np.sqrt(np.mean(((forecast - test) / train.std(axis=0)) ** 2, axis=1))
    valid_steps = np.cumprod(errors <= MAX_ERROR).sum()
    return valid_steps * INTERVAL * LYAPUNOV_EXPONENT, seconds


def score_lorenz(split):
    models = {
        "ketfit": create_forecast_function(),
        **{name: create_forecast_function(**ABLATIONS[name]) for name in ABLATIONS},
        "Hand-written loop, 6 qubits": forecast_untuned,
    }
    print_header("Lorenz", "Lyapunov times, median of ten seeds", "Range", "Seconds")
    for name, function in models.items():
        times, seconds = np.transpose([measure_valid_time(function, s) for s in SEEDS[split]])
        print_row(
            name,
            f"{np.median(times):.1f}",
            f"{times.min():.1f} to {times.max():.1f}",
            f"{np.median(seconds):.2g}",
        )
