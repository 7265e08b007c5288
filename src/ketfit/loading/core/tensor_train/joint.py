"""Several dependent variables: cross interpolation of the square root of their bin masses."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.loading.core.discretization.bin_rules import (
    ACCEPTABLE_ERROR,
    BinRule,
    check_total_mass,
    select_bin_rule,
)
from ketfit.loading.core.discretization.distributions import JointDistribution, locate_inside
from ketfit.loading.core.discretization.grid import Grid
from ketfit.loading.core.discretization.targets import sample_pilot
from ketfit.loading.core.tensor_train.cross import CrossInterpolation
from ketfit.loading.core.tensor_train.distribution import TrainDistribution
from ketfit.loading.core.tensor_train.divergence import Errors, PairedMasses, pair_masses
from ketfit.loading.core.tensor_train.train import MAX_RANK, split_into_bits

# Maps indices of shape (rows, variables) to masses, which need not be normalized.
type MassFunction = Callable[[IntArray], FloatArray]

# Samples of the target for each sweep, and for the errors of a model. A small relative entropy
# comes mostly from the tails, so it needs more.
_N_TEST_SAMPLES = 2**16
_N_QUICK_SAMPLES = 2**12
_MIN_QUICK_ERROR = 0.03
_N_TRAINING_SAMPLES = 2**11
# They also estimate the mass outside the grid.
_N_DENSITY_SAMPLES = 2**17
_MAX_NODES = 32
# Up to this relative entropy from the masses, the densities at the centers select good pivots.
_MAX_CENTER_ERROR = 0.3

_MAX_MODE_QUBITS = 5
# The maximum rank in each sweep, and the points that it adds.
_SWEEPS = ((8, 8), (16, 8), (24, 12), (36, 16), (48, 16), (48, 16))
_MAX_EXACT_SWEEPS = 3
_MIN_SINGULAR_VALUE = 1e-7


@dataclass(frozen=True)
class BinnedDensity:
    """The masses of a density's bins, and independent samples of the bins."""

    qubits: tuple[int, ...]
    compute_masses: MassFunction
    samples: IntArray
    mass_outside: float
    # A cheaper function with about the same structure, which selects the pivots.
    approximate_masses: MassFunction | None = None
    # The relative entropy of the exact masses from ``compute_masses``.
    quadrature_error: float = 0.0
    # Whether the masses must sum to 1 - mass_outside.
    is_normalized: bool = False


def bin_density(
    distribution: JointDistribution, grid: Grid, tol: float | None = None
) -> BinnedDensity:
    """Integrate by a rule whose error is small beside ``tol``, the loader's relative entropy."""
    indices, mass_outside = locate_inside(grid, sample_pilot(distribution, _N_DENSITY_SAMPLES))
    rule_tol = ACCEPTABLE_ERROR if tol is None else min(tol / 4, ACCEPTABLE_ERROR)
    rule, error, center_error = select_bin_rule(
        distribution.pdf, grid, indices, _MAX_NODES, rule_tol
    )
    center = BinRule.create_gauss_legendre(len(grid.qubits), 1)
    uses_centers = len(rule.nodes) > 1 and center_error < _MAX_CENTER_ERROR
    return BinnedDensity(
        grid.qubits,
        partial(rule.compute_masses, distribution.pdf, grid),
        indices,
        mass_outside,
        partial(center.compute_masses, distribution.pdf, grid) if uses_centers else None,
        quadrature_error=error,
        is_normalized=True,
    )


