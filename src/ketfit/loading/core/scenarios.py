"""Weighted basis states whose sums are expectations: all of them, or quasi-random samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
lazy from scipy.stats import qmc

from ketfit._core.arrays import FloatArray
from ketfit.loading.core.coordinates import Indices
from ketfit.loading.core.registers import DenseDistribution, RegisterDistribution, RegisterWeights

MAX_ENUMERATED_QUBITS = 22
# Where one value of the leading bits holds more, the lower bits matter.
_MAX_CELL_PROBABILITY = 1e-4
# Independent scrambles, whose spread gives a standard error.
N_REPLICATES = 8
# Over all replicates. Many variables get fewer points.
_N_SOBOL_POINTS = 2**18
_MAX_SOBOL_VALUES = 2**23


@dataclass(frozen=True)
class Scenarios:
    """``indices`` has an array for each register. These broadcast to the shape of the weights."""

    indices: Sequence[Indices]
    model_weights: FloatArray
    target_weights: FloatArray
    # Whether they are samples, in ``N_REPLICATES`` consecutive groups.
    is_sampled: bool = False
    # The consecutive indices that one scenario represents.
    cell_size: int = 1


def is_enumerable(model: RegisterDistribution) -> bool:
    return isinstance(model, DenseDistribution) or sum(model.qubits) <= MAX_ENUMERATED_QUBITS


def enumerate_scenarios(model: RegisterDistribution, target: RegisterWeights) -> Scenarios | None:
    """Return all basis states, or one register's leading bits if they resolve it, or None."""
    n_dropped = 0 if is_enumerable(model) else sum(model.qubits) - MAX_ENUMERATED_QUBITS
    if n_dropped and len(model.qubits) > 1:
        return None
    shape = [2 ** (count - n_dropped) for count in reversed(model.qubits)]
    indices: list[Indices] = list(np.indices(shape, sparse=True)[::-1])
    cell_size = 2**n_dropped
    if n_dropped:
        indices = [cell_size * indices[0] + (cell_size - 1) / 2]
    model_weights, target_weights = (
        item.compute_probabilities(n_dropped).reshape(shape) for item in (model, target)
    )
    if n_dropped and max(model_weights.max(), target_weights.max()) > _MAX_CELL_PROBABILITY:
        return None
    return Scenarios(indices, model_weights, target_weights, cell_size=cell_size)


def sample_scenarios(model: RegisterDistribution, target: RegisterWeights) -> Scenarios:
    """Sample the model. The target's weights are importance weights on the same points."""
    indices = model.sample_indices(generate_sobol_points(model.uniform_count))
    log_ratios = target.compute_log_probabilities(indices) - model.compute_log_probabilities(
        indices
    )
    weights = np.full(len(indices), 1 / len(indices))
    return Scenarios(list(indices.T), weights, softmax(log_ratios), is_sampled=True)


def generate_sobol_points(n_dimensions: int, n_points: int = _N_SOBOL_POINTS) -> FloatArray:
    """Return ``N_REPLICATES`` scrambles of a Sobol sequence, always the same, within (0, 1)."""
    n_points = min(n_points, _MAX_SOBOL_VALUES // n_dimensions)
    exponent = (n_points // N_REPLICATES).bit_length() - 1
    replicates = [
        qmc.Sobol(n_dimensions, rng=seed).random_base2(exponent) for seed in range(N_REPLICATES)
    ]
    return np.asarray(np.concatenate(replicates) + 2.0**-31)


def compute_standard_error(terms: FloatArray) -> float:
    """Return the standard error of the sum of ``terms``, from the sums of its replicates."""
    sums = [group.sum() for group in np.array_split(terms, N_REPLICATES)]
    return float(np.std(sums, ddof=1) * np.sqrt(N_REPLICATES))
