"""The base class of loaders that prepare a given state, and not only its distribution."""

from typing import Self

from numpy.typing import ArrayLike

from ketfit._core.estimator import check_input_features
from ketfit._core.schema import Validator
from ketfit.loading.core.discretization.targets import Target
from ketfit.loading.core.search.amplitude_target import AmplitudeTarget, create_amplitude_target
from ketfit.loading.estimators.dense import DenseLoader
from ketfit.loading.estimators.invariants import check_amplitudes


class AmplitudeLoader(DenseLoader):
    """A loader whose state approximates +sqrt(``target_``), or the given amplitudes.

    Attributes
    ----------
    fidelity_ : float or None
        |<target state|circuit's state>|^2. None for a ``DistributionLoader`` from a version-1 file,
        whose signs are arbitrary.
    target_amplitudes_ : array of shape (states,) or None
        The normalized input of ``fit_amplitudes``. None after any other fit.
    """

    fidelity_: float | None

    def fit_amplitudes(self, amplitudes: ArrayLike) -> Self:
        """Fit a state of signed or complex amplitudes, including its global phase.

        ``amplitudes`` are flat or have one axis per variable, and are normalized. Complex ones add
        RZ gates. ``target_`` holds their squared moduli.
        """
        self.validate_parameters()
        self._fit_target(create_amplitude_target(self.n_qubits, self.bounds, amplitudes))
        check_input_features(self, self.bounds_.T, len(self.qubits_), reset=True)
        return self

    def _store_fidelity(self, target: Target, fidelity: float) -> None:
        self.fidelity_ = fidelity
        self.target_amplitudes_ = target.amplitudes if isinstance(target, AmplitudeTarget) else None

    def _validate_state(self, state: Validator) -> None:
        super()._validate_state(state)
        check_amplitudes(state)

    def _get_target(self) -> Target:
        target = super()._get_target()
        if self.target_amplitudes_ is None:
            return target
        return AmplitudeTarget(
            target.grid, target.probabilities, 0.0, amplitudes=self.target_amplitudes_
        )
