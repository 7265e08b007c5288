"""The state of a fitted quantum reservoir or feature map at each virtual node, without shot noise.

Each result has the leading axes of ``transform``'s, and then copy and node.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ketfit._core.arrays import HOST, ComplexArray, FloatArray, GenericArray
from ketfit._core.errors import ParameterError
from ketfit.reservoir.core.config import resolve_qubits
from ketfit.reservoir.core.diagnostics.entanglement import compute_entropies, compute_negativities
from ketfit.reservoir.core.diagnostics.recording import StateFunction, unpack_states
from ketfit.reservoir.core.full_state import states as packed_states
from ketfit.reservoir.core.noise import Noise, apply_confusion
from ketfit.reservoir.core.sequences import SequencesLike
from ketfit.reservoir.diagnostics.models import QuantumModel, StateSource, bind_input

type StateOutput = GenericArray | list[GenericArray]


def compute_density_matrices(model: QuantumModel, X: SequencesLike) -> StateOutput:
    """Return the density matrix of all qubits, of shape (steps, copies, nodes, 2^n, 2^n)."""
    return _map_states(unpack_states, bind_input(model, X))


def compute_probabilities(model: QuantumModel, X: SequencesLike, basis: str = "Z") -> StateOutput:
    """Return the outcome distribution, readout errors included: (steps, copies, nodes, 2^n).

    ``basis`` is X, Y or Z for all qubits, or one such letter for each, with qubit 0 last. Qubit 0
    is the least significant bit of an outcome.
    """
    source = bind_input(model, X)
    n_qubits = source.config.n_qubits
    if not isinstance(basis, str) or len(basis) not in (1, n_qubits) or basis.strip("XYZ"):
        raise ParameterError(
            f"basis must be 1 or {n_qubits} letters from XYZ, got {basis!r}.", "basis"
        )
    letters = basis * (n_qubits // len(basis))
    return _map_states(lambda states: measure_states(states, letters, model.readout_error), source)


def compute_entanglement_entropy(
    model: QuantumModel, X: SequencesLike, qubits: Iterable[int] | None = None
) -> StateOutput:
    """Return the von Neumann entropy of ``qubits`` in bits, of shape (steps, copies, nodes).

    None is the lower half of the qubits. Resets and noise make the whole state mixed, which adds
    to this entropy too; ``compute_negativity`` counts entanglement alone.
    """
    return _map_bipartition(compute_entropies, bind_input(model, X), qubits)


def compute_negativity(
    model: QuantumModel, X: SequencesLike, qubits: Iterable[int] | None = None
) -> StateOutput:
    """Return the logarithmic negativity between ``qubits`` and the rest: (steps, copies, nodes).

    None is the lower half of the qubits. It is in bits, and 0 for every separable state.
    """
    return _map_bipartition(compute_negativities, bind_input(model, X), qubits)


def measure_states(states: FloatArray, basis: str, readout_error: float) -> FloatArray:
    """Return the distribution of the observed outcomes, for packed states (rows, d, d)."""
    probabilities = np.maximum(packed_states.compute_probabilities(states, basis, HOST), 0)
    confusion_matrices = Noise(readout_error=readout_error).compute_confusion_matrices(basis, 0)
    return apply_confusion(probabilities, confusion_matrices)


def _map_bipartition(
    function: Callable[[ComplexArray, Sequence[int]], FloatArray],
    source: StateSource,
    qubits: Iterable[int] | None,
) -> StateOutput:
    n_qubits = source.config.n_qubits
    subset = resolve_qubits("qubits", range(n_qubits // 2) if qubits is None else qubits, n_qubits)
    return _map_states(lambda states: function(unpack_states(states), subset), source)


def _map_states(function: StateFunction, source: StateSource) -> StateOutput:
    return source.sequences.restore_layout(source.map_states(function))
