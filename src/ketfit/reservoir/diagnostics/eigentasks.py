"""Eigentasks and the resolvable expressive capacity (Hu et al., arXiv:2307.16083)."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from ketfit._core.arrays import FloatArray
from ketfit._core.svd import compute_svd
from ketfit._core.validation import check_integer, check_number
from ketfit.reservoir.core.paulis import compute_outcome_values, group_measurements
from ketfit.reservoir.core.sequences import SequencesLike
from ketfit.reservoir.diagnostics.models import QuantumModel, bind_input
from ketfit.reservoir.diagnostics.states import measure_states

# A combination of features whose standard deviation is below this is constant within their error.
_MIN_DEVIATION = 1e-9
_MIN_VARIANCE = 1e-12


@dataclass(frozen=True)
class Eigentasks:
    """Combinations of features that are orthonormal over the inputs and have uncorrelated noise.

    Eigentask k is ``(features - means) @ weights[:, k]``, and one shot adds noise of variance
    ``noise_to_signal[k]`` to it. They are sorted by that value, and the constant is left out.
    """

    noise_to_signal: FloatArray
    weights: FloatArray
    means: FloatArray

    def compute_capacity(self, shots: float) -> float:
        """Return the resolvable capacity, sum_k 1 / (1 + noise_to_signal[k] / shots), plus 1.

        The 1 is the constant. It bounds the number of orthogonal functions that a linear readout
        can learn from that many shots.
        """
        check_number("shots", shots, low=1)
        return float(1 + np.sum(1 / (1 + self.noise_to_signal / shots)))

    def project_features(self, features: FloatArray, shots: float | None = None) -> FloatArray:
        """Return the eigentasks of ``features``, or only those above the noise of ``shots``."""
        limit = np.inf if shots is None else check_number("shots", shots, low=1)
        return (np.asarray(features) - self.means) @ self.weights[:, self.noise_to_signal < limit]


def compute_eigentasks(model: QuantumModel, X: SequencesLike, *, washout: int = 0) -> Eigentasks:
    """Return the eigentasks of a fitted model's features, for inputs distributed as ``X``.

    They solve V r = noise_to_signal G r, where G is the covariance of the exact features over the
    steps after each sequence's ``washout``, and V is the mean covariance of one shot.
    """
    check_integer("washout", washout, minimum=0)
    source = bind_input(model, X)
    mask = source.sequences.step_indices >= washout
    if mask.sum() < 2:
        raise ValueError(
            f"Eigentasks need at least 2 steps after washout={washout}, got {mask.sum()}. Pass a "
            "longer X."
        )
    config = source.config
    labels = config.labels
    settings = group_measurements(labels)

    def measure_settings(states: FloatArray) -> FloatArray:
        return np.stack(
            [measure_states(states, s.basis, config.readout_error) for s in settings], 1
        )

    probabilities = source.map_states(measure_settings)[mask]
    probabilities = probabilities.reshape(mask.sum(), -1, *probabilities.shape[-2:])
    n_rows, n_runs, _, _ = probabilities.shape
    features = np.empty((n_rows, n_runs, len(labels)))
    # Each copy, node and setting has its own shots.
    noise = np.tile(np.diag(list(map(config.noise.compute_added_variance, labels))), (n_runs, 1, 1))
    for index, (_, members) in enumerate(settings):
        signs = [np.array([1.0, -1.0])] * config.n_qubits
        values = compute_outcome_values([labels[member] for member in members], signs)
        features[..., members] = means = probabilities[:, :, index] @ values.T
        moments = (values * probabilities[:, :, index].mean(axis=0)[:, None]) @ values.T
        products = np.einsum("tra,trb->rab", means, means) / n_rows
        noise[:, np.array(members)[:, None], members] += moments - products
    return _solve_eigentasks(features.reshape(n_rows, -1), block_diag(*noise))


def _solve_eigentasks(features: FloatArray, noise: FloatArray) -> Eigentasks:
    """Whiten G + V, because V alone can be singular. An SVD then resolves very weak signals."""
    means = features.mean(axis=0)
    centered = (features - means) / np.sqrt(len(features))
    variances, directions = np.linalg.eigh(centered.T @ centered + noise)
    mask = variances > _MIN_VARIANCE
    whitening = directions[:, mask] / np.sqrt(variances[mask])
    _, deviations, rotation = compute_svd(centered @ whitening)
    weights = whitening @ rotation.T
    mask = deviations > _MIN_DEVIATION * np.linalg.norm(weights, axis=0)
    noise_to_signal = np.maximum(deviations[mask] ** -2 - 1, 0)
    return Eigentasks(noise_to_signal, weights[:, mask] / deviations[mask], means)
