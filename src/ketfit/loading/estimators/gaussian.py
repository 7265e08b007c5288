"""The loader of correlated normals, log-normals and copulas, at sizes with no dense vector."""

import copy
import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import ParameterError
from ketfit._core.estimator import check_input_features
from ketfit._core.rng import RandomState, check_random_state, resolve_seed
from ketfit._core.schema import Validator
from ketfit._core.validation import check_choice, check_integer, check_number
from ketfit.loading.core.circuit import Circuit
from ketfit.loading.core.coordinates import Coordinates, TabulatedAxis
from ketfit.loading.core.discretization.grid_parameters import QubitCounts, is_representable
from ketfit.loading.core.distances import compute_distances
from ketfit.loading.core.gaussian.chain import GaussianChain
from ketfit.loading.core.gaussian.copula import ScaleMixture
from ketfit.loading.core.gaussian.densities import check_variable_count, read_density
from ketfit.loading.core.gaussian.distributions import (
    FourierDistribution,
    GaussianTarget,
    compute_chain_divergence,
)
from ketfit.loading.core.gaussian.fitting import (
    MARGINALS,
    LatentModel,
    compute_mass_outside,
    create_coordinates,
    fit_latent_model,
)
from ketfit.loading.core.gaussian.fourier_shifts import build_chain_circuit, select_mode_qubits
from ketfit.loading.core.gaussian.layout import (
    MAX_REGISTER_QUBITS,
    Layout,
    plan_layout,
    select_qubits,
)
from ketfit.loading.core.registers import split_states
from ketfit.loading.estimators.base import Loader
from ketfit.loading.estimators.gaussian_invariants import check_gaussian_loader

# A smaller change of a correlation is below the sampling error of most data.
_MAX_CORRELATION_ERROR = 0.005
_WIDE_PARAMETERS = {"n_deviations": 7.0, "tol": 1e-10}


