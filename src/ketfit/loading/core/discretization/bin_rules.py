"""The masses of a joint density's bins, by quadrature."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.errors import ParameterError
from ketfit._core.svd import compute_svd
from ketfit.loading.core.discretization.grid import Grid, compute_cartesian_product

# Maps points of shape (rows, variables) to one density per row.
type DensityFunction = Callable[[FloatArray], FloatArray]

_CHUNK_NODES = 2**14
_MAX_NODES = 512
# Relative entropies of the exact masses from a rule's: negligible, acceptable, and the maximum.
_NEGLIGIBLE_ERROR = 1e-6
ACCEPTABLE_ERROR = 1e-3
_MAX_ERROR = 0.02
_N_REFERENCE_NODES = 4096
_N_REFERENCE_BINS = 128
# A larger difference between the integrated and the sampled mass shows that a peak was missed.
MASS_TOLERANCE = 0.03
_FAILURE = (
    "The density is too narrow or rough to be integrated over these bins. Use tighter bounds or "
    "more qubits, pass weights, or fit samples from it."
)


@dataclass(frozen=True)
class BinRule:
    """A quadrature rule on a bin of width 1 around 0. ``nodes`` has shape (nodes, variables)."""

    nodes: FloatArray
    weights: FloatArray

    @classmethod
    def create_gauss_legendre(cls, n_variables: int, order: int) -> BinRule:
        nodes, weights = np.polynomial.legendre.leggauss(order)
        return cls(
            compute_cartesian_product([nodes / 2] * n_variables),
            compute_cartesian_product([weights / 2] * n_variables).prod(axis=1),
        )

    @classmethod
    def create_sobol(cls, n_variables: int, n_nodes: int) -> BinRule:
        """Mirror Sobol points and give them a bin's covariance, so that cubics are exact."""
        points = qmc.Sobol(n_variables, rng=0).random(n_nodes // 2) - 0.5
        left, _, right = compute_svd(points)
        whitened = left @ right * np.sqrt(len(points) / 12)
        return cls(np.vstack([whitened, -whitened]), np.full(n_nodes, 1 / n_nodes))

    def compute_masses(
        self, compute_densities: DensityFunction, grid: Grid, indices: IntArray
    ) -> FloatArray:
        """Return the mass of each bin, for ``indices`` of shape (rows, variables)."""
        offsets = self.nodes * grid.steps
        masses = np.empty(len(indices))
        chunk_size = max(_CHUNK_NODES // len(offsets), 1)
        for start in range(0, len(indices), chunk_size):
            chunk = slice(start, start + chunk_size)
            centers = grid.bounds[:, 0] + grid.steps * indices[chunk]
            densities = compute_densities(
                (centers[:, None] + offsets).reshape(-1, len(grid.qubits))
            )
            masses[chunk] = np.reshape(densities, (len(centers), -1)) @ self.weights
        return np.asarray(masses * grid.steps.prod())


def select_bin_rule(
    compute_densities: DensityFunction,
    grid: Grid,
    indices: IntArray,
    max_nodes: int,
    tol: float = ACCEPTABLE_ERROR,
) -> tuple[BinRule, float, float]:
    """Return the best rule of ``max_nodes`` nodes, or a larger one if that does not meet ``tol``.

    Also returns its relative entropy from the exact masses, and that of the bins' centers. They are
    estimated against a much finer rule at ``indices``, which are samples of the density.
    """
    if not len(indices):
        raise ParameterError(
            f"Almost nothing lies within bounds={grid.bounds.tolist()}. Widen them.", "bounds"
        )
    indices = indices[:_N_REFERENCE_BINS]
    reference = BinRule.create_sobol(len(grid.qubits), _N_REFERENCE_NODES)
    reference_masses = reference.compute_masses(compute_densities, grid, indices)
    rules = sorted(_iterate_rules(len(grid.qubits)), key=lambda rule: len(rule.nodes))
    errors: list[float] = []
    for rule in rules:
        if errors and min(errors) <= (tol if len(rule.nodes) > max_nodes else _NEGLIGIBLE_ERROR):
            break
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = rule.compute_masses(compute_densities, grid, indices) / reference_masses
            error = float(np.mean(ratios - 1 - np.log(ratios)))
        errors.append(np.inf if np.isnan(error) else max(error, 0.0))
    if min(errors) > _MAX_ERROR:
        raise ValueError(_FAILURE)
    return rules[int(np.argmin(errors))], min(errors), errors[0]


def check_total_mass(total_mass: float, sampled_mass_outside: float) -> None:
    if not abs(1 - total_mass - sampled_mass_outside) < MASS_TOLERANCE:
        raise ValueError(_FAILURE)


def _iterate_rules(n_variables: int) -> Iterator[BinRule]:
    """Yield product rules, and rules whose size does not grow exponentially with the variables."""
    for order in (1, 2, 3, 4, 6, 8, 12, 16):
        if order**n_variables <= _MAX_NODES:
            yield BinRule.create_gauss_legendre(n_variables, order)
    for exponent in range(n_variables.bit_length() + 1, _MAX_NODES.bit_length()):
        yield BinRule.create_sobol(n_variables, 2**exponent)
