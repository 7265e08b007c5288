"""The invariants of the fitted forecaster."""

import math
from typing import Any

import numpy as np

from ketfit._core.schema import (
    BOOLEAN,
    FLOAT64,
    INT64,
    MAX_FLOAT,
    MAX_MAGNITUDE,
    SEED,
    Array,
    Integer,
    ListOf,
    Nullable,
    Number,
    Record,
    Rule,
    Validator,
)
from ketfit.reservoir.core.forecasting import volatility
from ketfit.reservoir.core.forecasting.correction.prediction import list_members
from ketfit.reservoir.core.forecasting.correction.signal import FADE_STEPS
from ketfit.reservoir.core.forecasting.linear import smoothing
from ketfit.reservoir.core.forecasting.preprocessing import outliers
from ketfit.reservoir.core.forecasting.preprocessing.preprocessor import transform_values
from ketfit.reservoir.core.forecasting.preprocessing.seasonality import MAX_SEASON, MAX_SEASONS
from ketfit.reservoir.core.forecasting.restoration import BOUND_MARGIN

# Up to this magnitude of the data, the bounds of a forecast are finite.
_MAX_VALUE = MAX_FLOAT / (2 + 2 * BOUND_MARGIN)
_POSITIVE = Number(1 / MAX_MAGNITUDE)
_BASIS = Record(
    {
        "means": Array("covariates", low=-MAX_FLOAT, high=MAX_FLOAT, allow_empty=True),
        "scales": Array("covariates", low=math.ulp(0), high=MAX_FLOAT, allow_empty=True),
        "hinge_columns": Array("hinges", dtypes=INT64, low=0, allow_empty=True),
        "knots": Array("hinges", allow_empty=True),
    }
)
_OCCURRENCE = Record(
    {
        "probability": Number(1 / MAX_MAGNITUDE, 0.99),
        "sizes": Array(None, low=0, high=_MAX_VALUE),
        "mean_size": Number(math.ulp(0), _MAX_VALUE),
        "is_integer": BOOLEAN,
    }
)
_OUTLIER_RULE = Record(
    {
        "threshold": Number(1),
        "shift_threshold": Number(1),
        "reversion": Number(0, 1),
        "min_scale": _POSITIVE,
        "drift": Number(),
        "persistence": Number(0, 1),
    }
)
_PREPROCESSOR = Record(
    {
        "unit": Number(math.ulp(0), _MAX_VALUE),
        "power": Number(0, 1),
        "knee": Number(-1, 1),
        "seasons": ListOf(Integer(2, MAX_SEASON), allow_empty=True),
        "periods": ListOf(Number(1, MAX_SEASON)),
        "patterns": ListOf(Array(None)),
        "effects": Array("regressors", allow_empty=True),
        "scale": _POSITIVE,
        "outlier_rule": _OUTLIER_RULE,
        "max_slope": Number(0),
        "occurrence": Nullable(_OCCURRENCE),
    }
)
_SIGNAL = Record(
    {
        "differenced": Array("columns", low=0, high=1),
        "centre": Array("columns"),
        "spread": Array("columns", dtypes=FLOAT64, low=1 / MAX_MAGNITUDE),
        "half_range": Array("columns", low=1),
    }
)
_FILTER = Record(
    {
        "weights": Array("columns", "width"),
        "intercept": Number(),
        "smoothers": Array(smoothing.N_PARAMETERS, "smoothers", allow_empty=True),
        "seasons": Array(2, dtypes=INT64, low=1, high=MAX_SEASON),
    }
)
_VOLATILITY = Record(
    {
        "unit": _POSITIVE,
        "gain": Number(0, 0.5),
        "persistence": Number(0.5, 1 - 1e-6),
        "threshold": Number(0),
        "conformal_rate": Number(0, 1),
        "inflation": Number(0.1, 100),
    }
)
_EXTREMES = Array(1, "columns", low=-_MAX_VALUE, high=_MAX_VALUE)
_HISTORY = Record(
    {
        "n_steps": Array(1, dtypes=INT64, low=1, high=2**53),
        "windows": Array(1, "columns", "width"),
        "lowest": _EXTREMES,
        "highest": _EXTREMES,
        "outliers": Array(1, "columns", outliers.STATE_SIZE),
        "smoothers": Array(1, "columns", "smoother state", "smoothers", allow_empty=True),
        "volatility": Array(1, "columns", len(volatility.INITIAL_STATE)),
        "states": ListOf(Array(1, None), "members", allow_empty=True),
    }
)


