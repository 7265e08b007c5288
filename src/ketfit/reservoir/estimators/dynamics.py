"""Each copy's Hamiltonian, from a named family or the user's operator, and what it supports."""

from ketfit._core.errors import ParameterConflictError
from ketfit._core.rng import create_rng
from ketfit.reservoir.core.feature_map import SETTINGS_STREAM
from ketfit.reservoir.core.hamiltonians import Hamiltonian, HamiltonianFamily, check_terms

type HamiltonianSource = HamiltonianFamily | Hamiltonian


def sample_hamiltonians(source: HamiltonianSource, seed: int, copies: int) -> list[Hamiltonian]:
    if not isinstance(source, HamiltonianFamily):
        return [source] * copies
    return [source.sample_terms(create_rng(seed, SETTINGS_STREAM, copy)) for copy in range(copies)]


def check_trotterizable(hamiltonian: Hamiltonian, trotter_steps: int | None) -> None:
    if trotter_steps is not None:
        check_terms("trotter_steps", "hamiltonian", hamiltonian, "trotter_steps")


def check_trainable(source: HamiltonianSource | None) -> None:
    """Require Pauli terms, whose coefficients are the weights. None stands for a circuit."""
    if source is None:
        raise ParameterConflictError(
            "circuit is a fixed unitary, which has no weights to train. Use a Hamiltonian, or "
            "pass a parameterized circuit to CircuitReservoir.",
            "circuit",
        )
    if not isinstance(source, HamiltonianFamily):
        check_terms("Training", "hamiltonian", source)
