"""The time of a panel beside AutoETS, and the time and memory of long intervals."""

import tracemalloc

import joblib
import numpy as np

import ketfit
from benchmarks.harness.timing import time_call
from benchmarks.reservoir.forecasting.catalogue import load_cases
from benchmarks.reservoir.forecasting.output import print_header, print_row
from benchmarks.reservoir.forecasting.published import load_published_splits

PANEL_HORIZON = 18


def time_panel(split, peers):
    """Both sides fit and forecast with 90% intervals, and have run on four series before."""
    panel = [case.train for case in load_cases(split) if case.group == "monthly"]

    def forecast_panel(series, n_jobs):
        template = ketfit.ReservoirForecaster(usual_season=12, horizon=PANEL_HORIZON)
        model = ketfit.PanelForecaster(template, n_jobs=n_jobs, random_state=0)
        return model.fit(dict(enumerate(series))).forecast_frame(PANEL_HORIZON)

    print_header(f"{len(panel)} monthly series, cores", "ketfit, ms per series", "AutoETS", "Gain")
    for n_jobs in sorted({1, joblib.cpu_count()}):
        forecast_panel(panel[:4], n_jobs)
        seconds, _ = time_call(forecast_panel, panel, n_jobs)
        peer_seconds = peers.send_request(
            panel=[values.tolist() for values in panel], horizon=PANEL_HORIZON, n_jobs=n_jobs
        )["seconds"]
        milliseconds = (f"{1000 * total / len(panel):.1f}" for total in (seconds, peer_seconds))
        print_row(n_jobs, *milliseconds, f"{peer_seconds / seconds:.1f}x")


def measure_peak_bytes(function, *arguments):
    """tracemalloc sees the allocations of NumPy and of Numba."""
    tracemalloc.start()
    function(*arguments)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


def time_intervals(step_counts):
    train, _ = load_published_splits()["Santa Fe laser"]
    print_header("Santa Fe laser", "Reservoir weight", "Steps", "Seconds", "Peak MB")
    for name, n_candidates in {"Default": None, "No reservoir": 0}.items():
        model = ketfit.ReservoirForecaster(n_candidates=n_candidates, random_state=0).fit(train)
        model.forecast_interval(2)
        for steps in step_counts:
            seconds, interval = time_call(model.forecast_interval, steps)
            np.asarray_chkfinite(interval)
            megabytes = measure_peak_bytes(model.forecast_interval, steps) / 1e6
            weight = f"{model.reservoir_weight_:.2f}"
            print_row(name, weight, f"{steps:,}", f"{seconds:.3g}", f"{megabytes:.0f}")