def check_forecaster(state: Validator, reservoir_rule: Rule) -> None:
    state.check_input_features("columns")
    sizes = state.sizes
    n_columns = sizes["columns"]
    state.check_attributes(
        model_=_build_model_rule(reservoir_rule, n_columns),
        residuals_=Array(None, "columns"),
        seed_=SEED,
        is_flat_=BOOLEAN,
    )
    state.require(n_columns == 1 or not state["is_flat_"], "is_flat_", "be False for a matrix")
    rule = (
        f"have a lag_coef that is shorter than width={sizes['width']}, which exceeds {FADE_STEPS}"
    )
    state.require(max(sizes["lags"], FADE_STEPS) < sizes["width"], "model_['corrections']", rule)
    model = state["model_"]
    is_valid = sizes["regressors"] == sizes["covariates"] + sizes["hinges"]
    is_valid &= bool(np.all(model["covariates"]["hinge_columns"] < sizes["covariates"]))
    rule = "have hinges of its covariates, and an effect for each covariate and hinge"
    state.require(is_valid, "model_['covariates']", rule)
    members = list_members(model["corrections"])
    sizes["members"] = len(members)
    n_seasonal_states = max(int(column["seasons"].sum()) for column in model["filters"])
    sizes["smoother state"] = smoothing.N_SCALAR_STATES + n_seasonal_states
    state.check_attributes(end_=_HISTORY)

    history = state["end_"]
    for index, (member, states) in enumerate(zip(members, history["states"], strict=True)):
        is_state = member["reservoir"]._is_valid_state(states[0])
        state.require(is_state, f"end_['states'][{index}]", "be a state of its reservoir")
    scales, log_factors, n_missing = history["volatility"][0].T
    is_valid = scales.min() > 0 and np.abs(log_factors).max() <= volatility.MAX_LOG_FACTOR
    rule = "hold positive scales, bounded factors and counts"
    state.require(is_valid and n_missing.min() >= 0, "end_['volatility']", rule)
    is_ordered = (history["lowest"] <= history["highest"]).all()
    state.require(is_ordered, "end_['lowest']", "be at most end_['highest']")
    for key in ("lowest", "highest"):
        by_column = map(transform_values, model["preparations"], history[key].T, strict=True)
        Array("columns", 1)(state, f"end_[{key!r}], once transformed,", np.array(list(by_column)))


def _build_model_rule(reservoir_rule: Rule, n_columns: int) -> Rule:
    def check_member(state: Validator, path: str, member: Any) -> None:
        channels_rule = ListOf(Integer(0, n_columns - 1))
        Record({"reservoir": reservoir_rule, "channels": channels_rule, "coef": Array(None)})(
            state, path, member
        )
        reservoir = member["reservoir"]
        n_channels = len(member["channels"])
        state.check_shape(f"{path}['channels']", (n_channels,), (reservoir.n_features_in_,))
        state.check_shape(f"{path}['coef']", member["coef"].shape, (reservoir.n_features_out_,))

    correction_rule = Record(
        {
            "members": ListOf(check_member, allow_empty=True),
            "lag_coef": Array("lags"),
            "intercept": Number(),
            "limit": Number(0),
            "weight": Number(0, 1),
        }
    )
    return Record(
        {
            "preparations": ListOf(_check_preprocessor, "columns"),
            "covariates": _BASIS,
            "signal": _SIGNAL,
            "volatilities": ListOf(_VOLATILITY, "columns"),
            "filters": ListOf(_FILTER, "columns"),
            "corrections": ListOf(correction_rule, "columns"),
        }
    )


def _check_preprocessor(state: Validator, path: str, preprocessor: Any) -> None:
    _PREPROCESSOR(state, path, preprocessor)
    is_valid = preprocessor["power"] != 0 or preprocessor["knee"] > 0
    state.require(is_valid, f"{path}['knee']", "be positive for a logarithm")
    rule = "be 0, or at least 0.01"
    state.require(not 0 < preprocessor["power"] < 0.01, f"{path}['power']", rule)
    rule = f"have at most {MAX_SEASONS} entries"
    state.require(len(preprocessor["seasons"]) <= MAX_SEASONS, f"{path}['seasons']", rule)
    lengths = [round(period) for period in preprocessor["periods"]]
    is_valid = lengths == list(map(len, preprocessor["patterns"]))
    state.require(is_valid, f"{path}['patterns']", "have one value for each step of each period")
