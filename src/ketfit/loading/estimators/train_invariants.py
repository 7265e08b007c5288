"""The invariants of a loader that stores tensor trains, which a model file is checked against."""

import numpy as np

from ketfit._core.schema import FLOAT64, INT64, TOLERANCE, Array, ListOf, Record, Validator
from ketfit.loading.core.discretization.grid_parameters import MAX_IMPLICIT_QUBITS
from ketfit.loading.estimators.invariants import check_bounds, check_loader

# The rank of a state of 16 qubits, which is the most that any fit stores.
_MAX_RANK = 256


def check_implicit_loader(state: Validator) -> None:
    check_loader(state)
    check_bounds(state)
    n_qubits = sum(map(int, state["qubits_"]))
    rule = f"sum to at most {MAX_IMPLICIT_QUBITS}"
    state.require(n_qubits <= MAX_IMPLICIT_QUBITS, "qubits_", rule, n_qubits)
    for name in ("target_train_", "model_train_"):
        _check_train(state, name, n_qubits)


def _check_train(state: Validator, name: str, n_qubits: int) -> None:
    core_rule = Array(None, 2, None, dtypes=FLOAT64, low=-1 - TOLERANCE, high=1 + TOLERANCE)
    record = Record(
        {
            "sites": Array(f"cores of {name}", dtypes=INT64, low=0, high=n_qubits - 1),
            "cores": ListOf(core_rule, f"cores of {name}"),
        }
    )
    state.check_attributes(**{name: record})
    is_decreasing = (np.diff(state[name]["sites"]) < 0).all()
    state.require(is_decreasing, f"{name}['sites']", "be strictly decreasing")
    cores = state[name]["cores"]
    path = f"{name}['cores']"
    ranks = [1, *(core.shape[2] for core in cores)]
    is_chain = [*map(len, cores), 1] == ranks and max(ranks) <= _MAX_RANK
    state.require(is_chain, path, f"have matching ranks of at most {_MAX_RANK}", ranks)
    for core in cores:
        rows = core.reshape(len(core), -1)
        error = np.abs(rows @ rows.T - np.eye(len(rows))).max()
        state.require(error <= TOLERANCE, path, "have orthonormal rows")
