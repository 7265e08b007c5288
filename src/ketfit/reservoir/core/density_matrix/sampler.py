"""Features from exact outcome probabilities, through the measurement noise and the shots."""

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit.reservoir.core.noise import apply_confusion
from ketfit.reservoir.core.observables import Observables
from ketfit.reservoir.core.paulis import compute_outcome_values


class OutcomeSampler:
    """Averages each observable over sampled outcomes, or over all without shots or a generator."""

    def __init__(self, observables: Observables, shots: int | None) -> None:
        self._observables = observables
        self._shots = shots
        self._n_outcomes = 2**observables.n_qubits
        self._added_deviation = np.sqrt(observables.added_variance / (shots or 1))
        self.eigenvalues = [
            self.compute_mean_values(index, [np.eye(2)] * observables.n_qubits)
            for index in range(len(observables.settings))
        ]

    def __call__(self, values: FloatArray, rng: np.random.Generator | None) -> FloatArray:
        """``values`` has a row for each step, over nodes, then settings, then outcomes."""
        observables = self._observables
        probabilities = np.maximum(values, 0, dtype=np.float64)
        probabilities = probabilities.reshape(len(values), -1, self._n_outcomes)
        if observables.is_noisy:
            for index, matrices in enumerate(observables.confusion_matrices):
                probabilities[:, index] = apply_confusion(probabilities[:, index], matrices)
        probabilities = probabilities.reshape(-1, len(observables.settings), self._n_outcomes)
        probabilities /= probabilities.sum(axis=-1, keepdims=True)
        features = np.zeros((len(probabilities), len(observables.labels)))
        if rng is not None and self._shots is not None:
            probabilities = rng.multinomial(self._shots, probabilities) / self._shots
            if self._added_deviation.any():
                features = rng.normal(0, self._added_deviation, features.shape)
        for index, setting in enumerate(observables.settings):
            features[:, setting.observables] += probabilities[:, index] @ self.eigenvalues[index].T
        return features.reshape(len(values), -1)

    def compute_expectations(self, values: FloatArray) -> FloatArray:
        """Return the exact features as a linear function of ``values``, which may be negative."""
        observables = self._observables
        distributions = values.reshape(len(values), -1, self._n_outcomes)
        features = np.empty((len(values), observables.n_nodes, len(observables.labels)))
        for index in range(distributions.shape[1]):
            node, setting_index = divmod(index, len(observables.settings))
            members = observables.settings[setting_index].observables
            features[:, node, members] = (
                distributions[:, index] @ self.compute_noisy_values(index).T
            )
        return features.reshape(len(values), -1)

    def compute_outcome_coefficients(self, coef: FloatArray) -> FloatArray:
        """Return c such that ``values @ c`` equals the exact features ``@ coef``, at unit trace."""
        observables = self._observables
        by_node = coef.reshape(observables.n_nodes, -1)
        rows = []
        for index in range(len(observables.confusion_matrices)):
            node, setting_index = divmod(index, len(observables.settings))
            members = observables.settings[setting_index].observables
            rows.append(by_node[node, members] @ self.compute_noisy_values(index))
        return np.concatenate(rows)

    def compute_noisy_values(self, index: int) -> FloatArray:
        """Return ``compute_mean_values`` under the noise at ``index``, over nodes then settings."""
        observables = self._observables
        setting_index = index % len(observables.settings)
        if not observables.is_noisy:
            return self.eigenvalues[setting_index]
        return self.compute_mean_values(setting_index, observables.confusion_matrices[index])

    def compute_mean_values(
        self, setting_index: int, confusion_matrices: list[FloatArray]
    ) -> FloatArray:
        """Return the mean value of each observable of a setting, for each noiseless outcome."""
        labels = self._observables.get_setting_labels(setting_index)
        return compute_outcome_values(
            labels, [matrix[0] - matrix[1] for matrix in confusion_matrices]
        )
