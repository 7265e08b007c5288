"""The target of a chain of conditional normals, and the distribution of its circuit."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import kl_div, logsumexp, rel_entr

from ketfit._core.arrays import ComplexArray, FloatArray, IntArray
from ketfit._core.jit.decorators import summing_kernel
from ketfit.loading.core.distances import relative_entropy
from ketfit.loading.core.gaussian.chain import GaussianChain, Transition
from ketfit.loading.core.gaussian.fourier_shifts import compute_spectrum
from ketfit.loading.core.measurement import sample_states

_MAX_DENSE_QUBITS = 20
_N_QUADRATURE_NODES = 401
_MIN_PROBABILITY = 1e-100


class ChainDistribution(ABC):
    """A mixture of products of conditional weights, normalized over the grid."""

    def __init__(self, chain: GaussianChain) -> None:
        self.chain = chain
        self.qubits = chain.qubits

    @abstractmethod
    def compute_conditionals(self, component: int, variable: int, means: FloatArray) -> FloatArray:
        """Return the weight of each index at each conditional mean, with shape (means, indices)."""

    @abstractmethod
    def _compute_log_weights(
        self, component: int, variable: int, offsets: FloatArray
    ) -> FloatArray:
        """Return the logarithm of those weights, at these ``offsets`` from the conditional mean."""

    def compute_log_probabilities(self, indices: IntArray) -> FloatArray:
        """A target's result omits the normalization, which is about its mass outside the grid."""
        points = self.chain.center_indices(indices).T
        offsets = points - self.chain.coupling @ points
        terms = [
            sum((self._compute_log_weights(c, k, row) for k, row in enumerate(offsets)), log_weight)
            for c, log_weight in enumerate(np.log(self.chain.weights))
        ]
        return np.asarray(terms[0] if len(terms) == 1 else logsumexp(terms, axis=0))

    def compute_probabilities(self, n_dropped_qubits: int = 0) -> FloatArray:
        tables = self.chain.weights[:, None]
        for k in range(len(self.qubits)):
            means = self.chain.compute_all_means(k)
            tables = np.array(
                [
                    (self.compute_conditionals(c, k, means).T * row).ravel()
                    for c, row in enumerate(tables)
                ]
            )
        total = tables.sum(axis=0).reshape(-1, 2**n_dropped_qubits).sum(axis=1)
        return np.asarray(total / total.sum())

    def compute_product_means(self, factors: Sequence[ComplexArray]) -> ComplexArray | None:
        if (transitions := self.chain.transitions) is None:
            return None
        # The last product is 1, and gives the normalization.
        factors = [np.column_stack([factor, np.ones(len(factor))]) for factor in factors]
        parts = [np.stack([factor.real, factor.imag]) for factor in factors]
        sums = np.zeros_like(parts[0][:, 0])
        for c, weight in enumerate(self.chain.weights):
            values = np.zeros((2, 1, sums.shape[1]))
            values[0] = 1
            for k, transition in reversed(list(enumerate(transitions))):
                conditionals = self.compute_conditionals(c, k, transition.means)
                values = _contract_register(conditionals, transition.successors, parts[k], values)
            sums += weight * values[:, 0]
        return np.asarray([1, 1j] @ sums[:, :-1] / sums[0, -1])


class GaussianTarget(ChainDistribution):
    """The density at the grid's points. Unlike bin masses, it keeps the covariance exact."""

    def compute_conditionals(self, component: int, variable: int, means: FloatArray) -> FloatArray:
        offsets = self.chain.compute_points(variable) - means[:, None]
        return np.exp(self._compute_log_weights(component, variable, offsets))

    def _compute_log_weights(
        self, component: int, variable: int, offsets: FloatArray
    ) -> FloatArray:
        deviation = float(self.chain.deviations[component, variable])
        return -0.5 * (offsets / deviation) ** 2 - math.log(deviation * math.sqrt(2 * math.pi))