class JointTarget:
    """A ``TrainTarget`` that is interpolated to an infidelity of ``tol``, or to the rank limit."""

    def __init__(self, density: BinnedDensity, tol: float) -> None:
        self._density = density
        self.mass_outside = density.mass_outside
        shape = (_N_TEST_SAMPLES + _N_TRAINING_SAMPLES, len(density.qubits))
        self._test_indices, samples = np.split(np.resize(density.samples, shape), [_N_TEST_SAMPLES])
        self._test_masses = density.compute_masses(self._test_indices)
        self.train = _interpolate_density(density, samples, tol)
        if density.is_normalized:
            total_mass = self._pair_masses(self.train, _N_QUICK_SAMPLES).total_mass
            check_total_mass(total_mass, density.mass_outside)

    def measure_errors(self, model: TrainDistribution) -> Errors:
        pair = self._pair_masses(model, _N_QUICK_SAMPLES)
        if pair.compute_errors().relative_entropy < _MIN_QUICK_ERROR:
            pair = self._pair_masses(model, _N_TEST_SAMPLES)
        return pair.compute_errors(self._density.quadrature_error)

    def _pair_masses(self, model: TrainDistribution, count: int) -> PairedMasses:
        compute_masses = self._density.compute_masses
        return pair_masses(
            compute_masses, self._test_indices[:count], self._test_masses[:count], model
        )


class _Interpolator:
    """Cross interpolation with a mode for each variable, or for each few bits of a fine one."""

    def __init__(self, qubits: tuple[int, ...], samples: IntArray) -> None:
        self._qubits = qubits
        self._samples = samples
        self._rng = np.random.default_rng(0)
        modes = [
            (variable, bits[-1], 2 ** len(bits))
            for variable, n in reversed(list(enumerate(qubits)))
            for bits in np.array_split(np.arange(n)[::-1], -(-n // _MAX_MODE_QUBITS))
        ]
        self._variables, self._shifts, self._sizes = np.array(modes).T
        self._first_modes = np.unique(self._variables, return_index=True)[1][::-1]
        self._cross = CrossInterpolation(self._sizes.tolist())
        self._pair: PairedMasses | None = None

    def run_sweep(
        self, compute_masses: MassFunction, max_rank: int, n_points: int
    ) -> tuple[float, TrainDistribution]:
        """Return the estimated infidelity of the new train, and the train."""
        points = self._select_points(n_points)
        modes = (points[:, self._variables] >> self._shifts) & (self._sizes - 1)
        function = partial(self._compute_amplitudes, compute_masses)
        cores = self._cross.run_sweep(function, modes, max_rank)
        max_ranks = [MAX_RANK] * sum(self._qubits)
        bit_cores = split_into_bits(cores, max_ranks, _MIN_SINGULAR_VALUE)[0]
        train = TrainDistribution.from_cores(self._qubits, bit_cores)
        masses = compute_masses(self._samples)
        self._pair = pair_masses(compute_masses, self._samples, masses, train)
        return float(self._pair.compute_squared_errors().sum()), train

    def _compute_amplitudes(self, compute_masses: MassFunction, modes: IntArray) -> FloatArray:
        indices = np.add.reduceat(modes << self._shifts, self._first_modes, axis=1)[:, ::-1]
        masses = compute_masses(indices)
        if not (np.isfinite(masses) & (masses >= 0)).all():
            raise ValueError("The density must be finite and non-negative within the bounds.")
        return np.sqrt(masses)

    def _select_points(self, count: int) -> IntArray:
        """Sample points in proportion to the last train's squared error."""
        if self._pair is None:
            return self._samples[:count]
        errors = self._pair.compute_squared_errors() + 1e-30
        return self._rng.choice(self._pair.indices, count, replace=False, p=errors / errors.sum())


def _interpolate_density(
    density: BinnedDensity, samples: IntArray, tol: float
) -> TrainDistribution:
    interpolator = _Interpolator(density.qubits, samples)
    results = []
    for index, sweep in enumerate(_SWEEPS):
        results.append(
            interpolator.run_sweep(density.approximate_masses or density.compute_masses, *sweep)
        )
        if index and results[-1][0] <= tol:
            break
    infidelity, train = min(results, key=lambda result: result[0])
    if density.approximate_masses is None:
        return train
    # The pivots adapt to the exact masses over a few sweeps, each of which costs far more.
    max_rank, n_points = sweep
    results = []
    for _ in range(_MAX_EXACT_SWEEPS):
        results.append(interpolator.run_sweep(density.compute_masses, max_rank, n_points))
        if results[-1][0] <= max(tol, 2 * infidelity, density.quadrature_error):
            break
    return min(results, key=lambda result: result[0])[1]
