"""Exact or sampled expectation values of pure states."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import Array, Backend, FloatArray
from ketfit.reservoir.core.noise import apply_confusion
from ketfit.reservoir.core.observables import Observables
from ketfit.reservoir.core.paulis import compute_outcome_values
from ketfit.reservoir.core.trajectories.trotter import Evolution

# Each trajectory's number of shots and its generator. It is empty for exact expectation values.
type ShotAllocation = Sequence[tuple[int, np.random.Generator]]


class _FactoredValues(NamedTuple):
    """A string's value is its value on the low qubits, which many share, times that on the high."""

    low: Array  # (distinct low halves, 2 * low outcomes), repeated for real and imaginary parts
    low_indices: Array  # each string's row of ``low``
    high: Array  # (strings, high outcomes)


class StateMeasurement:
    """Maps pure states (batch, 2^n) at one node to expectation values (batch, observables)."""

    def __init__(self, observables: Observables, has_shots: bool, backend: Backend) -> None:
        self._observables = observables
        self._backend = backend
        self._rotations = [
            Evolution.from_basis(basis, backend) if set(basis) & set("XY") else None
            for basis, _ in observables.settings
        ]
        # With shots the confusion applies to the distribution, and without them to the values.
        n_settings = len(observables.settings)
        confusion_matrices = observables.confusion_matrices
        if has_shots or not observables.is_noisy:
            confusion_matrices = [[np.eye(2)] * observables.n_qubits] * n_settings
        self._values = [
            self._factor_values(index % n_settings, matrices)
            for index, matrices in enumerate(confusion_matrices)
        ]

    def _factor_values(
        self, setting_index: int, confusion_matrices: list[FloatArray]
    ) -> _FactoredValues:
        backend = self._backend
        labels = self._observables.get_setting_labels(setting_index)
        means = [matrix[0] - matrix[1] for matrix in confusion_matrices]
        split = len(means) // 2
        low_labels, low_indices = np.unique(
            [label[split:] for label in labels], return_inverse=True
        )
        low = np.repeat(compute_outcome_values(list(low_labels), means[split:]), 2, axis=1)
        high = compute_outcome_values([label[:split] for label in labels], means[:split])
        return _FactoredValues(
            backend.to_device(low),
            backend.xp.asarray(low_indices, device=backend.device),
            backend.to_device(high),
        )

    def __call__(
        self, states: Array, scratch: Array, node: int, shots: ShotAllocation
    ) -> FloatArray:
        """Measure at ``node``, which counts from 0. ``scratch`` is overwritten."""
        backend = self._backend
        xp = backend.xp
        observables = self._observables
        (multiply,) = backend.get_inplace_functions("multiply")
        features = np.empty((states.shape[0], len(observables.labels)))
        for setting_index, rotation in enumerate(self._rotations):
            index = node * len(self._rotations) + setting_index
            rotated = states
            buffer = scratch
            if rotation is not None:
                rotated, buffer = rotation(xp.asarray(states, copy=True), scratch)
            squares = backend.view_as_real(buffer)
            multiply(backend.view_as_real(rotated), backend.view_as_real(rotated), squares)
            if shots:
                frequencies = self._sample_frequencies(backend.to_host(squares), index, shots)
                squares = backend.to_device(frequencies)
            low, low_indices, high = self._values[index % len(self._values)]
            by_high_outcome = low @ xp.reshape(squares, (len(features), -1, low.shape[1])).mT
            values = xp.vecdot(xp.take(by_high_outcome, low_indices, axis=1), high)
            features[:, observables.settings[setting_index].observables] = backend.to_host(values)
        for row, (n_shots, rng) in zip(features, shots, strict=False):
            row += rng.normal(0, np.sqrt(observables.added_variance / n_shots))
        return features

    def _sample_frequencies(
        self, squares: FloatArray, index: int, shots: ShotAllocation
    ) -> FloatArray:
        """Return outcome frequencies in the layout of ``squares``, in its real positions."""
        distributions = np.add(squares[:, ::2], squares[:, 1::2], dtype=np.float64)
        if self._observables.is_noisy:
            matrices = self._observables.confusion_matrices[index]
            distributions = apply_confusion(distributions, matrices)
        frequencies = np.zeros_like(squares)
        for row, probabilities, (n_shots, rng) in zip(
            frequencies[:, ::2], distributions, shots, strict=True
        ):
            if n_shots < len(probabilities):
                cumulative = np.cumsum(probabilities)
                quantiles = rng.random(n_shots) * cumulative[-1]
                np.add.at(row, cumulative.searchsorted(quantiles, side="right"), 1 / n_shots)
            else:
                row[:] = rng.multinomial(n_shots, probabilities / probabilities.sum()) / n_shots
        return frequencies
