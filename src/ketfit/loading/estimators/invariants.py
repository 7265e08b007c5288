"""The invariants of the fitted loaders, which a model file is checked against."""

import math
from itertools import pairwise

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit._core.schema import (
    BOOLEAN,
    COMPLEX128,
    FLOAT64,
    INT64,
    MAX_FLOAT,
    SEED,
    TOLERANCE,
    Array,
    Choice,
    Diagnostics,
    Integer,
    ListOf,
    Nullable,
    Number,
    Probabilities,
    Record,
    Size,
    Validator,
)
from ketfit.loading.core.ansatz import ENTANGLEMENTS
from ketfit.loading.core.circuit import RZ
from ketfit.loading.core.discretization.grid_parameters import MAX_QUBITS, is_representable
from ketfit.loading.core.gan.discriminators import DISCRIMINATORS
from ketfit.loading.core.gan.initial_state import INITIAL_STATES
from ketfit.loading.core.gan.training import HISTORY_KEYS

_MAX_REGISTER_QUBITS = 52
_SEARCH_PATH = Record(
    {
        "two_qubit_gates": Array("circuits", dtypes=INT64, low=0),
        "relative_entropy": Diagnostics("circuits"),
        "total_variation": Diagnostics("circuits"),
        "held_out_log_loss": Diagnostics("circuits"),
        "fidelity": Diagnostics("circuits"),
    },
    optional=["held_out_log_loss", "fidelity"],
)
_STRUCTURE = Record(
    {
        "depth": Integer(),
        "entanglement": Choice(*ENTANGLEMENTS),
        "first_state": Choice(*INITIAL_STATES),
        "discriminator": Choice(*DISCRIMINATORS),
        "hidden_layer_sizes": ListOf(Integer(1), allow_empty=True),
    }
)
_BIT_GENERATOR = Record(
    {
        "bit_generator": Choice("PCG64"),
        "state": Record(dict.fromkeys(["state", "inc"], Integer(0, 2**128 - 1))),
        "has_uint32": Integer(0, 1),
        "uinteger": Integer(0, 2**32 - 1),
    }
)
_TRAINING_STATE = Record(
    {
        "structure": _STRUCTURE,
        "generator": Array(4, "trained angles", dtypes=FLOAT64),
        "discriminator": Array(None, None, dtypes=FLOAT64),
        "random": _BIT_GENERATOR,
    }
)


def check_loader(state: Validator, n_ancillas: int = 0) -> None:
    """Check the attributes that every loader has. ``n_ancillas`` qubits follow the registers."""
    state.check_input_features("variables")
    state.check_attributes(
        qubits_=ListOf(Integer(1, _MAX_REGISTER_QUBITS), "variables"),
        bounds_=Array("variables", 2, dtypes=FLOAT64, low=-MAX_FLOAT, high=MAX_FLOAT),
        mass_outside_=Number(-TOLERANCE, 1 + TOLERANCE),
        n_samples_=Nullable(Number(0, MAX_FLOAT)),
        relative_entropy_=Number(-TOLERANCE, math.inf),
        seed_=SEED,
    )
    _check_circuit(state, sum(map(int, state["qubits_"])) + n_ancillas)


def check_bounds(state: Validator) -> None:
    for (low, high), n_qubits in zip(state["bounds_"].tolist(), state["qubits_"], strict=True):
        is_valid = is_representable(low, high, 2 ** int(n_qubits))
        state.require(is_valid, "bounds_", "increase by steps that float64 resolves", (low, high))


def check_dense_loader(state: Validator) -> None:
    """Check a loader that stores a value and two probabilities for each basis state."""
    check_loader(state)
    check_bounds(state)
    n_qubits = sum(map(int, state["qubits_"]))
    state.require(n_qubits <= MAX_QUBITS, "qubits_", f"sum to at most {MAX_QUBITS}", n_qubits)
    state.sizes["states"] = 2**n_qubits
    state.check_attributes(target_=Probabilities("states"), probabilities_=Probabilities("states"))
    _check_grid(state)


def check_amplitudes(state: Validator) -> None:
    """Check the attributes of a loader that prepares a state, after ``check_dense_loader``."""
    amplitudes = Array("states", dtypes=FLOAT64 + COMPLEX128, low=-2, high=2)
    state.check_attributes(
        fidelity_=Nullable(Number(0, 1)), target_amplitudes_=Nullable(amplitudes)
    )
    if state["target_amplitudes_"] is not None:
        is_valid = "target_" in state and (
            np.abs(np.abs(state["target_amplitudes_"]) ** 2 - state["target_"]).sum() <= TOLERANCE
        )
        state.require(is_valid, "target_amplitudes_", "have target_ as its squared moduli")


def check_search(state: Validator) -> None:
    state.check_attributes(path_=_SEARCH_PATH, converged_=BOOLEAN)


def check_training(state: Validator) -> None:
    """Check the attributes that a GAN adds, after ``check_dense_loader``."""
    state.check_attributes(
        n_steps_=Size("steps", low=0),
        history_=Record(dict.fromkeys(HISTORY_KEYS, Diagnostics("steps"))),
        training_state_=_TRAINING_STATE,
    )
    training_state = state["training_state_"]
    path = "training_state_['generator']"
    is_suffix = state.sizes["trained angles"] <= state.sizes["angles"]
    state.require(RZ not in state["gates_"][:, 1], "gates_", "have no RZ gate")
    state.require(is_suffix, path, "have at most one column for each of angles_")
    _check_amsgrad_state(state, path, training_state["generator"])

    path = "training_state_['discriminator']"
    values = training_state["discriminator"]
    structure = training_state["structure"]
    if structure["discriminator"] == "table":
        state.check_shape(path, values.shape, (2, "states"))
        state.require(values[1].min() >= 0, path, "have non-negative mean frequencies")
    else:
        widths = [state.sizes["variables"], *map(int, structure["hidden_layer_sizes"]), 1]
        n_weights = sum((n_in + 1) * n_out for n_in, n_out in pairwise(widths))
        state.check_shape(path, values.shape, (4, n_weights))
        _check_amsgrad_state(state, path, values)


def _check_amsgrad_state(state: Validator, path: str, values: FloatArray) -> None:
    state.require(values[2:].min() >= 0, path, "have non-negative second moments")


def _check_grid(state: Validator) -> None:
    shape = ("states", "variables") if state.sizes["variables"] > 1 else ("states",)
    state.check_attributes(grid_=Array(*shape, dtypes=FLOAT64, low=-MAX_FLOAT, high=MAX_FLOAT))
    columns = state["grid_"].reshape(state.sizes["states"], -1).T
    for (low, high), column in zip(state["bounds_"].tolist(), columns, strict=True):
        extremes = (float(column.min()), float(column.max()))
        state.require(extremes == (low, high), "grid_", "span bounds_", extremes)


def _check_circuit(state: Validator, n_qubits: int) -> None:
    state.check_attributes(
        gates_=Array(None, 2, dtypes=INT64, low=RZ, high=n_qubits - 1, allow_empty=True)
    )
    first, second = state["gates_"].T
    is_valid = np.all((first >= 0) & (first != second))
    state.require(is_valid, "gates_", "have rows of two distinct qubits, or a qubit and an axis")
    state.sizes["angles"] = int(np.count_nonzero(second < 0))
    state.sizes["CZ gates"] = len(second) - state.sizes["angles"]
    state.check_attributes(
        angles_=Array("angles", dtypes=FLOAT64, allow_empty=True),
        n_two_qubit_gates_=Size("CZ gates", low=0),
    )
