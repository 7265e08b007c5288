"""Upgrade the contents of a model file from an earlier format version to the current one."""

from typing import Any

import numpy as np

from ketfit.files.tables.file_format import Conventions


def migrate_attributes(
    file_version: int, class_name: str, attributes: dict[str, Any], is_fitted: bool
) -> None:
    """Update an estimator's parameters and attributes, in place, so that they keep their meaning.

    A new parameter needs no migration if its default is the earlier behavior.
    """
    if file_version < 2 and class_name == "QuantumReservoir":
        attributes |= {"noise_model": "layer", "drive_bias": 0.0}
    if not is_fitted:
        return
    if file_version < 2 and class_name == "QuantumReservoir":
        attributes["input_weights_"] = None
    if file_version < 2 and class_name == "ReservoirForecaster":
        _migrate_forecaster(attributes)
    if file_version < 2 and class_name in ("QuantumMLPClassifier", "QuantumMLPRegressor"):
        attributes |= {"gain_": None, "noise_": None, "attenuations_": []}
    if file_version < 2 and class_name in ("DistributionLoader", "ExactLoader"):
        fidelity = 1.0 if class_name == "ExactLoader" else None
        attributes |= {"fidelity_": fidelity, "target_amplitudes_": None}


def migrate_context(context: dict[str, Any], file_version: int) -> dict[str, Any]:
    """State the units that a command's model of version 1 was fitted in: 5% as 5, and UTC."""
    if file_version > 1 or context.keys().isdisjoint(["columns", "encoding"]):
        return context
    conventions = Conventions(percent_factor=1.0, converts_to_utc=True)
    return context | {"file_format": {"conventions": conventions}}


def _migrate_forecaster(attributes: dict[str, Any]) -> None:
    """Add inactive covariates, smoothers, outlier filters, fading, volatility and step counters."""
    attributes |= {"timeline_": None, "covariates_": [], "error_scale_": None}
    model = attributes["model_"]
    residuals = attributes["residuals_"]
    n_columns = len(model["preparations"])
    for preprocessor in model["preparations"]:
        season = preprocessor.pop("season")
        pattern = preprocessor.pop("pattern")
        preprocessor |= {
            "seasons": [] if season == 1 else [season],
            "periods": [float(len(pattern))],
            "patterns": [pattern],
            "effects": np.empty(0),
            "outlier_rule": {
                "threshold": 1e30,
                "shift_threshold": 1e30,
                "min_scale": 1.0,
                "drift": 0.0,
                "reversion": 0.0,
                "persistence": 0.0,
            },
            "max_slope": 0.0,
            "occurrence": None,
        }
    for linear_filter in model["filters"]:
        linear_filter |= {"smoothers": np.empty((8, 0)), "seasons": np.ones(2, np.int64)}
    model["signal"]["half_range"] = np.full(n_columns, 1e30)
    model["covariates"] = {
        "means": np.empty(0),
        "scales": np.empty(0),
        "hinge_columns": np.empty(0, np.int64),
        "knots": np.empty(0),
    }
    inflation = 1 + 0.7 / len(residuals) ** 0.5
    constant = {"gain": 0.0, "persistence": 0.5, "threshold": 1.0, "conformal_rate": 0.0}
    model["volatilities"] = [
        constant | {"unit": 1.0, "inflation": inflation} for _ in range(n_columns)
    ]
    states = attributes["end_"]["states"]
    members = [member for correction in model["corrections"] for member in correction["members"]]
    for index, member in enumerate(members):
        parameters = vars(member["reservoir"])
        is_sampled = parameters.get("shots") or parameters.get("method") == "trajectories"
        if is_sampled and "window_" not in parameters:  # a device's state is its last inputs
            states[index] = np.pad(states[index], [(0, 0), (0, 2)])
    attributes["end_"] |= {
        "outliers": np.zeros((1, n_columns, 7)),
        "smoothers": np.empty((1, n_columns, 5, 0)),
        "volatility": np.tile([1.0, 0.0, 0.0], (1, n_columns, 1)),
    }
