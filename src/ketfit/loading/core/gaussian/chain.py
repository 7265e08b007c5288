"""A multivariate normal as a chain of conditional normals on the indices of registers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray

# Limits of an exact sum: the distinct states before a register, and the transitions from them.
_MAX_STATES = 2**12
_MAX_TRANSITIONS = 2**18
# In grid steps.
_STATE_RESOLUTION = 1e-9


@dataclass(frozen=True)
class Transition:
    """For each state before a register: its conditional mean, and each index's next state."""

    means: FloatArray
    successors: IntArray


@dataclass(frozen=True)
class GaussianChain:
    """Given the earlier registers, u[k] is normal with mean ``coupling[k] @ u``.

    u is an index minus the center of its register. Component c of the mixture has probability
    ``weights[c]``, and the conditional standard deviations ``deviations[c]``.
    """

    qubits: tuple[int, ...]
    coupling: FloatArray
    deviations: FloatArray
    weights: FloatArray

    def center_indices(self, indices: IntArray) -> FloatArray:
        return np.asarray(indices - (2.0 ** np.array(self.qubits) - 1) / 2)

    def compute_points(self, variable: int) -> FloatArray:
        return compute_centered_indices(2 ** self.qubits[variable])

    def compute_all_means(self, variable: int) -> FloatArray:
        """Return the conditional mean for each basis state of the earlier registers."""
        means = np.zeros(1)
        for j in range(variable):
            means = np.add.outer(self.coupling[variable, j] * self.compute_points(j), means).ravel()
        return means

    @cached_property
    def transitions(self) -> Sequence[Transition] | None:
        """The automaton whose state is all that later means depend on, or None if it is too large.

        It is small for Markov chains, equal correlations, independent groups and few variables.
        """
        n_variables = len(self.qubits)
        # Two random projections tell states apart, and sort faster than rows.
        projection = np.random.default_rng(0).normal(size=(n_variables, 2)) @ [1, 1j]
        states = np.zeros((1, n_variables))
        transitions = []
        for k in range(n_variables):
            points = self.compute_points(k)
            if len(states) > _MAX_STATES or len(states) * len(points) > _MAX_TRANSITIONS:
                return None
            increment = self.coupling[k + 1 :, k]
            keys = np.add.outer(
                states[:, 1:] @ projection[k + 1 :], points * (increment @ projection[k + 1 :])
            )
            _, first, successors = np.unique(
                np.round(keys.ravel() / _STATE_RESOLUTION), return_index=True, return_inverse=True
            )
            if len(first) > _MAX_STATES:
                return None
            transitions.append(Transition(states[:, 0], successors.reshape(keys.shape)))
            rows, indices = np.divmod(first, len(points))
            states = states[rows, 1:] + np.outer(points[indices], increment)
        return transitions


def compute_centered_indices(size: int) -> FloatArray:
    return np.arange(size) - (size - 1) / 2
