"""Distances from a target to a tensor train, estimated on samples of both."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import brentq
from scipy.special import kl_div
from scipy.stats import qmc

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.loading.core.discretization.targets import Target
from ketfit.loading.core.distances import relative_entropy, total_variation
from ketfit.loading.core.tensor_train.distribution import TrainDistribution
from ketfit.loading.core.tensor_train.train import MAX_RANK, split_into_bits

_TINY = 1e-300
_N_DISTANCE_SAMPLES = 2**14
# The points at which the cumulative distributions of several variables are compared.
_N_CORNERS = 2**9


class Errors(NamedTuple):
    relative_entropy: float
    total_variation: float
    fidelity: float


class TrainTarget(Protocol):
    """A target on a large grid, and a tensor train of its square root."""

    @property
    def train(self) -> TrainDistribution: ...

    @property
    def mass_outside(self) -> float: ...

    def measure_errors(self, model: TrainDistribution) -> Errors:
        """Compare ``model`` with the target itself, so that the error of ``train`` is included."""


class DenseTarget:
    """A ``TrainTarget`` with a stored probability for each basis state, and exact errors."""

    def __init__(self, target: Target) -> None:
        self._probabilities = target.probabilities
        self.mass_outside = target.mass_outside
        amplitudes = np.sqrt(target.probabilities).reshape(1, -1, 1)
        cores = split_into_bits([amplitudes], [MAX_RANK] * sum(target.grid.qubits))[0]
        self.train = TrainDistribution.from_cores(target.grid.qubits, cores)

    def measure_errors(self, model: TrainDistribution) -> Errors:
        return measure_dense_errors(self._probabilities, model)


def measure_dense_errors(probabilities: FloatArray, model: TrainDistribution) -> Errors:
    state = model.compute_state()
    pair = probabilities, state**2
    fidelity = min(float(np.sqrt(probabilities) @ state) ** 2, 1.0)
    return Errors(relative_entropy(*pair), total_variation(*pair), fidelity)


@dataclass(frozen=True)
class PairedMasses:
    """A target's and a model's probabilities at some basis states, times quadrature weights."""

    indices: IntArray
    target: FloatArray
    model: FloatArray
    # The signs of the model's amplitudes.
    signs: FloatArray
    # The sum of the target's masses before normalization.
    total_mass: float = 1.0

    def compute_errors(self, residual: float = 0.0) -> Errors:
        """Sum t log(t / p) - t + p, whose terms are non-negative and so have a low variance."""
        divergence = max(float(kl_div(self.target, self.model).sum()), 0.0) + residual
        variation = min(float(np.abs(self.target - self.model).sum()) / 2, 1.0)
        overlap = 1 - float(self.compute_squared_errors().sum()) / 2
        return Errors(divergence, variation, min(overlap**2, 1.0))

    def compute_squared_errors(self) -> FloatArray:
        """Return the terms of the squared distance between the two states."""
        return np.asarray((np.sqrt(self.target) - self.signs * np.sqrt(self.model)) ** 2)


def estimate_distances(target: TrainDistribution, model: TrainDistribution) -> dict[str, float]:
    """Estimate the distances of ``compute_distances`` on samples of both distributions."""

    def compute_masses(indices: IntArray) -> FloatArray:
        return target.compute_amplitudes(indices) ** 2

    indices = sample_train(target, _N_DISTANCE_SAMPLES)
    pair = pair_masses(compute_masses, indices, compute_masses(indices), model)
    errors = pair.compute_errors()
    differences = pair.target - pair.model
    if len(target.qubits) == 1:
        cumulative = differences[np.argsort(pair.indices[:, 0])].cumsum()
    else:
        corners = pair.indices[:: len(pair.indices) // _N_CORNERS]
        cumulative = np.array([differences @ (pair.indices <= c).all(axis=1) for c in corners])
    return {
        "relative_entropy": errors.relative_entropy,
        "reverse_relative_entropy": max(float(kl_div(pair.model, pair.target).sum()), 0.0),
        "total_variation": errors.total_variation,
        "kolmogorov_smirnov": float(np.abs(cumulative).max()),
    }


def sample_train(train: TrainDistribution, count: int) -> IntArray:
    """Return the indices of a fixed set of Sobol points. ``count`` is a power of 2."""
    return train.sample_indices(qmc.Sobol(train.uniform_count, bits=53, rng=0).random(count))


def pair_masses(
    compute_masses: Callable[[IntArray], FloatArray],
    target_indices: IntArray,
    target_masses: FloatArray,
    model: TrainDistribution,
) -> PairedMasses:
    """Weight samples of the target and as many of the model as samples of their mixture.

    A mode that either one lacks is thus found. The masses need not be normalized: their sum is
    estimated by bridge sampling.
    """
    model_indices = sample_train(model, len(target_indices))
    indices = np.vstack([target_indices, model_indices])
    masses = np.concatenate([target_masses, compute_masses(model_indices)])
    amplitudes = model.compute_amplitudes(indices)
    log_ratios = np.log(masses + _TINY) - np.log(amplitudes**2 + _TINY)
    log_total = brentq(lambda shift: np.tanh((log_ratios - shift) / 2).sum(), -1500, 1500)
    odds = np.exp(np.clip(log_ratios - log_total, -600, 600))
    model_weights = 1 / (1 + odds) / len(target_indices)
    return PairedMasses(
        indices,
        odds * model_weights,
        model_weights,
        np.copysign(1, amplitudes),
        float(np.exp(log_total)),
    )
