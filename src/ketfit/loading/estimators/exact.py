"""The exact loader, which the shallow one approximates."""

from ketfit._core.arrays import FloatArray
from ketfit._core.rng import RandomState
from ketfit.loading.core.circuit import Circuit
from ketfit.loading.core.discretization.grid_parameters import Bounds, QubitCounts
from ketfit.loading.core.discretization.targets import Target
from ketfit.loading.core.search.amplitude_target import get_amplitudes
from ketfit.loading.core.state_preparation import build_exact_state
from ketfit.loading.estimators.amplitudes import AmplitudeLoader


class ExactLoader(AmplitudeLoader):
    """Load a histogram, a density or any amplitudes exactly, with 2^n - n - 1 CZ gates.

    Each qubit is rotated by 2 arcsin(sqrt(p)), where p is the probability that its bit is 1 given
    all the bits above it. Parameters and attributes are as for ``DistributionLoader``;
    ``random_state`` affects only ``sample`` and ``estimate``.

    Examples
    --------
    >>> loader = ExactLoader(2).fit_density([1, 2, 3, 4])
    >>> loader.probabilities_, loader.n_two_qubit_gates_
    (array([0.1, 0.2, 0.3, 0.4]), 1)
    >>> loader.fit_amplitudes([1, 1j, -1, 1]).n_two_qubit_gates_
    1
    """

    def __init__(
        self, n_qubits: QubitCounts = 6, *, bounds: Bounds = None, random_state: RandomState = None
    ) -> None:
        self.n_qubits = n_qubits
        self.bounds = bounds
        self.random_state = random_state

    def _fit_circuit(self, target: Target, seed: int) -> tuple[Circuit, FloatArray]:
        self._store_fidelity(target, 1.0)
        return build_exact_state(get_amplitudes(target)), target.probabilities.copy()
