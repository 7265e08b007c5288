"""Electron transport through a small quantum system between two leads, counted at the right one."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from ketfit._core.arrays import ComplexArray, FloatArray, IntArray
from ketfit._core.rng import RandomState, create_rng, resolve_seed
from ketfit._core.validation import as_finite, check_choice, check_integer, check_number
from ketfit.markov.core.kraus import SINGLE_LINK, conjugate_transpose
from ketfit.markov.core.training.stiefel import project_to_stiefel
from ketfit.markov.core.validation import validate_initial_state
from ketfit.markov.estimators.base import check_result_size
from ketfit.markov.estimators.hidden_state import HiddenStateModel
from ketfit.markov.estimators.quantum import HiddenQuantumMarkovModel
from ketfit.markov.estimators.split import MAX_SUBSTATES, MOVES, SplitHiddenQuantumMarkovModel
from ketfit.markov.transport.counting import (
    CountDistribution,
    CountedProcess,
    compute_cumulant_rates,
    compute_fano_factor,
    evolve_by_count,
    evolve_state,
    find_steady_state,
    validate_times,
)


class Contact(NamedTuple):
    """The tunnel coupling of one level to one lead."""

    annihilator: FloatArray
    rate: float
    is_right: bool


class Jump(NamedTuple):
    """The term ``operator`` rho ``partner``† of the master equation, and its count increment."""

    operator: ComplexArray
    partner: ComplexArray
    change: int


class ConditionalStates(NamedTuple):
    counts: IntArray
    states: ComplexArray  # (counts, d, d); each trace is the probability of its count


class CountStatistics(NamedTuple):
    current: float
    fano_factor: float


class Conductor(ABC):
    """A system with a Hamiltonian and contacts. Units have hbar = e = k_B = 1.

    The leads' chemical potentials are +bias/2 on the left and -bias/2 on the right. A bias of None
    is infinite: electrons only enter from the left and only leave to the right.
    """

    bias: float | None
    temperature: float
    equation: str

    @property
    @abstractmethod
    def hamiltonian(self) -> FloatArray: ...

    @abstractmethod
    def _build_contacts(self) -> list[Contact]: ...

    @cached_property
    def jumps(self) -> list[Jump]:
        """The annihilators, with each element in the energy basis weighted by a lead's occupation.

        The Redfield equation puts the entire weight on one side of rho. The Lindblad equation puts
        its square root on both, which keeps rho positive. They agree where the weight is constant.
        """
        energies, basis = np.linalg.eigh(self.hamiltonian)
        jumps = []
        for annihilator, rate, is_right in self._build_contacts():
            occupied, empty = self._compute_occupations(energies - energies[:, None], is_right)
            elements = basis.T @ annihilator @ basis
            for weights, change in [(occupied, -1), (empty, 1)]:
                is_constant = np.ptp(weights[np.abs(elements) > 1e-12]) < 1e-14
                powers = (0.5, 0.5) if is_constant or self.equation == "lindblad" else (1, 0)
                factors = [
                    np.sqrt(rate) * basis @ (elements * weights**power) @ basis.T
                    for power in powers
                ]
                operator, partner = (
                    (factor.T if change < 0 else factor) + 0j for factor in factors
                )
                if operator.any():
                    jumps.append(Jump(operator, partner, change * is_right))
        return jumps

    def steady_state(self) -> ComplexArray:
        """Return the density matrix that the master equation leaves unchanged."""
        state = find_steady_state(self._counted_process.generator, self._counted_process.trace)
        return state.reshape(self.hamiltonian.shape)

    def evolve(self, times: ArrayLike, initial_state: str | ArrayLike = "empty") -> ComplexArray:
        """Return the density matrix at each time, from "empty", "steady" or a density matrix."""
        state = self._resolve_initial_state(initial_state)
        times = validate_times(times)
        states = evolve_state(self._counted_process.generator, state.ravel(), times)
        return states.reshape(*times.shape, *state.shape)

    def conditional_states(
        self, time: float, initial_state: str | ArrayLike = "empty"
    ) -> ConditionalStates:
        """Return each rho_n, the unnormalized state given a net count n at the right lead."""
        state = self._resolve_initial_state(initial_state)
        time = check_number("time", time, low=0)
        counts, states = evolve_by_count(self._counted_process, state.reshape(-1, 1), time)
        return ConditionalStates(counts, states.reshape(-1, *state.shape))

    def count_distribution(
        self, times: ArrayLike, initial_state: str | ArrayLike = "empty"
    ) -> CountDistribution:
        """Return the distribution of the count at one time, or one row for each of several."""
        times = validate_times(times)
        results = [self.conditional_states(time, initial_state) for time in times.ravel().tolist()]
        min_count = min(result.counts[0] for result in results)
        counts = np.arange(min_count, max(result.counts[-1] for result in results) + 1)
        probabilities = np.zeros((len(results), len(counts)))
        for row, result in zip(probabilities, results, strict=True):
            row[result.counts - min_count] = np.trace(result.states, axis1=1, axis2=2).real
        return CountDistribution(counts, probabilities.reshape(*times.shape, -1))

    def current(self) -> float:
        """Return the steady-state number of electrons per unit time that enter the right lead."""
        return self._compute_cumulant_rates()[0]

    def fano_factor(self) -> float:
        """Return the count's variance over its mean, at long times. A Poisson process has 1."""
        return compute_fano_factor(*self._compute_cumulant_rates())

    def to_model(
        self, dt: float, *, exact: bool = True, initial_state: str | ArrayLike = "steady"
    ) -> HiddenQuantumMarkovModel:
        """Return the model whose symbols are the net electron counts in each interval ``dt``.

        It is exact at any ``dt``. With ``exact=False`` its operators are I - dt (iH + sum c†c / 2)
        and sqrt(dt) c, normalized to preserve the trace, with an error proportional to ``dt``.
        """
        counts, kraus = self._build_kraus(dt, exact)
        state = self._resolve_initial_state(initial_state)
        return HiddenQuantumMarkovModel.from_kraus(kraus, state, symbols=counts.tolist())

    def to_split_model(
        self, dt: float, n_substates: int = 3, *, initial_state: str | ArrayLike = "steady"
    ) -> SplitHiddenQuantumMarkovModel:
        """Return the first-order model, with rho_n in sub-state n modulo ``n_substates``."""
        counts, kraus = self._build_kraus(dt, exact=False)
        state = self._resolve_initial_state(initial_state)
        n_substates = check_integer("n_substates", n_substates, maximum=MAX_SUBSTATES)
        split_kraus = np.zeros((len(counts), n_substates, len(MOVES), *kraus.shape[1:]), complex)
        for symbol, count in enumerate(counts):
            split_kraus[symbol, :, MOVES.index(count)] = kraus[symbol]
        blocks = np.zeros((n_substates, *state.shape), complex)
        blocks[0] = state
        return SplitHiddenQuantumMarkovModel.from_kraus(
            split_kraus, blocks, shared=True, symbols=counts.tolist()
        )

    def records(
        self, n_steps: int, dt: float, n_records: int = 1, random_state: RandomState = None
    ) -> IntArray:
        """Sample a detector's count in each interval, from the steady state.

        The shape is (n_records, n_steps).
        """
        shape = check_integer("n_records", n_records), check_integer("n_steps", n_steps)
        check_result_size(*shape)
        model = self.to_model(dt)
        codes = model._sample_codes(shape, create_rng(resolve_seed(random_state)))
        return np.asarray(model.symbols_[codes])

    def _check_leads(self) -> None:
        check_choice("equation", self.equation, ("lindblad", "redfield"))
        check_number("temperature", self.temperature, low=0)
        if self.bias is not None:
            check_number("bias", self.bias)
        elif self.temperature:
            raise ValueError("temperature has no effect at infinite bias. Give a bias as well.")

    def _compute_occupations(
        self, energies: FloatArray, is_right: bool
    ) -> tuple[FloatArray, FloatArray]:
        """Return the lead's Fermi function f at ``energies``, and 1 - f."""
        if self.bias is None:
            return np.full_like(energies, not is_right), np.full_like(energies, is_right)
        relative = energies - (-self.bias if is_right else self.bias) / 2
        if self.temperature:
            return expit(-relative / self.temperature), expit(relative / self.temperature)
        signs = np.sign(relative) * (np.abs(relative) > 1e-12 * np.abs(energies).max())
        return (1 - signs) / 2, (1 + signs) / 2

    @cached_property
    def _counted_process(self) -> CountedProcess:
        identity = np.eye(len(self.hamiltonian))
        drift = self._compute_drift()
        generators = {change: np.zeros((identity.size, identity.size), complex) for change in MOVES}
        generators[0] += np.kron(drift, identity) + np.kron(identity, drift.conj())
        for operator, partner, change in self.jumps:
            generators[change] += np.kron(operator, partner.conj()) / 2
            generators[change] += np.kron(partner, operator.conj()) / 2
        return CountedProcess(generators[0], generators[1], generators[-1], identity.ravel())

    def _compute_drift(self) -> ComplexArray:
        """Return -i H - (1/2) sum c† c."""
        decay = sum(conjugate_transpose(jump.partner) @ jump.operator for jump in self.jumps)
        return np.asarray(-1j * self.hamiltonian - decay / 2)

    def _compute_cumulant_rates(self) -> tuple[float, float]:
        process = self._counted_process
        return compute_cumulant_rates(
            process.generator, process.up - process.down, process.up + process.down, process.trace
        )

    def _build_kraus(self, dt: float, exact: bool) -> tuple[IntArray, ComplexArray]:
        """Return the counts, and operators of shape (counts, operators, d, d)."""
        dt = check_number("dt", dt, low=1e-12)
        if not all(np.array_equal(jump.operator, jump.partner) for jump in self.jumps):
            raise ValueError(
                "At this bias the Redfield equation need not keep rho positive, so it has no Kraus "
                'operators. Use equation="lindblad", which is close to it, or an infinite bias.'
            )
        return self._build_exact_kraus(dt) if exact else self._build_first_order_kraus(dt)

    def _build_exact_kraus(self, dt: float) -> tuple[IntArray, ComplexArray]:
        """Diagonalize the Choi matrix of each count's channel."""
        d = len(self.hamiltonian)
        counts, channels = evolve_by_count(self._counted_process, np.eye(d * d), dt)
        choi = channels.reshape(-1, d, d, d, d).swapaxes(2, 3).reshape(channels.shape)
        eigenvalues, eigenvectors = np.linalg.eigh(choi)
        eigenvalues = np.where(eigenvalues > 1e-15, eigenvalues, 0)
        rank = int(np.count_nonzero(eigenvalues, axis=1).max())
        columns = (eigenvectors * np.sqrt(eigenvalues)[:, None])[..., : -rank - 1 : -1]
        return counts, columns.mT.reshape(len(counts), rank, d, d)

    def _build_first_order_kraus(self, dt: float) -> tuple[IntArray, ComplexArray]:
        d = len(self.hamiltonian)
        operators_by_count = {0: [np.eye(d) + dt * self._compute_drift()]}
        for jump in self.jumps:
            operators_by_count.setdefault(jump.change, []).append(np.sqrt(dt) * jump.operator)
        counts = sorted(operators_by_count)
        kraus = np.zeros(
            (len(counts), 1, max(map(len, operators_by_count.values())), d, d), complex
        )
        for symbol, count in enumerate(counts):
            kraus[symbol, 0, : len(operators_by_count[count])] = operators_by_count[count]
        return np.array(counts), project_to_stiefel(kraus, SINGLE_LINK)[:, 0]

    def _resolve_initial_state(self, initial_state: str | ArrayLike) -> ComplexArray:
        shape = self.hamiltonian.shape
        if not isinstance(initial_state, str):
            return validate_initial_state(initial_state, shape)
        if check_choice("initial_state", initial_state, ("empty", "steady")) == "steady":
            return self.steady_state()
        state = np.zeros(shape, complex)
        state[0, 0] = 1
        return state


def count_statistics[Parameters](
    model: HiddenStateModel[Parameters], dt: float = 1.0
) -> CountStatistics:
    """Return the long-run current and Fano factor of a model of the counts per ``dt``."""
    _, matrices, trace = model.transfer_matrices()
    dt = check_number("dt", dt, low=1e-12)
    counts = as_finite("symbols_", model.symbols_)
    step, *moments = (np.tensordot(counts**power, matrices, 1).T for power in range(3))
    mean, variance = compute_cumulant_rates(step - np.eye(len(step)), moments[0], moments[1], trace)
    # In discrete time, a step's own variance is its mean square less its squared mean.
    return CountStatistics(mean / dt, compute_fano_factor(mean, variance - mean**2))
