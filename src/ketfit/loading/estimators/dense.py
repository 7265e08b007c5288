"""The base class of loaders that store a target for each basis state of an evenly spaced grid."""

from abc import abstractmethod
from typing import Self

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit._core.estimator import check_input_features
from ketfit._core.rng import check_random_state, resolve_seed
from ketfit._core.schema import Validator
from ketfit.loading.core.circuit import Circuit
from ketfit.loading.core.discretization.grid import Grid
from ketfit.loading.core.discretization.grid_parameters import (
    Bounds,
    QubitCounts,
    check_qubits,
    parse_bounds,
)
from ketfit.loading.core.discretization.targets import (
    Density,
    Target,
    create_density_target,
    create_sample_target,
)
from ketfit.loading.core.distances import compute_distances, relative_entropy
from ketfit.loading.core.measurement import sample_states
from ketfit.loading.core.registers import DenseDistribution, RegisterDistribution, RegisterWeights
from ketfit.loading.estimators.base import Loader
from ketfit.loading.estimators.invariants import check_dense_loader


class DenseLoader(Loader):
    """A loader whose fit computes ``grid_``, ``target_`` and ``probabilities_`` in full."""

    n_qubits: QubitCounts
    bounds: Bounds

    def validate_parameters(self) -> None:
        """Raise ``ValueError`` for any parameter that is invalid for all data."""
        qubits = check_qubits(self.n_qubits)
        parse_bounds(self.bounds, len(qubits) if np.ndim(self.n_qubits) else None)
        check_random_state(self.random_state)

    def fit_density(self, density: Density) -> Self:
        """Fit an exact target.

        ``density`` is a weight for each basis state (flat, or with one axis per variable), a SciPy
        distribution of one or several variables, or a list of independent ones. A distribution
        gives each value the mass within half a step of it.
        """
        self.validate_parameters()
        self._fit_density(density)
        check_input_features(self, self.bounds_.T, len(self.qubits_), reset=True)
        return self

    def distances(self) -> dict[str, float]:
        """Return both relative entropies, total variation and Kolmogorov-Smirnov to ``target_``."""
        shape = self._get_grid().shape
        return compute_distances(self.target_, self.probabilities_, shape)

    def _fit_samples(self, samples: FloatArray, weights: FloatArray | None) -> None:
        self._fit_target(create_sample_target(self.n_qubits, self.bounds, samples, weights))

    def _fit_density(self, density: Density) -> None:
        self._fit_target(create_density_target(self.n_qubits, self.bounds, density))

    @abstractmethod
    def _fit_circuit(self, target: Target, seed: int) -> tuple[Circuit, FloatArray]:
        """Return the circuit and its probabilities, and store the subclass's own attributes."""

    def _fit_target(self, target: Target) -> None:
        seed = resolve_seed(self.random_state)
        circuit, probabilities = self._fit_circuit(target, seed)
        self.qubits_ = target.grid.qubits
        self.bounds_ = target.grid.bounds
        self.grid_ = target.grid.compute_points()
        self.target_ = target.probabilities
        self.mass_outside_ = target.mass_outside
        self.n_samples_ = target.n_samples
        self.seed_ = seed
        self._store_circuit(circuit, probabilities)

    def _store_circuit(self, circuit: Circuit, probabilities: FloatArray) -> None:
        self._store_gates(circuit)
        self.probabilities_ = probabilities
        self.relative_entropy_ = relative_entropy(self.target_, probabilities)

    def _validate_state(self, state: Validator) -> None:
        check_dense_loader(state)

    def _get_grid(self) -> Grid:
        self._check_fitted()
        return Grid(tuple(self.qubits_), self.bounds_)

    def _get_target(self) -> Target:
        return Target(self._get_grid(), self.target_, self.mass_outside_, self.n_samples_)

    def _get_model(self) -> RegisterDistribution:
        return DenseDistribution(self._get_grid().qubits, self.probabilities_)

    def _get_target_distribution(self) -> RegisterDistribution:
        return DenseDistribution(self._get_grid().qubits, self.target_)

    def _sample_values(self, uniforms: FloatArray, model: RegisterDistribution) -> FloatArray:
        if not isinstance(model, DenseDistribution):
            return super()._sample_values(uniforms, model)
        return self.grid_.take(sample_states(model.probabilities, uniforms[:, 0]), axis=0)

    def _compute_log_densities(self, samples: FloatArray, model: RegisterWeights) -> FloatArray:
        """With more samples than bins, one logarithm for each bin is seven times as fast."""
        if not isinstance(model, DenseDistribution) or len(samples) < len(model.probabilities):
            return super()._compute_log_densities(samples, model)
        grid = self._get_grid()
        with np.errstate(divide="ignore"):
            table = np.log(np.append(model.probabilities, 0)) - np.log(grid.steps).sum()
        return np.asarray(table[grid.locate_samples(samples)])
