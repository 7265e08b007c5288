# /// script
# requires-python = "==3.14.*"
# dependencies = ["statsforecast==2.1.1"]
# ///
"""Run statsforecast, which has no build for Python 3.15, for ``peers.py``.

Each line of standard input is a JSON request, and each line of standard output is its response.
"""

import json
import sys
import time
import warnings

import numpy as np
import pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import MSTL, AutoARIMA, AutoETS, AutoTheta, Naive

LEVEL = 90
MAX_INTERPOLATED_STEPS = 2
# Above this season, ARIMA gets smaller orders and the latest steps, and still takes seconds.
LONG_SEASON = 12
LONG_SEASON_ARIMA_STEPS = 672


def fill_missing(values, seasons):
    """Interpolate short runs of missing values, and copy longer ones from the season before."""
    series = pd.Series(values)
    run_lengths = series.isna().groupby(series.notna().cumsum()).transform("sum")
    series = series.fillna(series.interpolate().where(run_lengths <= MAX_INTERPOLATED_STEPS))
    if seasons:
        series = series.groupby(series.index % seasons[-1]).ffill()
    return series.interpolate(limit_direction="both").to_numpy()


def create_arima(season, step_count):
    if season > LONG_SEASON:
        limits = {"max_p": 3, "max_q": 3, "max_P": 1, "max_Q": 1}
        return AutoARIMA(season_length=season, approximation=True, **limits)
    # R's auto.arima approximates during the search under the same condition.
    return AutoARIMA(season_length=season, approximation=step_count > 150)


def create_model(name, seasons, step_count, has_exog):
    season = seasons[0] if seasons else 1
    if name == "AutoETS":
        return AutoETS(season_length=season)
    if name == "AutoARIMA":
        return create_arima(season, step_count)
    if name == "Theta":
        return AutoTheta(season_length=season)
    # Without a season, MSTL is its trend forecaster.
    trend = create_arima(1, step_count) if has_exog else AutoETS(model="ZZN")
    return MSTL(seasons, trend_forecaster=trend) if seasons else trend


def forecast_series(model, train, horizon, seasons, exog):
    seasons = [season for season in seasons if len(train) > 2 * season]
    values = fill_missing(np.array(train, float), seasons)
    covariates = {}
    if exog is not None and model in ("AutoARIMA", "MSTL"):
        exog = np.array(exog)
        past, future = np.split(exog[:, np.ptp(exog[: len(train)], axis=0) > 0], [len(train)])
        covariates = {"X": past, "X_future": future}
    elif model == "AutoARIMA" and seasons and seasons[0] > LONG_SEASON:
        values = values[-LONG_SEASON_ARIMA_STEPS:]
    start = time.process_time()
    failure = None
    try:
        forecaster = create_model(model, seasons, len(train), bool(covariates))
        result = forecaster.forecast(values, horizon, level=[LEVEL], **covariates)
        np.asarray_chkfinite(result["mean"])
    except Exception as error:  # StatsForecast's fallback_model does the same
        failure = repr(error)
        result = Naive().forecast(values, horizon, level=[LEVEL])
    keys = {"forecast": "mean", "lower": f"lo-{LEVEL}", "upper": f"hi-{LEVEL}"}
    response = {name: np.asarray(result[key], float).tolist() for name, key in keys.items()}
    return response | {"seconds": time.process_time() - start, "failure": failure}


def time_monthly_panel(panel, horizon, n_jobs):
    """Return the seconds in which AutoETS fits and forecasts ``panel``, after a warm-up."""
    frame = pd.concat(
        pd.DataFrame({"unique_id": index, "ds": np.arange(len(values)), "y": values})
        for index, values in enumerate(panel)
    )
    forecaster = StatsForecast([AutoETS(season_length=12)], freq=1, n_jobs=n_jobs)
    forecaster.forecast(horizon, frame[frame["unique_id"] < 4], level=[LEVEL])
    start = time.perf_counter()
    forecaster.forecast(horizon, frame, level=[LEVEL])
    return {"seconds": time.perf_counter() - start}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        request = json.loads(line)
        handle = time_monthly_panel if "panel" in request else forecast_series
        print(json.dumps(handle(**request)), flush=True)
