"""The invariants of a fitted ``GaussianLoader``, which a model file is checked against."""

import numpy as np

from ketfit._core.schema import (
    FLOAT64,
    MAX_FLOAT,
    TOLERANCE,
    Array,
    Choice,
    Integer,
    ListOf,
    Nullable,
    Probabilities,
    Record,
    Size,
    Validator,
)
from ketfit.loading.core.gaussian.copula import SCORES
from ketfit.loading.core.gaussian.fitting import MARGINALS
from ketfit.loading.core.gaussian.layout import MAX_MODE_QUBITS, MAX_REGISTER_QUBITS, MAX_VARIABLES
from ketfit.loading.estimators.invariants import check_bounds, check_loader

_VECTOR = Array(None, dtypes=FLOAT64, low=-MAX_FLOAT, high=MAX_FLOAT)
_CORRELATION = Array(
    "variables", "variables", dtypes=FLOAT64, low=-1 - TOLERANCE, high=1 + TOLERANCE
)
_MODEL = Record(
    {
        "marginals": Choice(*MARGINALS),
        "means": Array("variables", dtypes=FLOAT64, low=-MAX_FLOAT, high=MAX_FLOAT),
        "scales": Array("variables", dtypes=FLOAT64, low=0, high=MAX_FLOAT),
        "correlation": _CORRELATION,
        "mixture": Record(
            {
                "scales": Array("components", dtypes=FLOAT64, low=0.1, high=1),
                "weights": Probabilities("components"),
            }
        ),
        "quantiles": Nullable(
            Array("variables", len(SCORES), dtypes=FLOAT64, low=-MAX_FLOAT, high=MAX_FLOAT)
        ),
        "edges": ListOf(_VECTOR, allow_empty=True),
        "coupling": Array("variables", "variables", dtypes=FLOAT64, low=-1e9, high=1e9),
        "deviations": Array("components", "variables", dtypes=FLOAT64, low=1e-3, high=1e4),
        "mode_qubits": ListOf(Integer(1, MAX_MODE_QUBITS), "variables"),
    }
)


def check_gaussian_loader(state: Validator) -> None:
    state.check_attributes(n_components_=Size("components", high=2))
    check_loader(state, n_ancillas=int(state["n_components_"]) - 1)
    qubits = [int(count) for count in state["qubits_"]]
    is_valid = len(qubits) <= MAX_VARIABLES and max(qubits) <= MAX_REGISTER_QUBITS
    state.require(
        is_valid, "qubits_", f"be up to {MAX_VARIABLES} counts of at most {MAX_REGISTER_QUBITS}"
    )
    state.check_attributes(
        values_=ListOf(_VECTOR, "variables"),
        mixing_=Array("variables", "variables", dtypes=FLOAT64, low=-MAX_FLOAT, high=MAX_FLOAT),
        correlation_=_CORRELATION,
        model_=_MODEL,
    )
    model = state["model_"]
    sizes = [2**count for count in qubits]
    state.require(list(map(len, state["values_"])) == sizes, "values_", "have one entry per index")
    ends = [[values[0], values[-1]] for values in state["values_"]]
    state.require(ends == state["bounds_"].tolist(), "values_", "span bounds_")
    is_valid = np.array_equal(np.triu(state["mixing_"]), np.eye(len(qubits)))
    state.require(is_valid, "mixing_", "be lower triangular, with 1 on its diagonal")
    state.require(
        not np.triu(model["coupling"]).any(), "model_['coupling']", "be strictly lower triangular"
    )
    state.require(model["mixture"]["weights"].all(), "model_['mixture']", "have positive weights")
    is_valid = all(a <= b for a, b in zip(model["mode_qubits"], qubits, strict=True))
    state.require(is_valid, "model_['mode_qubits']", "be at most qubits_")
    if model["marginals"] == "normal":
        state.require(not model["edges"], "model_['edges']", "be empty")
        check_bounds(state)
        return
    is_valid = [len(edges) - 1 for edges in model["edges"]] == sizes
    state.require(is_valid, "model_['edges']", "have one more entry than values_")
    is_sorted = all((row[1:] >= row[:-1]).all() for row in [*state["values_"], *model["edges"]])
    state.require(
        is_sorted and all(a < b for a, b in ends), "values_", "increase, as their edges do"
    )
