"""The invariants of fitted reservoirs.

``set_params`` may change any size after a fit, so sizes are read from the fitted attributes.
"""

from typing import Any

import numpy as np

from ketfit._core.arrays import ComplexArray
from ketfit._core.schema import (
    COMPLEX128,
    FLOAT64,
    INT64,
    MAX_FLOAT,
    SEED,
    STRING,
    TOLERANCE,
    Array,
    Instance,
    Integer,
    ListOf,
    Nullable,
    Number,
    Record,
    Size,
    Validator,
)
from ketfit.reservoir.core.gates.circuit import MAX_INPUT_DEGREE, MAX_QUBITS, NO_WEIGHT, Gate
from ketfit.reservoir.core.gates.instrument import list_z_strings

_STEP = Record(
    {
        "n_qubits": Size("qubits", low=2, high=MAX_QUBITS),
        "n_weights": Size("weights", low=0, high=10**7),
        "gates": Array("gates", 3, dtypes=INT64, low=0, allow_empty=True),
        "terms": Array("terms", 3, dtypes=INT64, low=NO_WEIGHT, allow_empty=True),
        "factors": Array("terms", dtypes=FLOAT64, allow_empty=True),
        "input_powers": Array("monomials", "channels", dtypes=INT64, low=0, high=MAX_INPUT_DEGREE),
    }
)


def check_echo_state_network(state: Validator) -> None:
    _check_reservoir(state)
    state.check_attributes(
        weights_=Array("features", "features", dtypes=FLOAT64),
        input_weights_=Array("features", "channels", dtypes=FLOAT64),
        bias_=Array("features", dtypes=FLOAT64),
    )


