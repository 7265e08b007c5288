"""Quantum dots: one or several levels, and a coherent pair."""

from dataclasses import KW_ONLY, dataclass
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.validation import as_finite, check_number
from ketfit.markov.transport.conductor import Conductor, Contact

_MAX_LEVELS = 5


@dataclass(frozen=True)
class QuantumDot(Conductor):
    """Spinless levels between two leads: H = sum e_m n_m + interaction sum_(m<k) n_m n_k.

    Each level has its own channel in each lead. Bit m of a basis state's index is level m.

    Parameters
    ----------
    gamma_left, gamma_right : float, or one float per level
        Tunnelling rates.
    levels : float, or up to five floats
        The energies e_m.
    interaction : float
    bias : float or None
        The leads are at +bias/2 and -bias/2. None is an infinite bias.
    temperature : float
    equation : {"lindblad", "redfield"}
        Only the first always has Kraus operators. For this system they give the same currents.

    Examples
    --------
    >>> dot = QuantumDot(gamma_left=1.0, gamma_right=0.4)
    >>> round(dot.current(), 8), round(dot.fano_factor(), 8)
    (0.28571429, 0.59183673)
    """

    gamma_left: ArrayLike = 1.0
    gamma_right: ArrayLike = 1.0
    _: KW_ONLY
    levels: ArrayLike = 0.0
    interaction: float = 0.0
    bias: float | None = None
    temperature: float = 0.0
    equation: str = "lindblad"

    def __post_init__(self) -> None:
        self._check_leads()
        check_number("interaction", self.interaction)
        self._tabulate_levels()

    def _tabulate_levels(self) -> FloatArray:
        """Validate and return the energies, the left rates and the right rates, as three rows."""
        names = "levels", "gamma_left", "gamma_right"
        rows = [np.atleast_1d(as_finite(name, getattr(self, name))) for name in names]
        n_levels = len(rows[0])
        if rows[0].ndim != 1 or not 1 <= n_levels <= _MAX_LEVELS:
            raise ValueError(
                f"levels must be 1 to {_MAX_LEVELS} energies, got shape {rows[0].shape}."
            )
        for name, row in zip(names[1:], rows[1:], strict=True):
            if row.shape not in ((1,), (n_levels,)) or row.min() < 0:
                raise ValueError(
                    f"{name} must be one rate, or one for each of the {n_levels} level(s), and not "
                    f"negative, got {getattr(self, name)!r}."
                )
        return np.array(np.broadcast_arrays(*rows))

    @property
    def hamiltonian(self) -> FloatArray:
        energies = self._tabulate_levels()[0]
        occupations = np.arange(2 ** len(energies))[:, None] >> np.arange(len(energies)) & 1
        n_electrons = occupations.sum(axis=1)
        interactions = self.interaction * n_electrons * (n_electrons - 1) / 2
        return np.diag(occupations @ energies + interactions)

    def _build_contacts(self) -> list[Contact]:
        _, left_rates, right_rates = self._tabulate_levels()
        n_levels = len(left_rates)
        lowering = np.eye(2, k=1)
        parity = np.diag([1.0, -1.0])
        contacts = []
        for level in range(n_levels):
            # The Jordan-Wigner transformation.
            factors: list[GenericArray] = (
                [np.eye(2)] * (n_levels - 1 - level) + [lowering] + [parity] * level
            )
            annihilator = reduce(np.kron, factors)
            contacts.append(Contact(annihilator, left_rates[level], is_right=False))
            contacts.append(Contact(annihilator, right_rates[level], is_right=True))
        return contacts


@dataclass(frozen=True)
class DoubleQuantumDot(Conductor):
    """Two dots in series that hold at most one electron, in the basis empty, left, right.

    ::

        H = energy (|L><L| + |R><R|) + (detuning / 2) (|L><L| - |R><R|) + coupling (|L><R| + |R><L|)

    Parameters
    ----------
    gamma_left, gamma_right : float
        Each lead's tunnelling rate to its own dot.
    coupling, detuning, energy : float
    bias, temperature, equation
        As in ``QuantumDot``. The two equations differ where a lead's occupation differs between
        the pair's two energies. Only Redfield's then has no current at zero bias, and only
        Lindblad's has Kraus operators.

    Examples
    --------
    >>> round(DoubleQuantumDot(1.0, 0.4, coupling=0.5, detuning=0.3).current(), 8)
    0.1369863
    """

    gamma_left: float = 1.0
    gamma_right: float = 1.0
    _: KW_ONLY
    coupling: float = 1.0
    detuning: float = 0.0
    energy: float = 0.0
    bias: float | None = None
    temperature: float = 0.0
    equation: str = "redfield"

    def __post_init__(self) -> None:
        self._check_leads()
        for name in ("gamma_left", "gamma_right"):
            check_number(name, getattr(self, name), low=0)
        for name in ("coupling", "detuning", "energy"):
            check_number(name, getattr(self, name))

    @property
    def hamiltonian(self) -> FloatArray:
        left = self.energy + self.detuning / 2
        right = self.energy - self.detuning / 2
        return np.array([[0, 0, 0], [0, left, self.coupling], [0, self.coupling, right]])

    def _build_contacts(self) -> list[Contact]:
        empty, left, right = np.eye(3)
        return [
            Contact(np.outer(empty, left), self.gamma_left, is_right=False),
            Contact(np.outer(empty, right), self.gamma_right, is_right=True),
        ]
