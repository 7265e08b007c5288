"""The invariants of the fitted linear models, which a model file is checked against."""

import numpy as np

from ketfit._core.schema import (
    BOOLEAN,
    DIAGNOSTIC,
    MAX_DATA_MAGNITUDE,
    SEED,
    Array,
    Choice,
    Dimension,
    Integer,
    Labels,
    Nullable,
    Number,
    Validator,
)


def check_regressor(state: Validator) -> None:
    _check_solution(state)
    if isinstance(state["coef_"], np.ndarray) and state["coef_"].ndim == 1:
        state.check_attributes(
            coef_=_build_data_rule("features"),
            intercept_=Number(-MAX_DATA_MAGNITUDE, MAX_DATA_MAGNITUDE),
        )
    else:
        _check_coefficients(state, "targets")


def check_classifier(state: Validator) -> None:
    _check_solution(state)
    state.check_attributes(classes_=Labels("classes", min_count=2))
    _check_coefficients(state, 1 if state.sizes["classes"] == 2 else "classes")


def _check_solution(state: Validator) -> None:
    state.check_input_features("features")
    state.check_attributes(
        solver_=Choice("refit", "glt", "exact"),
        n_rows_sampled_=Integer(),
        excess_error_=Nullable(DIAGNOSTIC),
        converged_=BOOLEAN,
        center_=_build_data_rule("features"),
        scale_=Array("features", low=1 / MAX_DATA_MAGNITUDE, high=MAX_DATA_MAGNITUDE),
        seed_=SEED,
    )


def _check_coefficients(state: Validator, n_rows: Dimension) -> None:
    state.check_attributes(
        coef_=_build_data_rule(n_rows, "features"), intercept_=_build_data_rule(n_rows)
    )


def _build_data_rule(*shape: Dimension) -> Array:
    return Array(*shape, low=-MAX_DATA_MAGNITUDE, high=MAX_DATA_MAGNITUDE)