class GaussianLoader(Loader):
    """Load correlated normal variables, or increasing functions of them, by Fourier shifts.

    Given the earlier variables, each is normal about a linear function of them. Its register gets a
    Gaussian spectrum, a phase that shifts it by that function, and a Fourier transform. The gates
    follow from the covariance, with no search. Their number grows with the square of the variables,
    or in proportion to them for a Markov chain, and the state is the root of the target.

    Parameters
    ----------
    n_qubits : int, one for each variable, or None
        At most 12 each. None is 7 for one variable, 6 for up to three, and else 5, or up to 8 for a
        variable that the earlier ones nearly determine. Pricing may then use a copy with more.
    marginals : {"normal", "lognormal", "empirical"} or None
        The values that the basis states represent, at no cost in gates. "lognormal" is the
        exponential of the normal. "empirical" gives each variable the quantiles of its samples,
        with exponential tails beyond them, and keeps their Pearson correlations: a copula. None is
        "lognormal" for a ``lognorm`` or the result of ``model_log_prices``, and else "normal".
    n_components : {1, 2}
        With "empirical", 2 allows a mixture of two scales, which has joint extremes more often. It
        takes one more qubit, and is used if it raises the likelihood and the registers resolve it.
    n_deviations : float or None
        Each register spans this many latent standard deviations on either side. None is 5, or 5.5
        for "lognormal", or fewer where the register would not resolve its conditional
        distribution.
    tol : float
        The weight that each register's spectrum may omit. A larger one can take fewer gates.
    random_state : int, Generator or None
        It affects only ``sample`` and estimates.

    Attributes
    ----------
    values_ : list of arrays
        The value of each index, for each register.
    mixing_ : array of shape (variables, variables)
        The variables are this times the registers' values. It is the identity, unless a normal
        variable is too nearly determined by the earlier ones: its register then holds its residual.
    correlation_ : array of shape (variables, variables)
        Of the latent normals, as loaded.
    n_components_ : int
        The other attributes are listed under ``Loader``. ``target_`` is the density at the grid's
        points. It, ``grid_`` and ``probabilities_`` are computed when read, up to 32 qubits.

    Examples
    --------
    >>> from scipy.stats import multivariate_normal
    >>> normal = multivariate_normal(np.zeros(10), 0.5 + 0.5 * np.eye(10))
    >>> loader = GaussianLoader(n_qubits=5).fit_density(normal)
    >>> loader.n_two_qubit_gates_ < 1700, loader.relative_entropy_ < 1e-4
    (True, True)
    """

    def __init__(
        self,
        n_qubits: QubitCounts | None = None,
        *,
        marginals: str | None = None,
        n_components: int = 1,
        n_deviations: float | None = None,
        tol: float = 1e-7,
        random_state: RandomState = None,
    ) -> None:
        self.n_qubits = n_qubits
        self.marginals = marginals
        self.n_components = n_components
        self.n_deviations = n_deviations
        self.tol = tol
        self.random_state = random_state

    def validate_parameters(self) -> None:
        """Raise ``ValueError`` for any parameter that is invalid for all data."""
        if self.n_qubits is not None:
            for count in np.array(self.n_qubits, dtype=object).ravel():
                check_integer("n_qubits", count, maximum=MAX_REGISTER_QUBITS)
        if self.marginals is not None:
            check_choice("marginals", self.marginals, MARGINALS)
        check_integer("n_components", self.n_components, maximum=2)
        if self.n_components > 1 and self.marginals != "empirical":
            raise ParameterError(
                f'n_components=2 requires marginals="empirical", got {self.marginals!r}.',
                "n_components",
            )
        if self.n_deviations is not None:
            check_number("n_deviations", self.n_deviations, 2, 8)
        check_number("tol", self.tol, 1e-15, 0.1)
        check_random_state(self.random_state)

    def fit_density(self, density: object) -> Self:
        """Fit a frozen SciPy ``norm``, ``multivariate_normal`` or ``lognorm``.

        With ``marginals="lognormal"``, a normal is the distribution of the logarithms.
        """
        self.validate_parameters()
        if self.marginals == "empirical":
            raise ValueError('marginals="empirical" needs samples. Use fit, or other marginals.')
        self._fit_model(read_density(density, self.marginals), None)
        check_input_features(self, self.bounds_.T, len(self.qubits_), reset=True)
        return self

    def distances(self) -> dict[str, float]:
        """Return both relative entropies, total variation and Kolmogorov-Smirnov to ``target_``."""
        shape = [2**count for count in self.qubits_]
        return compute_distances(self.target_, self.probabilities_, shape)

    @property
    def grid_(self) -> FloatArray:
        """The value of each basis state."""
        self._check_dense_size("grid_")
        states = np.arange(2 ** sum(self.qubits_))
        return self._decode_indices(split_states(states, self.qubits_))

    @property
    def target_(self) -> FloatArray:
        """The target's probability of each basis state."""
        self._check_dense_size("target_")
        return self._get_target_distribution().compute_probabilities()

    @property
    def probabilities_(self) -> FloatArray:
        """The circuit's probability of each basis state."""
        self._check_dense_size("probabilities_")
        return self._get_model().compute_probabilities()

    def _fit_samples(self, samples: FloatArray, weights: FloatArray | None) -> None:
        check_variable_count(samples.shape[1])
        marginals = self.marginals or "normal"
        model = fit_latent_model(samples, weights, marginals, self.n_components)
        if len(model.mixture.weights) > 1 and not _is_resolved(model, self._plan_layout(model)):
            model = fit_latent_model(samples, weights, marginals, n_components=1)
        self._fit_model(model, float(len(samples) if weights is None else weights.sum()))

    def _fit_model(self, model: LatentModel, n_samples: float | None) -> None:
        mixture = model.mixture
        layout = self._plan_layout(model)
        qubits = layout.chain.qubits
        with np.errstate(over="ignore"):
            coordinates = create_coordinates(model, layout)
        bounds = np.array([(axis.low, axis.high) for axis in coordinates.axes])
        if not all(is_representable(low, high, 2) for low, high in bounds.tolist()):
            raise ValueError(
                f"float64 cannot represent the values from {bounds.min():g} to {bounds.max():g}. "
                "Rescale the variables."
            )
        if not _is_resolved(model, layout):
            warnings.warn(_describe_unresolved(model, layout), stacklevel=3)
        mode_qubits = select_mode_qubits(layout.chain, self.tol)
        self.qubits_ = qubits
        self.bounds_ = bounds
        self.values_ = [
            axis.decode_indices(np.arange(2**axis.n_qubits)) for axis in coordinates.axes
        ]
        self.mixing_ = coordinates.mixing
        self.correlation_ = layout.correlation
        self.n_components_ = len(mixture.weights)
        self.model_ = {
            **vars(model),
            "mixture": vars(mixture).copy(),
            "edges": [axis.edges for axis in coordinates.axes if isinstance(axis, TabulatedAxis)],
            "coupling": layout.chain.coupling,
            "deviations": layout.chain.deviations,
            "mode_qubits": mode_qubits,
        }
        self.mass_outside_ = compute_mass_outside(model, layout)
        self.n_samples_ = n_samples
        self.seed_ = resolve_seed(self.random_state)
        self._store_gates(build_chain_circuit(layout.chain, mode_qubits))
        self.relative_entropy_ = compute_chain_divergence(
            self._get_target_distribution(), self._get_model()
        )

    def _copy_with_qubits(self, qubits: tuple[int, ...], needs_tails: bool) -> Self:
        """Return the same latent model on other registers, and a wider range if ``needs_tails``."""
        other: Self = copy.copy(self).set_params(n_qubits=qubits, random_state=self.seed_)
        if needs_tails and self.n_deviations is None:
            other.set_params(**_WIDE_PARAMETERS)
        # The fit has warned of any correlation that the smaller registers did not resolve.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            other._fit_model(self._get_latent_model(), self.n_samples_)
        return other

    def _plan_layout(self, model: LatentModel) -> Layout:
        qubits = self._select_qubits(model)
        return plan_layout(
            model.correlation,
            qubits,
            self.n_deviations,
            model.mixture.scales,
            model.mixture.weights,
            model.marginals,
        )

    def _select_qubits(self, model: LatentModel) -> tuple[int, ...]:
        if self.n_qubits is None:
            return select_qubits(model.correlation, float(model.mixture.scales.min()))
        n_variables = len(model.means)
        if np.shape(self.n_qubits) not in [(), (n_variables,)]:
            raise ParameterError(
                f"n_qubits={self.n_qubits!r} must be one number for each of the {n_variables} "
                "variable(s), or one for all.",
                "n_qubits",
            )
        return tuple(np.broadcast_to(self.n_qubits, n_variables).tolist())

    def _validate_state(self, state: Validator) -> None:
        check_gaussian_loader(state)

    @cached_property
    def _distribution(self) -> FourierDistribution:
        self._check_fitted()
        model: dict[str, Any] = self.model_
        chain = GaussianChain(
            tuple(self.qubits_), model["coupling"], model["deviations"], model["mixture"]["weights"]
        )
        return FourierDistribution(chain, model["mode_qubits"])

    def _get_model(self) -> FourierDistribution:
        return self._distribution

    def _get_target_distribution(self) -> GaussianTarget:
        return GaussianTarget(self._distribution.chain)

    def _get_coordinates(self) -> Coordinates:
        self._check_fitted()
        if not (edges := self.model_["edges"]):
            return Coordinates.from_bounds(self.qubits_, self.bounds_, self.mixing_)
        return Coordinates(list(map(TabulatedAxis, self.values_, edges, strict=True)), self.mixing_)

    def _get_circuit(self) -> Circuit:
        circuit = super()._get_circuit()
        return replace(circuit, n_qubits=circuit.n_qubits + self.n_components_ - 1)

    def _get_latent_model(self) -> LatentModel:
        model: dict[str, Any] = self.model_
        fields = {name: model[name] for name in LatentModel.__dataclass_fields__}
        fields["mixture"] = ScaleMixture(**model["mixture"])
        return LatentModel(**fields)


def _is_resolved(model: LatentModel, layout: Layout) -> bool:
    return bool(np.abs(layout.correlation - model.correlation).max() <= _MAX_CORRELATION_ERROR)


def _describe_unresolved(model: LatentModel, layout: Layout) -> str:
    errors = np.abs(layout.correlation - model.correlation)
    i, j = np.unravel_index(errors.argmax(), errors.shape)
    required = select_qubits(model.correlation, float(model.mixture.scales.min()))
    is_resolvable = any(a < b for a, b in zip(layout.chain.qubits, required, strict=True))
    return (
        f"Variables {i} and {j} have the latent correlation {model.correlation[i, j]:.4f}, which "
        f"loads as {layout.correlation[i, j]:.4f}, because the registers cannot resolve a variable "
        "given the others. "
        + (f"Use n_qubits={required}." if is_resolvable else "Remove a redundant variable.")
    )
