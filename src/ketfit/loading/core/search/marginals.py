"""A distribution as a search target. Each unentangled qubit is rotated to its own marginal, so

KL(target || model) = KL(marginal of the first m qubits || their model) + residual(m)
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit.loading.core.search.leading import LeadingTarget
from ketfit.loading.core.statevector.losses import PROBABILITY_EPSILON, Loss


class LeadingMarginals(LeadingTarget):
    """The error is the relative entropy, and the loss also penalizes negative amplitudes."""

    loss = Loss.CROSS_ENTROPY

    def __init__(
        self, probabilities: FloatArray, qubits_per_variable: Sequence[int], on_line: bool
    ) -> None:
        super().__init__(qubits_per_variable, on_line)
        n = self.n_qubits
        self._marginals = [self._relabel_vector(probabilities)]
        bit_marginals: list[FloatArray] = []
        for _ in range(n):
            halves = self._marginals[0].reshape(2, -1)
            self._marginals.insert(0, halves.sum(axis=0))
            bit_marginals.insert(0, halves.sum(axis=1))
        self._bit_angles = [
            2 * np.arctan2(np.sqrt(one), np.sqrt(zero)) for zero, one in bit_marginals
        ]
        self._entropies = [float(entr(marginal).sum()) for marginal in self._marginals]
        self.residuals = [
            max(self._entropies[m] + float(entr(bit_marginals[m:]).sum()) - self._entropies[n], 0.0)
            for m in range(n + 1)
        ]

    def get_state(self, m: int) -> GenericArray:
        return np.asarray(np.sqrt(self._marginals[m]))

    def get_weights(self, m: int) -> FloatArray:
        return self._marginals[m]

    def convert_loss(self, value: float, m: int) -> float:
        return max(value - self._entropies[m], 0.0) + self.residuals[m]

    def compute_error(self, state: GenericArray) -> float:
        m = len(state).bit_length() - 1
        cross_entropy = -self._marginals[m] @ np.log(state * state + PROBABILITY_EPSILON)
        return self.convert_loss(float(cross_entropy), m)
