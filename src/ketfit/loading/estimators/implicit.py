"""The base class of a loader that also fits grids too large for one number per basis state."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ketfit._core.arrays import FloatArray, GenericArray, resolve_backend
from ketfit._core.errors import ParameterConflictError
from ketfit._core.parallel.threads import limit_threads, resolve_n_jobs
from ketfit._core.rng import check_random_state, resolve_seed
from ketfit._core.schema import Validator
from ketfit.loading.core.discretization.default_bounds import (
    create_grid_for_marginals,
    create_grid_for_samples,
)
from ketfit.loading.core.discretization.grid import Grid
from ketfit.loading.core.discretization.grid_parameters import (
    MAX_QUBITS,
    ImplicitQubits,
    check_implicit_qubits,
    parse_bounds,
)
from ketfit.loading.core.discretization.targets import (
    Density,
    Target,
    check_counts,
    create_density_target,
    create_sample_target,
    is_joint,
    list_marginals,
    normalize_function,
    sample_pilot,
)
from ketfit.loading.core.registers import RegisterDistribution
from ketfit.loading.core.statevector.workspace import Workspace
from ketfit.loading.core.tensor_train.distribution import TrainDistribution, concatenate_trains
from ketfit.loading.core.tensor_train.divergence import (
    TrainTarget,
    estimate_distances,
)
from ketfit.loading.core.tensor_train.joint import JointTarget, bin_density
from ketfit.loading.core.tensor_train.selection import (
    SearchSettings,
    convert_to_columns,
    fit_independent_targets,
)
from ketfit.loading.core.tensor_train.truncation import MAX_TRAIN_GATES
from ketfit.loading.core.tensor_train.univariate import UnivariateTarget
from ketfit.loading.estimators.dense import DenseLoader
from ketfit.loading.estimators.dense_alternative import DenseAlternative
from ketfit.loading.estimators.mixtures import fit_bin_mixture
from ketfit.loading.estimators.train_invariants import check_implicit_loader

# Above this many qubits in all, a distribution or samples are fitted without a dense vector.
MAX_DENSE_QUBITS = 22

_DENSE_ATTRIBUTES = ("grid_", "target_", "probabilities_")
_TRAIN_ATTRIBUTES = ("target_train_", "model_train_")
# The relative entropy per variable above which a fit at the defaults warns.
_MAX_DEFAULT_ERROR = 0.02
# The infidelity to which a target is interpolated, unless ``tol`` needs less.
_INTERPOLATION_TOL = 1e-5


class ImplicitLoader(DenseLoader):
    """A loader that represents the distributions of large grids as tensor trains.

    Attributes
    ----------
    target_train_, model_train_ : dict
        Only above ``MAX_DENSE_QUBITS``: the "cores" of sqrt(target) and of the circuit's
        amplitudes, and their qubits, "sites". ``grid_``, ``target_`` and ``probabilities_`` are
        then computed when they are read.
    """

    max_two_qubit_gates: int | None
    tol: float | None
    connectivity: str
    n_jobs: int | None
    device: str
    fidelity_: float | None
    target_amplitudes_: GenericArray | None

    if not TYPE_CHECKING:  # which would accept any misspelled attribute

        def __getattr__(self, name: str) -> FloatArray:
            if name in _DENSE_ATTRIBUTES and self._is_implicit:
                return self._get_dense_array(name)
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def validate_parameters(self) -> None:
        """Raise ``ValueError`` for any parameter that is invalid for all data."""
        qubits = check_implicit_qubits(self.n_qubits)
        parse_bounds(self.bounds, len(qubits) if np.ndim(self.n_qubits) else None)
        check_random_state(self.random_state)

    def distances(self) -> dict[str, float]:
        """Return both relative entropies, total variation and Kolmogorov-Smirnov to ``target_``.

        Above 22 qubits they are estimated on samples.
        """
        if not self._is_implicit:
            return super().distances()
        distances = estimate_distances(*map(self._get_train, _TRAIN_ATTRIBUTES))
        return distances | {"relative_entropy": self.relative_entropy_}

    @abstractmethod
    def _get_gate_budget(self, n_qubits: int) -> int: ...

    @property
    def _is_implicit(self) -> bool:
        return "model_train_" in vars(self)

    @property
    def _has_default_limits(self) -> bool:
        return self.max_two_qubit_gates is None and self.tol is None

    @cached_property
    def _dense_arrays(self) -> dict[str, FloatArray]:
        return {}

    def _fit_samples(self, samples: FloatArray, weights: FloatArray | None) -> None:
        qubits = self._select_implicit_qubits(samples.shape[1], is_independent=False)
        if qubits is None:
            dense_target = create_sample_target(self.n_qubits, self.bounds, samples, weights)
            self._fit_dense_target(dense_target, samples, weights)
            return
        check_counts(weights)
        seed = resolve_seed(self.random_state)
        grid = create_grid_for_samples(qubits, self.bounds, samples, weights)
        mixture, n_samples, mass_outside = fit_bin_mixture(grid, samples, weights)
        with limit_threads(1):
            target = mixture.create_target(grid.qubits, self._get_interpolation_tol())
            self._fit_trains(grid, [target], seed)
        self.mass_outside_ = mass_outside
        self.n_samples_ = n_samples

    def _fit_density(self, density: Density) -> None:
        density = normalize_function(self.n_qubits, self.bounds, density)
        with limit_threads(1):
            if grid_and_targets := self._create_train_targets(density):
                self._fit_trains(*grid_and_targets, resolve_seed(self.random_state))
                return
        self._fit_dense_target(create_density_target(self.n_qubits, self.bounds, density))

    def _fit_target(self, target: Target) -> None:
        super()._fit_target(target)
        self._delete_attributes(_TRAIN_ATTRIBUTES)

    def _create_train_targets(self, density: Density) -> tuple[Grid, Sequence[TrainTarget]] | None:
        """Return the grid and its independent parts, or None if the fit is dense."""
        if marginals := list_marginals(density):
            if qubits := self._select_implicit_qubits(len(marginals), is_independent=True):
                grid = create_grid_for_marginals(qubits, self.bounds, marginals)
                return grid, [
                    UnivariateTarget(marginal, Grid((qubits[i],), grid.bounds[i : i + 1]))
                    for i, marginal in enumerate(marginals)
                ]
        elif is_joint(density):
            samples = sample_pilot(density)
            if qubits := self._select_implicit_qubits(samples.shape[1], is_independent=False):
                grid = create_grid_for_samples(qubits, self.bounds, samples, None)
                tol = self._get_interpolation_tol()
                return grid, [JointTarget(bin_density(density, grid, self.tol), tol)]
        return None

    def _select_implicit_qubits(
        self, n_variables: int, *, is_independent: bool
    ) -> ImplicitQubits | None:
        """Return the qubits of each variable, or None if the fit is dense."""
        qubits = check_implicit_qubits(self.n_qubits, n_variables)
        if self.connectivity == "line" and n_variables > 1 and not is_independent:
            if sum(qubits) <= MAX_QUBITS:
                return None
            raise ParameterConflictError(
                f"connectivity='line' takes at most {MAX_QUBITS} qubits for dependent variables, "
                f"got {sum(qubits)}. Use connectivity='full', and route the circuit with Qiskit.",
                "connectivity",
                "n_qubits",
            )
        return qubits if sum(qubits) > MAX_DENSE_QUBITS else None

    def _get_interpolation_tol(self) -> float:
        return min(_INTERPOLATION_TOL, math.inf if self.tol is None else self.tol / 20)

    def _fit_trains(self, grid: Grid, targets: Sequence[TrainTarget], seed: int) -> None:
        settings = SearchSettings(
            budget=min(self._get_gate_budget(sum(grid.qubits)), MAX_TRAIN_GATES),
            is_budget_flexible=self._has_default_limits,
            tol=float(self.tol or 0),
            on_line=self.connectivity == "line",
            seed=seed,
            workspace=Workspace(resolve_backend(self.device), resolve_n_jobs(self.n_jobs)),
        )
        fit, fidelity = fit_independent_targets(targets, settings)
        self._delete_attributes(_DENSE_ATTRIBUTES)
        self._store_grid(grid, seed)
        self.target_train_ = _serialize_train(concatenate_trains([t.train for t in targets]))
        self.model_train_ = _serialize_train(fit.model)
        self.mass_outside_ = 1 - math.prod(1 - target.mass_outside for target in targets)
        self.n_samples_ = None
        self._store_gates(fit.circuit)
        self.relative_entropy_ = fit.error
        self.fidelity_ = fidelity
        self.path_ = convert_to_columns(fit.rows)
        self.converged_ = self.tol is None or fit.error <= self.tol
        if not self.converged_:
            self._warn_of_error(f"tol={self.tol:g}", "Raise tol or max_two_qubit_gates.")
        elif self._has_default_limits and fit.error > _MAX_DEFAULT_ERROR * len(grid.qubits):
            self._warn_of_error("the default", "Use tighter bounds, or fewer variables or qubits.")

    def _warn_of_error(self, limit: str, remedy: str) -> None:
        warnings.warn(
            f"The relative entropy is {self.relative_entropy_:.3g} with "
            f"{self.n_two_qubit_gates_:,} gates, above {limit}. {remedy}",
            ConvergenceWarning,
            stacklevel=5,
        )

    def _fit_dense_target(
        self, target: Target, samples: FloatArray | None = None, weights: FloatArray | None = None
    ) -> None:
        """Search, and use a train instead if the default budget loses the variables' dependence."""
        qubits = target.grid.qubits
        if len(qubits) == 1 or not self._has_default_limits or self.connectivity == "line":
            self._fit_target(target)
            return
        alternative = DenseAlternative(target, samples, weights)
        if alternative.makes_search_unnecessary(self._get_gate_budget(sum(qubits))):
            self._delete_attributes(_TRAIN_ATTRIBUTES)
            self._store_grid(target.grid, resolve_seed(self.random_state))
            self.grid_ = target.grid.compute_points()
            self.target_ = target.probabilities
            self.mass_outside_ = target.mass_outside
            self.n_samples_ = target.n_samples
            self.converged_ = True
        else:
            self._fit_target(target)
            if not alternative.improves_on(self.relative_entropy_):
                return
        fit, self.fidelity_ = alternative.result
        self._store_circuit(fit.circuit, fit.model.compute_probabilities())
        self.path_ = convert_to_columns(fit.rows)

    def _store_grid(self, grid: Grid, seed: int) -> None:
        self.qubits_ = grid.qubits
        self.bounds_ = grid.bounds
        self.target_amplitudes_ = None
        self.seed_ = seed

    def _delete_attributes(self, names: Sequence[str]) -> None:
        for name in names:
            self.__dict__.pop(name, None)

    def _validate_state(self, state: Validator) -> None:
        if any(name in state for name in _TRAIN_ATTRIBUTES):
            check_implicit_loader(state)
        else:
            super()._validate_state(state)

    def _get_model(self) -> RegisterDistribution:
        return self._get_train("model_train_") if self._is_implicit else super()._get_model()

    def _get_target_distribution(self) -> RegisterDistribution:
        if self._is_implicit:
            return self._get_train("target_train_")
        return super()._get_target_distribution()

    def _get_train(self, name: str) -> TrainDistribution:
        return TrainDistribution(tuple(self.qubits_), **getattr(self, name))

    def _get_dense_array(self, name: str) -> FloatArray:
        if name not in self._dense_arrays:
            self._check_dense_size(name)
            if name == "grid_":
                self._dense_arrays[name] = self._get_grid().compute_points()
            else:
                train = self._get_target_distribution() if name == "target_" else self._get_model()
                self._dense_arrays[name] = train.compute_probabilities()
        return self._dense_arrays[name]


def _serialize_train(train: TrainDistribution) -> dict[str, Any]:
    return {"sites": train.sites, "cores": [np.ascontiguousarray(core) for core in train.cores]}
