"""The invariants of the fitted regressors and the classifier."""

import math

import numpy as np

from ketfit._core.schema import (
    DIAGNOSTIC,
    FLOAT64,
    INT64,
    MAX_DATA_MAGNITUDE,
    MAX_FLOAT,
    Array,
    Diagnostics,
    Integer,
    Labels,
    ListOf,
    Nullable,
    Number,
    Record,
    Rule,
    Validator,
)

# Solving for the readout can amplify a target by many orders of magnitude.
_MAX_TARGET = 1e250
# A standard deviation is the square root of a float64.
_MAX_DEVIATION = 1e170
_TRAINING_HISTORY = Record(
    {
        "loss": Diagnostics(None),
        "validation_updates": Array("validations", dtypes=INT64 + FLOAT64, low=0, allow_empty=True),
        "validation_loss": Diagnostics("validations"),
    }
)


def check_regressor(state: Validator, reservoir_rule: Rule, n_folds: int) -> None:
    state.check_input_features("channels")
    state.check_attributes(
        reservoir_=reservoir_rule, target_shape_=ListOf(Integer(1), allow_empty=True)
    )
    reservoir = state["reservoir_"]
    n_channels = state.sizes["channels"]
    rule = f"have n_features_in_={n_channels}"
    state.require(reservoir.n_features_in_ == n_channels, "reservoir_", rule)
    shape = state["target_shape_"]
    state.require(len(shape) <= 1, "target_shape_", "have at most one axis", shape)
    n_inputs = 1 + int(reservoir.n_features_out_)
    state.sizes["targets"] = math.prod(shape)
    state.sizes["terms"] = n_inputs + state.sizes["targets"]
    factor_rule = Array("terms", "terms", dtypes=FLOAT64, low=-_MAX_TARGET, high=_MAX_TARGET)
    state.check_attributes(
        factors_=ListOf(factor_rule, n_folds),
        penalties_=Array("targets", low=0, high=MAX_FLOAT),
        validation_error_=Nullable(DIAGNOSTIC),
        washout_=Integer(0, 2**62),
        n_steps_=Integer(),
        n_steps_validated_=Integer(),
        position_=Integer(),
        # A DeviceReservoir's state is its last inputs, after NaN for steps before the start.
        state_=Nullable(Array(1, None, allow_nan=hasattr(reservoir, "window_"))),
    )
    state.check_optional(history_=_TRAINING_HISTORY)

    for index, factor in enumerate(state["factors_"]):
        Array(None, None)(state, f"factors_[{index}]", factor[:, :n_inputs])
    # The first column of the design is 1, so its squared norm counts a fold's steps.
    counts = np.array([factor[0, 0] ** 2 for factor in state["factors_"]])
    is_valid = math.isclose(counts.sum(), state["n_steps_"], rel_tol=1e-3)
    is_valid &= all(not f[0, 0] or abs(f[0, 0]) > 0.5 for f in state["factors_"])
    state.require(is_valid, "factors_", f"hold n_steps_={state['n_steps_']} steps")

    if state["state_"] is not None:
        # If set_params on reservoir_ has changed the size, partial_fit alone rejects the state.
        is_valid = reservoir._is_valid_state(state["state_"][0]) is not False
        state.require(is_valid, "state_", "be a normalized state of reservoir_")


def check_classifier(state: Validator, reservoir_rule: Rule) -> None:
    state.check_attributes(
        reservoir_=reservoir_rule,
        classes_=Labels("classes", min_count=2),
        coef_=Array("classes", "terms"),
        intercept_=Array("classes"),
        alpha_=Number(0, MAX_FLOAT),
    )
    state.check_optional(history_=_TRAINING_HISTORY)
    n_features = int(state["reservoir_"].n_features_out_)
    n_summaries, remainder = divmod(state.sizes["terms"], n_features)
    rule = f"have (2 + n_segments) * {n_features} columns"
    state.require(n_summaries > 2 and not remainder, "coef_", rule, state.sizes["terms"])


def check_recurrent_regressor(state: Validator) -> None:
    state.check_input_features("channels")
    weight_rules = {
        "cell.weight_hh_l0": Array("gate rows", "units"),
        "cell.weight_ih_l0": Array("gate rows", "channels"),
        "cell.bias_hh_l0": Array("gate rows"),
        "cell.bias_ih_l0": Array("gate rows"),
        "output.weight": Array("targets", "units"),
        "output.bias": Array("targets"),
    }
    state.check_attributes(
        weights_=Record(weight_rules),
        loss_curve_=ListOf(DIAGNOSTIC, allow_empty=True),
        validation_curve_=ListOf(DIAGNOSTIC, allow_empty=True),
    )
    n_gates = state.sizes["gate rows"] / state.sizes["units"]
    state.require(n_gates in (1, 3, 4), "weights_", "have 1, 3 or 4 gates per unit", n_gates)

    is_flat = state.sizes["targets"] == 1 and getattr(state["target_scaling_"], "ndim", 0) == 1
    for name, shape in {
        "input_scaling_": ("channels",),
        "target_scaling_": () if is_flat else ("targets",),
    }.items():
        rule = Array(2, *shape, low=-MAX_DATA_MAGNITUDE, high=MAX_DATA_MAGNITUDE)
        state.check_attributes(**{name: rule})
        deviation_rule = Array(1, *shape, low=1 / _MAX_DEVIATION, high=_MAX_DEVIATION)
        deviation_rule(state, f"{name}[1]", state[name][1:])
