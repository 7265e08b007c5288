"""The shallow loader."""

import warnings

from sklearn.exceptions import ConvergenceWarning

from ketfit._core.arrays import FloatArray, resolve_backend
from ketfit._core.parallel.threads import check_n_jobs, resolve_n_jobs
from ketfit._core.rng import RandomState
from ketfit._core.schema import Validator
from ketfit._core.validation import check_choice, check_integer, check_number
from ketfit.loading.core.circuit import Circuit
from ketfit.loading.core.discretization.grid_parameters import Bounds, QubitCounts
from ketfit.loading.core.discretization.targets import Target
from ketfit.loading.core.search.amplitude_target import AmplitudeTarget
from ketfit.loading.core.search.circuit_search import MAX_SEARCHED_GATES
from ketfit.loading.core.search.size_selection import Selection, select_circuit
from ketfit.loading.core.state_preparation import count_exact_gates
from ketfit.loading.core.statevector.workspace import Workspace
from ketfit.loading.estimators.amplitudes import AmplitudeLoader
from ketfit.loading.estimators.implicit import ImplicitLoader
from ketfit.loading.estimators.invariants import check_search

DEFAULT_GATES_PER_QUBIT = 4


class DistributionLoader(AmplitudeLoader, ImplicitLoader):
    """The best circuit found within a budget of CZ gates, or the shortest that meets a tolerance.

    It minimizes KL(target || model) = sum t log(t / p) over circuits of increasing length:
    matrix-product staircases, and shorter circuits grown where the gradient is steepest. Negative
    amplitudes are penalized, so the state is +sqrt(target) with a fidelity of about 1 - KL / 2.
    ``fit_amplitudes`` maximizes the fidelity with signed or complex amplitudes instead.

    On samples it holds out a fifth, selects the length with the lowest sum of training and held-out
    error, and refines that circuit on all samples. It may thus use fewer gates than allowed.

    Above 22 qubits in all, a distribution or samples are fitted as a tensor train, with no dense
    vector: up to 50 qubits a variable, and 256 in all.

    Parameters
    ----------
    n_qubits : int, or one for each variable
    bounds : (low, high), one pair for each variable, or None
        The first and last value of the grid. None, also for one end, keeps the tails.
    max_two_qubit_gates : int or None
        None is 4 per qubit, or more if the dependence between variables needs it. With ``tol``,
        None is no limit.
    tol : float or None
        Stop at the first circuit whose relative entropy is at most this. On samples it is measured
        from the smoothed histogram, because the raw one is mostly noise on a fine grid. In
        ``fit_amplitudes`` it limits 1 - fidelity.
    connectivity : {"full", "line"}
        "line" connects only qubits i and i + 1.
    n_jobs : int or None
        Threads for large states. None uses every core, within any limit set on BLAS.
    device : {"cpu", "cuda", "cuda:N"}
        Where states of over 20 qubits are simulated; a GPU needs the ``torch`` extra. It is not the
        quantum ``Device`` that methods take, and a fitted model does not need it.
    random_state : int, Generator or None

    Attributes
    ----------
    path_ : dict of arrays
        For each circuit that improved on the shorter ones: "two_qubit_gates", and its
        "relative_entropy" and "total_variation" from ``target_``. On samples also
        "held_out_log_loss", and the circuits are those fitted without the held-out fifth. After
        ``fit_amplitudes`` also "fidelity".
    fidelity_ : float or None
        |<target state|circuit's state>|^2. None in a model from a version-1 file.
    target_amplitudes_ : array of shape (states,) or None
        The normalized input of ``fit_amplitudes``. Otherwise the target state is sqrt(target_).
    converged_ : bool
        False if ``tol`` was not met. The other attributes are listed under ``Loader``.

    Examples
    --------
    >>> from scipy.stats import norm
    >>> loader = DistributionLoader(6, bounds=(-3, 3), tol=1e-3, random_state=0).fit_density(norm())
    >>> loader.relative_entropy_ <= 1e-3, loader.n_two_qubit_gates_ < 20
    (True, True)
    """

    def __init__(
        self,
        n_qubits: QubitCounts = 6,
        *,
        bounds: Bounds = None,
        max_two_qubit_gates: int | None = None,
        tol: float | None = None,
        connectivity: str = "full",
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: RandomState = None,
    ) -> None:
        self.n_qubits = n_qubits
        self.bounds = bounds
        self.max_two_qubit_gates = max_two_qubit_gates
        self.tol = tol
        self.connectivity = connectivity
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state

    def validate_parameters(self) -> None:
        """Raise ``ValueError`` for any parameter that is invalid for all data."""
        super().validate_parameters()
        if self.max_two_qubit_gates is not None:
            check_integer("max_two_qubit_gates", self.max_two_qubit_gates, minimum=0)
        if self.tol is not None:
            check_number("tol", self.tol, low=0)
        check_choice("connectivity", self.connectivity, ("full", "line"))
        check_n_jobs(self.n_jobs)
        resolve_backend(self.device)

    def _fit_circuit(self, target: Target, seed: int) -> tuple[Circuit, FloatArray]:
        budget = self._get_gate_budget(sum(target.grid.qubits))
        workspace = Workspace(resolve_backend(self.device), resolve_n_jobs(self.n_jobs))
        on_line = self.connectivity == "line"
        selection = select_circuit(target, budget, float(self.tol or 0), on_line, seed, workspace)
        self.path_ = selection.path
        self.converged_ = self.tol is None or selection.meets_tolerance
        self._store_fidelity(target, selection.fidelity)
        if not self.converged_:
            measure = "infidelity" if isinstance(target, AmplitudeTarget) else "relative entropy"
            warnings.warn(
                f"The {measure} is {selection.error:.3g}, above tol={self.tol:g}. "
                + self._suggest_remedy(selection, budget),
                ConvergenceWarning,
                stacklevel=4,
            )
        return selection.circuit, selection.probabilities

    def _validate_state(self, state: Validator) -> None:
        super()._validate_state(state)
        check_search(state)

    def _get_gate_budget(self, n_qubits: int) -> int:
        if self.max_two_qubit_gates is not None:
            return int(self.max_two_qubit_gates)
        if self.tol is None:
            return DEFAULT_GATES_PER_QUBIT * n_qubits
        return 4 * count_exact_gates(n_qubits)

    def _suggest_remedy(self, selection: Selection, budget: int) -> str:
        if selection.used_held_out_samples:
            return (
                f"More than {selection.circuit.n_two_qubit_gates} gates are not allowed, or do not "
                "improve the held-out loss. Raise tol or max_two_qubit_gates, or add samples."
            )
        if self.connectivity == "line" and budget > MAX_SEARCHED_GATES:
            return f"On a line the search ends at {MAX_SEARCHED_GATES} gates. Raise tol."
        return "Raise tol or max_two_qubit_gates."