class FourierDistribution(ChainDistribution):
    """The measurements of the circuit in ``fourier_shifts``."""

    def __init__(self, chain: GaussianChain, mode_qubits: Sequence[int]) -> None:
        super().__init__(chain)
        self._spectra = [compute_spectrum(chain, k, count) for k, count in enumerate(mode_qubits)]
        self.uniform_count = len(self.qubits) + len(chain.weights) - 1

    def compute_conditionals(self, component: int, variable: int, means: FloatArray) -> FloatArray:
        wavenumbers, amplitudes = self._get_half_spectrum(component, variable)
        shifts = np.exp(-1j * np.outer(means, wavenumbers)).view(float)
        waves = amplitudes * np.exp(
            -1j * np.outer(self.chain.compute_points(variable), wavenumbers)
        )
        return np.asarray(np.square(shifts @ waves.view(float).T))

    def sample_indices(self, uniforms: FloatArray) -> IntArray:
        n_variables = len(self.qubits)
        components = sample_states(self.chain.weights, uniforms[:, -1])
        points = np.empty((n_variables, len(uniforms)))
        indices = np.empty(points.shape, np.int64)
        for k in range(n_variables):
            table = self._cumulative_tables[k]
            angles = 2 * np.pi / table.shape[1] * (self.chain.coupling[k, :k] @ points[:k])
            column = np.ascontiguousarray(uniforms[:, k])
            _invert_cumulative(table, components, angles, column, indices[k])
            points[k] = indices[k] - (table.shape[1] - 1) / 2
        return indices.T

    def _get_half_spectrum(self, component: int, variable: int) -> tuple[FloatArray, FloatArray]:
        """Return the positive wavenumbers, and the coefficient of each one's cosine."""
        wavenumbers, amplitudes = self._spectra[variable]
        half = len(wavenumbers) // 2
        return wavenumbers[half:], amplitudes[component, half:] * 2 ** (
            1 - self.qubits[variable] / 2
        )

    def _compute_log_weights(
        self, component: int, variable: int, offsets: FloatArray
    ) -> FloatArray:
        wavenumbers, amplitudes = self._get_half_spectrum(component, variable)
        sums = _sum_odd_harmonics(amplitudes, np.cos(wavenumbers[0] * offsets))
        return np.asarray(np.log(sums * sums + _MIN_PROBABILITY))

    @cached_property
    def _cumulative_tables(self) -> list[FloatArray]:
        """For each register, the table that ``_invert_cumulative`` takes."""
        tables = []
        for k, (wavenumbers, amplitudes) in enumerate(self._spectra):
            points = self.chain.compute_points(k)
            harmonics = np.arange(len(wavenumbers))
            lags = np.array([np.correlate(a, a, "full")[len(a) - 1 :] for a in amplitudes])
            waves = np.exp(2j * np.pi / len(points) * np.outer(points, harmonics)).cumsum(axis=0)
            coefficients = lags * np.where(harmonics, 2, 1) / len(points)
            tables.append((coefficients[:, None] * waves).view(float))
        return tables


def compute_chain_divergence(target: GaussianTarget, model: FourierDistribution) -> float:
    """Return KL(target || model). For a large mixture it is a bound, the components' mean."""
    chain = target.chain
    if sum(chain.qubits) <= _MAX_DENSE_QUBITS:
        return relative_entropy(target.compute_probabilities(), model.compute_probabilities())
    divergences = [
        _integrate_divergence(target, model, c)
        if chain.transitions is None
        else _sum_divergence(target, model, c, chain.transitions)
        for c in range(len(chain.weights))
    ]
    return max(float(chain.weights @ divergences), 0.0)


def _sum_divergence(
    target: GaussianTarget,
    model: FourierDistribution,
    component: int,
    transitions: Sequence[Transition],
) -> float:
    """Sum the target's weight p, and p log(p / q), over all basis states."""
    masses = np.ones(1)
    sums = np.zeros(1)
    for k, transition in reversed(list(enumerate(transitions))):
        p = target.compute_conditionals(component, k, transition.means)
        q = model.compute_conditionals(component, k, transition.means) + _MIN_PROBABILITY
        next_masses = masses[transition.successors]
        sums = (rel_entr(p, q) * next_masses + p * sums[transition.successors]).sum(axis=1)
        masses = (p * next_masses).sum(axis=1)
    return float(sums[0] / masses[0] - np.log(masses[0]))


