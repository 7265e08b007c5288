"""Validation of a model file's context, by which ``ketfit predict`` reads other files.

Every key is optional. Keys that no command reads are the caller's own, and may hold anything.
"""

from typing import Any

import numpy as np

from ketfit._core.calendar.grids import SECONDS_PER_DAY, check_schedule
from ketfit._core.estimator import Estimator, InputKind
from ketfit._core.schema import (
    BOOLEAN,
    MAX_FLOAT,
    STRING,
    Array,
    Choice,
    DictOf,
    Instance,
    Integer,
    ListOf,
    Nullable,
    Number,
    Record,
    Rule,
    Validator,
)
lazy from ketfit.files.datasets.features import list_feature_names
lazy from ketfit.reservoir.estimators.forecaster import MAX_HORIZON
lazy from ketfit.reservoir.inputs.covariates import count_features
lazy from ketfit.reservoir.invariants.series_inputs import check_covariates

_FINITE = Number(-MAX_FLOAT, MAX_FLOAT)
_STRINGS = ListOf(STRING, allow_empty=True)


def _build_optional_record(**rules: Rule) -> Record:
    return Record(rules, optional=rules)


_READING = _build_optional_record(
    **dict.fromkeys(["column", "group", "tokens", "gap"], Nullable(STRING))
)
_FILE_FORMAT = _build_optional_record(
    **dict.fromkeys(
        ["encoding", "separator", "date_format", "sheet", "header", "skip_rows"], STRING
    ),
    decimal=Choice(".", ","),
    missing=_STRINGS,
    not_missing=_STRINGS,
    conventions=_build_optional_record(
        decimal=Choice(".", ","),
        date_formats=DictOf(STRING),
        missing_codes=DictOf(ListOf(_FINITE, allow_empty=True)),
        na_labels=_STRINGS,
        percent_factor=Choice(1, 0.01),
        converts_to_utc=BOOLEAN,
    ),
)
_CATEGORY_ENCODING = Record({"name": STRING, "kind": STRING, "levels": _STRINGS, "other": BOOLEAN})
_NUMERIC_ENCODING = Record(
    {"name": STRING, "kind": Choice("number", "date"), "fill": _FINITE, "flag_missing": BOOLEAN}
)


def validate_context(context: object, model: Estimator) -> None:
    """Raise ``ValueError`` unless the keys that commands read are well formed and fit ``model``."""
    if not isinstance(context, dict):
        raise ValueError(f"its context must be a dict, got a {type(context).__name__}")
    validator = Validator("context", context)
    if hasattr(model, "n_features_in_"):
        validator.sizes["features"] = model.n_features_in_
    validator.check_optional(
        columns=ListOf(STRING, "features"),
        encoding=ListOf(_check_encoding),
        reading=_READING,
        file_format=_FILE_FORMAT,
        horizon=_check_horizon,
        level=Number(0, 1),
        tail=_check_tail,
    )
    if "tail" in context:  # without which these two keys are the caller's own
        covariates = getattr(model, "covariates_", [])
        validator.sizes["covariates"] = sum(map(count_features, covariates))
        validator.check_optional(statistic=Choice("median", "mean"), exog=check_covariates)
    if model.input_kind is InputKind.PANEL:
        validator.sizes["series"] = len(getattr(model, "ids_", []))
        validator.check_optional(panel=_check_panel)
    if "encoding" in context:
        n_features = len(list_feature_names(context["encoding"]))
        validator.check_shape("encoding, as features,", (n_features,), ("features",))
    validator.require("columns" in context or "tail" not in context, "columns", "be present")


def _check_horizon(validator: Validator, path: str, horizon: Any) -> None:
    Integer(1, MAX_HORIZON)(validator, path, horizon)


def _check_panel(validator: Validator, path: str, panel: Any) -> None:
    reading: dict[str, Rule] = {
        "date_column": Nullable(STRING),
        "has_times": BOOLEAN,
        "is_utc": BOOLEAN,
        "covariates": check_covariates,
    }
    rules: dict[str, Rule] = {
        "reading": Record(reading),
        "statistic": Choice("median", "mean"),
        "tails": Array("series", None, low=-MAX_FLOAT, high=MAX_FLOAT, allow_nan=True),
    }
    Record(rules)(validator, path, panel)


def _check_encoding(validator: Validator, path: str, encoding: Any) -> None:
    Instance(dict)(validator, path, encoding)
    is_category = isinstance(encoding.get("kind"), str) and encoding["kind"] == "category"
    (_CATEGORY_ENCODING if is_category else _NUMERIC_ENCODING)(validator, path, encoding)


def _check_tail(validator: Validator, path: str, tail: Any) -> None:
    rules: dict[str, Rule] = {
        "values": Array("steps", "features", low=-MAX_FLOAT, high=MAX_FLOAT),
        "times": _check_times,
        "time_name": STRING,
        "date_column": Nullable(STRING),
        "n_steps": Integer(1),
        "head": Array(None, "features", low=-MAX_FLOAT, high=MAX_FLOAT),
        "utc_offset": Nullable(Number(1 - SECONDS_PER_DAY, SECONDS_PER_DAY - 1)),
        "schedule": Nullable(check_schedule),
    }
    Record(rules, optional=["head", "utc_offset", "schedule"])(validator, path, tail)
    Integer(len(tail["values"]))(validator, f"{path}['n_steps']", tail["n_steps"])


def _check_times(validator: Validator, path: str, times: Any) -> None:
    is_array = isinstance(times, np.ndarray) and times.dtype.kind in "Mif"
    validator.require(is_array, path, "be an array of dates or numbers", times)
    validator.check_shape(path, times.shape, ("steps",))
    is_valid = len(times) > 1 and np.isfinite(times).all() and (times[1:] >= times[:-1]).all()
    validator.require(is_valid, path, "hold at least two finite times, oldest first")