def check_quantum_reservoir(state: Validator) -> None:
    _check_reservoir(state)
    state.check_attributes(
        observables_=ListOf(_check_pauli_label, "observables"),
        hamiltonians_=ListOf(_check_hamiltonian, allow_empty=True),
    )
    n_qubits = state.sizes["qubits"]
    rule = f"be at most qubits={n_qubits}"
    state.require(state.sizes["channels"] <= n_qubits, "n_features_in_", rule)
    if state["hamiltonians_"]:
        state.sizes["copies"] = len(state["hamiltonians_"])
        state.require(state["unitary_"] is None, "unitary_", "be None beside hamiltonians_")
    else:
        state.require(state["unitary_"] is not None, "hamiltonians_", "not be empty")
    state.check_attributes(
        unitary_=Nullable(_check_unitary),
        feedback_=Nullable(Array("copies", "channels", None)),
        input_weights_=Nullable(Array("copies", 2, "channels")),
    )
    n_copies = state.sizes.get("copies", 1)
    n_features = state.sizes["features"]
    divisor = n_copies * state.sizes["observables"]
    rule = f"be a multiple of copies * observables = {divisor}"
    state.require(n_features % divisor == 0, "n_features_out_", rule, n_features)
    if state["feedback_"] is not None:
        shape = ("copies", "channels", n_features // n_copies)
        state.check_shape("feedback_", state["feedback_"].shape, shape)


def check_quantum_feature_map(state: Validator) -> None:
    state.check_input_features("columns")
    state.check_attributes(
        seed_=SEED,
        n_features_out_=Size("features"),
        n_components_=Size("channels"),
        image_shape_=ListOf(Integer(1), allow_empty=True),
        mean_=Array("columns", dtypes=FLOAT64, low=-MAX_FLOAT, high=MAX_FLOAT),
        scale_=Array("columns", dtypes=FLOAT64, low=0, high=np.inf),
        components_=Nullable(Array("channels", "columns", dtypes=FLOAT64, low=-2, high=2)),
        observables_=ListOf(_check_pauli_label, "observables"),
        hamiltonians_=ListOf(_check_hamiltonian, "copies"),
    )
    sizes = state.sizes
    state.require(state["scale_"].all(), "scale_", "be positive")
    is_valid = state["components_"] is not None or sizes["channels"] == sizes["columns"]
    state.require(is_valid, "n_components_", "equal n_features_in_ without components_")
    divisor = sizes["copies"] * sizes["observables"]
    rule = f"be a multiple of copies * observables = {divisor}"
    state.require(sizes["features"] % divisor == 0, "n_features_out_", rule, sizes["features"])


def check_circuit_reservoir(state: Validator) -> None:
    _check_reservoir(state)
    state.check_attributes(
        step_=check_step,
        weights_=Array("copies", "weights", dtypes=FLOAT64, allow_empty=True),
        observables_=ListOf(STRING, "observables"),
    )
    n_qubits = state.sizes["qubits"]
    n_readout = min(state.sizes["observables"].bit_length(), n_qubits - 1)
    labels = [label.rjust(n_qubits, "I") for label in list_z_strings(n_readout)]
    rule = "be the Z strings of the readout qubits"
    state.require(list(state["observables_"]) == labels, "observables_", rule)
    n_features = state.sizes["copies"] * len(labels)
    rule = f"equal copies * observables = {n_features}"
    state.require(state.sizes["features"] == n_features, "n_features_out_", rule)


def check_step(state: Validator, path: str, step: Any) -> None:
    """The rule for a ``StepCircuit``, whose indices the kernels do not check."""
    _STEP(state, path, step)
    sizes = state.sizes
    kinds, first, second = step["gates"].T
    is_valid = (kinds <= Gate.CZ) & (np.maximum(first, second) < sizes["qubits"])
    is_valid &= (first != second) == (kinds == Gate.CZ)
    rule = f"hold rotations of one qubit and CZs on two, all below qubits={sizes['qubits']}"
    state.require(is_valid.all(), f"{path}['gates']", rule)

    terms = step["terms"]
    stops = [sizes["gates"], sizes["weights"], sizes["monomials"]]
    is_valid = np.all((terms >= [0, NO_WEIGHT, 0]) & (terms < stops))
    is_valid = is_valid and np.all(kinds[terms[:, 0]] != Gate.CZ)
    rule = f"index a rotation, a weight and a monomial, below {stops}"
    state.require(is_valid, f"{path}['terms']", rule)

    degrees = step["input_powers"].sum(axis=1)
    rule = f"start with the constant, and have degrees of at most {MAX_INPUT_DEGREE}"
    is_valid = degrees[0] == 0 and degrees.max() <= MAX_INPUT_DEGREE
    state.require(is_valid, f"{path}['input_powers']", rule)


def _check_reservoir(state: Validator) -> None:
    state.check_input_features("channels")
    state.check_attributes(
        n_features_out_=Size("features"),
        input_range_=Array(2, "channels", low=-MAX_FLOAT, high=MAX_FLOAT),
        seed_=SEED,
    )
    low, high = state["input_range_"] / 2  # as InputScaling halves them
    state.require(np.all(low < high), "input_range_", "have low < high for each channel")


def _check_pauli_label(state: Validator, path: str, label: Any) -> None:
    STRING(state, path, label)
    n_qubits = state.sizes.setdefault("qubits", len(label))
    is_valid = len(label) == n_qubits and not label.strip("IXYZ")
    state.require(is_valid, path, f"have {n_qubits} letters from IXYZ", label)


def _check_pauli_term(state: Validator, path: str, term: Any) -> None:
    Instance(tuple, list)(state, path, term)
    state.check_shape(path, (len(term),), (2,))
    _check_pauli_label(state, path, term[0])
    Number()(state, path, term[1])


def _check_hamiltonian(state: Validator, path: str, hamiltonian: Any) -> None:
    if not isinstance(hamiltonian, np.ndarray):
        Instance(list)(state, path, hamiltonian)
        ListOf(_check_pauli_term)(state, path, hamiltonian)
        return
    dimension = 2 ** state.sizes["qubits"]
    Array(dimension, dimension, dtypes=FLOAT64 + COMPLEX128)(state, path, hamiltonian)
    error = np.abs(hamiltonian - hamiltonian.conj().T).max()
    state.require(error <= TOLERANCE * np.abs(hamiltonian).max(), path, "be Hermitian")


def _check_unitary(state: Validator, path: str, unitary: ComplexArray) -> None:
    dimension = 2 ** state.sizes["qubits"]
    Array(dimension, dimension, dtypes=COMPLEX128)(state, path, unitary)
    # One generic vector tests U†U = I in quadratic time.
    vector = np.exp(1j * np.arange(dimension) ** 2)
    error = np.abs(((unitary @ vector).conj() @ unitary).conj() - vector).max()
    state.require(error <= TOLERANCE, path, "be unitary")
