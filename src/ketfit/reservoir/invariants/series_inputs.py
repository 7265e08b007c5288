"""The invariants of what a forecaster stores about its inputs: their times and covariates."""

import warnings
from typing import Any

lazy import pandas as pd

from ketfit._core.calendar.grids import SECONDS_PER_DAY, check_grid
from ketfit._core.schema import (
    MAX_FLOAT,
    STRING,
    Array,
    Integer,
    ListOf,
    Nullable,
    Record,
    Validator,
)
from ketfit.reservoir.inputs.covariates import MAX_COVARIATES, count_features
from ketfit.reservoir.inputs.timeline import Timeline, is_zone_name

_COVARIATE = Record({"name": Nullable(STRING), "levels": Nullable(ListOf(STRING))})
_TIMELINE = Record(
    {
        "grid": check_grid,
        "n_steps": Integer(1),
        "name": Nullable(STRING),
        "period": Nullable(STRING),
        "zone": Nullable(STRING),
        "utc_offset": Nullable(Integer(1 - SECONDS_PER_DAY, SECONDS_PER_DAY - 1)),
        "n_behind": Nullable(Integer(0, SECONDS_PER_DAY)),
    }
)


def check_series_inputs(state: Validator) -> None:
    """Check the attributes. ``state.sizes["covariates"]`` is then the number of their features."""
    state.check_input_features("columns")
    state.check_attributes(
        timeline_=Nullable(check_timeline),
        covariates_=check_covariates,
        error_scale_=Nullable(Array("columns", low=5e-324, high=MAX_FLOAT)),
    )


def check_covariates(state: Validator, path: str, covariates: Any) -> None:
    """The rule for an encoding. Its number of features is the dimension "covariates"."""
    ListOf(_COVARIATE, allow_empty=True)(state, path, covariates)
    for index, covariate in enumerate(covariates):
        levels = covariate["levels"] or []
        state.require(len(set(levels)) == len(levels), f"{path}[{index}]", "have distinct levels")
    n_features = sum(map(count_features, covariates))
    Integer(0, MAX_COVARIATES)(state, f"{path}, as features,", n_features)
    state.check_shape(f"{path}, as features,", (n_features,), ("covariates",))


def check_timeline(state: Validator, path: str, record: Any) -> None:
    _TIMELINE(state, path, record)
    timeline = Timeline.from_record(record)
    is_valid = timeline.zone is None or is_zone_name(timeline.zone)
    state.require(is_valid, f"{path}['zone']", "be a known time zone", timeline.zone)
    is_valid = timeline.is_dated or timeline.zone is timeline.period is None
    is_valid &= timeline.zone is not None or timeline.utc_offset is None
    state.require(is_valid, path, "have dates for its zone or period, and a zone for its offset")
    try:
        with warnings.catch_warnings(action="ignore"):
            is_valid = not pd.isna(timeline.list_future_labels(2)).any()
    except ValueError, OverflowError, NotImplementedError, TypeError:
        is_valid = False
    state.require(is_valid, path, "continue with valid times")