def _integrate_divergence(
    target: GaussianTarget, model: FourierDistribution, component: int
) -> float:
    """Average each register's divergence over its conditional mean, taken as continuous."""
    chain = target.chain
    identity = np.eye(len(chain.qubits))
    factor = np.linalg.solve(identity - chain.coupling, identity * chain.deviations[component])
    mean_deviations = np.linalg.norm(chain.coupling @ factor, axis=1)
    max_means = np.abs(chain.coupling) @ 2.0 ** np.subtract(chain.qubits, 1)
    total = 0.0
    for k, (deviation, max_mean) in enumerate(zip(mean_deviations, max_means, strict=True)):
        limit = min(7, max_mean / deviation) if deviation else 0
        nodes = np.linspace(-limit, limit, _N_QUADRATURE_NODES)
        p = target.compute_conditionals(component, k, deviation * nodes)
        q = model.compute_conditionals(component, k, deviation * nodes) + _MIN_PROBABILITY
        total += float(np.average(kl_div(p, q).sum(axis=1), weights=np.exp(-(nodes**2) / 2)))
    return total


@summing_kernel
def _contract_register(
    conditionals: FloatArray, successors: IntArray, factors: FloatArray, values: FloatArray
) -> FloatArray:
    """Return sum_j conditionals[s, j] factors[j] values[successors[s, j]], for each state s.

    Complex arrays have real and imaginary parts on their first axis, so that the loop vectorizes.
    """
    result = np.zeros((2, len(conditionals), factors.shape[2]))
    for state in range(len(conditionals)):
        for j in range(factors.shape[1]):
            weight = conditionals[state, j]
            if weight < _MIN_PROBABILITY:  # subnormal products are slow
                continue
            successor = np.uintp(successors[state, j])
            for i in range(factors.shape[2]):
                real = weight * values[0, successor, i]
                imaginary = weight * values[1, successor, i]
                result[0, state, i] += real * factors[0, j, i] - imaginary * factors[1, j, i]
                result[1, state, i] += real * factors[1, j, i] + imaginary * factors[0, j, i]
    return result


@summing_kernel
def _sum_odd_harmonics(coefficients: FloatArray, cosines: FloatArray) -> FloatArray:
    """Return sum_l coefficients[l] cos((2 l + 1) x) for each cos(x), by Clenshaw's recurrence."""
    sums = np.empty(len(cosines))
    for row in range(len(cosines)):
        factor = 4 * cosines[row] ** 2 - 2
        current = previous = 0.0
        for coefficient in coefficients[::-1]:
            current, previous = coefficient + factor * current - previous, current
        sums[row] = cosines[row] * (current - previous)
    return sums


@summing_kernel
def _invert_cumulative(
    table: FloatArray, components: IntArray, angles: FloatArray, uniforms: FloatArray, out: IntArray
) -> None:
    """Find the first index j whose cumulative probability exceeds each uniform number.

    That probability is ``table[component, j]`` times (1, 0, cos(angle), sin(angle), cos(2 angle),
    and so on).
    """
    basis = np.empty(table.shape[2])
    for row in range(len(angles)):
        basis[0] = 1.0
        basis[1] = 0.0
        cos = math.cos(angles[row])
        sin = math.sin(angles[row])
        # Doubling keeps the products independent of each other.
        length = 2
        while length < len(basis):
            for i in range(0, length, 2):
                basis[length + i] = cos * basis[i] - sin * basis[i + 1]
                basis[length + i + 1] = sin * basis[i] + cos * basis[i + 1]
            cos, sin = cos * cos - sin * sin, 2 * sin * cos
            length *= 2
        index = 0
        step = table.shape[1] // 2
        while step:
            cumulative = 0.0
            for i in range(len(basis)):
                cumulative += table[components[row], index + step - 1, i] * basis[i]
            index += step * (cumulative <= uniforms[row])
            step //= 2
        out[row] = index
