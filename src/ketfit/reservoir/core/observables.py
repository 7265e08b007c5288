"""The measured Pauli strings, their measurement settings, and the noise on each setting."""

from collections.abc import Sequence

import numpy as np

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit.reservoir.core.noise import Noise
from ketfit.reservoir.core.paulis import group_measurements


class Observables:
    """What every simulator measures at each of ``n_nodes`` virtual nodes."""

    def __init__(self, labels: Sequence[str], time: float, n_nodes: int, noise: Noise) -> None:
        self.labels = labels
        self.n_nodes = n_nodes
        self.n_qubits = len(labels[0])
        self.n_features = n_nodes * len(labels)
        self.settings = group_measurements(labels)
        self.added_variance = np.array([noise.compute_added_variance(label) for label in labels])
        # For each node and then each setting, one matrix per qubit.
        identities: list[FloatArray] = [np.eye(2)] * self.n_qubits
        self.confusion_matrices = [identities] * (n_nodes * len(self.settings))
        self.is_noisy = False
        if noise.changes_outcomes:
            self.confusion_matrices = [
                noise.compute_confusion_matrices(basis, time * node / n_nodes)
                for node in range(1, n_nodes + 1)
                for basis, _ in self.settings
            ]
            self.is_noisy = bool((np.array(self.confusion_matrices) != np.eye(2)).any())

    def get_setting_labels(self, setting_index: int) -> list[str]:
        return [self.labels[index] for index in self.settings[setting_index].observables]


def list_feature_names(n_copies: int, n_nodes: int, labels: Sequence[str]) -> GenericArray:
    names = [
        f"copy{copy}_node{node}_{label}"
        for copy in range(n_copies)
        for node in range(1, n_nodes + 1)
        for label in labels
    ]
    return np.array(names, dtype=object)
