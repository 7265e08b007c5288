"""The base class of loaders: all that follows from a fitted circuit and its distribution."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted
lazy from qiskit import QuantumCircuit

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.estimator import (
    CircuitExport,
    Columns,
    Estimator,
    ExportRequest,
    InputKind,
    PredictionRequest,
    check_input_features,
)
from ketfit._core.memory import check_memory
from ketfit._core.rng import RandomState, create_rng, resolve_seed
from ketfit._core.validation import as_finite, check_integer
from ketfit.loading.circuits.conversion import convert_to_qiskit
from ketfit.loading.circuits.estimation import estimate_on_device
from ketfit.loading.circuits.payoff import append_payoff_table, build_estimation_circuit
from ketfit.loading.core.circuit import Circuit
from ketfit.loading.core.coordinates import Coordinates
from ketfit.loading.core.discretization.grid_parameters import MAX_QUBITS
from ketfit.loading.core.estimation.iterative import (
    AmplitudeEstimate,
)
from ketfit.loading.core.estimation.simulation import DEFAULT_SHOTS, EncodedMean, check_probability
from ketfit.loading.core.gaussian.fitting import LatentModel
from ketfit.loading.core.registers import (
    RegisterDistribution,
    RegisterWeights,
    convert_bits_to_indices,
)
from ketfit.loading.core.scenarios import enumerate_scenarios, generate_sobol_points, is_enumerable
from ketfit.loading.core.validation import check_samples
lazy from ketfit.hardware import Device
lazy from ketfit.hardware.device import check_device
lazy from ketfit.hardware.readout_mitigation import project_to_distribution

# One value per basis state, or a function that computes them from ``grid_``.
type Payoff = ArrayLike | Callable[[FloatArray], ArrayLike]

# Fitting uses the streams below these.
_SAMPLE_STREAM = 100
ESTIMATE_STREAM = 101
# The probability that ``score`` gives to all that the circuit cannot produce.
_LOST_MASS = 1e-6


class DenseArrayError(ValueError, AttributeError):
    """An array with one entry per basis state is too large. ``hasattr`` is false for it."""


class Loader(DensityMixin, Estimator):  # type: ignore[misc]
    """A circuit of rotations and CZ gates whose measurements follow a distribution on a grid.

    Attributes
    ----------
    grid_ : array of shape (states,) or (states, variables)
        The value of each basis state. The first variable takes the lowest qubits.
    qubits_, bounds_ : tuple of int, array of shape (variables, 2)
    target_, probabilities_ : arrays of shape (states,)
        The histogram or density, normalized on the grid, and the circuit's distribution.
    mass_outside_ : float
        The fraction of the samples or density that is more than half a step outside the bounds.
    n_samples_ : float or None
        The number of samples on the grid, or None after ``fit_density``.
    relative_entropy_ : float
        KL(target || model).
    gates_, angles_ : arrays
        A row (qubit, -1) per RY, (qubit, -2) per RZ and (qubit, qubit) per CZ; rotations' angles.
    n_two_qubit_gates_ : int
    seed_ : int
        The ``random_state`` that reproduces this fit.
    """

    random_state: RandomState
    input_kind = InputKind.SAMPLES
    _validates_on_use = True

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit samples of shape (samples,) or (samples, variables). Weights are counts.

        ``y`` exists for pipelines and is ignored, with a warning unless weights are given.
        """
        self.validate_parameters()
        samples, weights = check_samples(X, sample_weight)
        if y is not None and weights is None:
            warnings.warn(
                "A loader ignores y, so every sample counts once. If these are weights, pass them "
                "by name: fit(X, sample_weight=weights).",
                stacklevel=2,
            )
        self._fit_samples(samples, weights)
        check_input_features(self, X, samples.shape[1], reset=True)
        return self

    def score_samples(self, X: ArrayLike) -> FloatArray:
        """Return each sample's log density, log(bin probability / volume), or -inf outside."""
        return self._compute_log_densities(self._check_new_samples(X), self._get_model())

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return the mean log density of all samples, so that losing any lowers the score.

        A sample that the circuit cannot produce gets 1e-6 times a Cauchy density that is centered
        on the grid and as wide as it.
        """
        samples = self._check_new_samples(X)
        log_densities = self._compute_log_densities(samples, self._get_model())
        lost_rows = np.flatnonzero(log_densities == -np.inf)
        half_widths = self.bounds_[:, 1] / 2 - self.bounds_[:, 0] / 2
        distances = np.hypot(half_widths, samples[lost_rows] - (self.bounds_[:, 0] + half_widths))
        log_cauchy = np.log(half_widths / np.pi) - 2 * np.log(distances)
        log_densities[lost_rows] = np.log(_LOST_MASS) + log_cauchy.sum(axis=1)
        return float(log_densities.mean())

    def sample(
        self,
        n_samples: int = 1,
        random_state: RandomState = None,
        *,
        device: Device | None = None,
    ) -> FloatArray:
        """Return the grid values of measurements. The seed defaults to the estimator's."""
        model = self._get_model()
        n_samples = check_integer("n_samples", n_samples, minimum=0)
        n_bytes = 8 * n_samples * (1 + 4 * len(model.qubits))
        check_memory(f"n_samples={n_samples:,}", n_bytes, "Sample in smaller batches.")
        if device is not None and n_samples:
            check_device(device)
            bits = device.bits(self.to_qiskit(measure=True), n_samples)[0][0]
            return self._decode_indices(convert_bits_to_indices(bits, model.qubits))
        rng = self._create_rng(random_state, _SAMPLE_STREAM)
        return self._sample_values(rng.random((n_samples, model.uniform_count)), model)

    def measure(self, device: Device, shots: int | None = None) -> FloatArray:
        """Return ``probabilities_`` as measured on a device."""
        check_device(device)
        frequencies = device.frequencies(self.to_qiskit(measure=True), shots)[0][0]
        return project_to_distribution(frequencies.reshape(-1, 2 ** sum(self.qubits_)).sum(axis=0))

    def to_qiskit(self, measure: bool = False) -> QuantumCircuit:
        """Return the circuit that maps |0...0> to a state with ``probabilities_``."""
        return convert_to_qiskit(self._get_circuit(), measure)

    def expectation(self, payoff: Payoff) -> float:
        """Return the mean of ``payoff``: a function of rows of ``grid_``, or one value per state.

        It is exact where the basis states can be enumerated. Above 22 qubits, a function is summed
        over one variable's leading 22 bits, or over up to 2^18 Sobol samples of several.
        """
        model = self._get_model()
        if not callable(payoff) or is_enumerable(model):
            return float(_evaluate_payoff(payoff, self.grid_) @ self.probabilities_)
        if (scenarios := enumerate_scenarios(model, model)) is not None:
            points = self._decode_indices(scenarios.indices[0][:, None])
            return float(_evaluate_payoff(payoff, points) @ scenarios.model_weights)
        indices = model.sample_indices(generate_sobol_points(model.uniform_count))
        return float(_evaluate_payoff(payoff, self._decode_indices(indices)).mean())

    def estimate(
        self,
        payoff: Payoff,
        *,
        precision: float | None = None,
        confidence: float = 0.95,
        shots: int = DEFAULT_SHOTS,
        random_state: RandomState = None,
        device: Device | None = None,
    ) -> AmplitudeEstimate:
        """Estimate ``expectation`` by amplitude estimation.

        Each circuit takes at least ``shots``. ``precision`` is the maximum half-width of the
        interval, in the payoff's units. None is a thousandth of the payoff's range. On a ``device``
        the interval covers its noise too, and so may be wider, with a warning.
        """
        payoffs = _evaluate_payoff(payoff, self.grid_)
        encoded = EncodedMean(
            float(payoffs.min()), float(np.ptp(payoffs)), float(payoffs @ self.probabilities_)
        )
        check_integer("shots", shots, maximum=10**9)
        check_probability("confidence", confidence)
        precision = encoded.check_precision(
            encoded.scale / 1000 if precision is None else precision
        )
        if device is None or not encoded.scale:
            rng = self._create_rng(random_state, ESTIMATE_STREAM)
            return encoded.simulate_estimation(precision, confidence, rng, shots)
        loader = self._get_circuit()
        preparation = append_payoff_table(loader, payoffs)
        return estimate_on_device(
            loader, preparation, encoded, payoffs, device, precision, confidence, shots
        )

    def payoff_circuit(
        self, payoff: Payoff, grover_steps: int = 0, measure: bool = False
    ) -> QuantumCircuit:
        """Return a circuit of the kind that ``estimate`` runs, on one more qubit.

        With no Grover steps, that last qubit is 1 with probability (expectation - minimum payoff)
        / (range of the payoff).
        """
        grover_steps = check_integer("grover_steps", grover_steps, minimum=0)
        preparation = append_payoff_table(self._get_circuit(), _evaluate_payoff(payoff, self.grid_))
        return build_estimation_circuit(preparation, grover_steps, measure, allows_ancilla=False)

    def predict_columns(self, request: PredictionRequest) -> Columns:
        """Return the column "log density" of ``ketfit predict``."""
        return self._predict_columns_under(self._get_model(), request)

    def export_circuits(self, request: ExportRequest) -> CircuitExport:
        """Return the one circuit that ``ketfit export`` writes."""
        return CircuitExport({"loader": self.to_qiskit(request.measure)})

    @abstractmethod
    def _fit_samples(self, samples: FloatArray, weights: FloatArray | None) -> None:
        """Store the fitted attributes, for validated samples of shape (rows, variables)."""

    @abstractmethod
    def _get_model(self) -> RegisterDistribution:
        """Return the distribution of the circuit's measurements."""

    @abstractmethod
    def _get_target_distribution(self) -> RegisterWeights: ...

    def _get_coordinates(self) -> Coordinates:
        self._check_fitted()
        return Coordinates.from_bounds(self.qubits_, self.bounds_)

    def _get_latent_model(self) -> LatentModel | None:
        """Return the target without the grid, if the loader stores that."""
        return None

    def _check_fitted(self) -> None:
        check_is_fitted(self, "gates_")

    def _check_dense_size(self, name: str) -> None:
        self._check_fitted()
        n_qubits = sum(self.qubits_)
        remedy = "Use sample, score_samples, expectation or price_option instead."
        if n_qubits > MAX_QUBITS:
            raise DenseArrayError(
                f"{name} has one entry for each basis state, so it is available for at most "
                f"{MAX_QUBITS} qubits, and this loader has {n_qubits}. {remedy}"
            )
        n_columns = len(self.qubits_) if name == "grid_" else 1
        try:
            check_memory(name, 32 * n_columns * 2**n_qubits, remedy)
        except ValueError as error:
            raise DenseArrayError(str(error)) from None

    def _store_gates(self, circuit: Circuit) -> None:
        self.gates_ = circuit.gates
        self.angles_ = circuit.angles
        self.n_two_qubit_gates_ = circuit.n_two_qubit_gates

    def _get_circuit(self) -> Circuit:
        self._check_fitted()
        return Circuit(sum(self.qubits_), self.gates_, self.angles_)

    def _decode_indices(self, indices: FloatArray | IntArray) -> FloatArray:
        """Return the values in the layout of ``grid_``."""
        values = self._get_coordinates().decode_indices(indices)
        return values[:, 0] if values.shape[1] == 1 else values

    def _sample_values(self, uniforms: FloatArray, model: RegisterDistribution) -> FloatArray:
        return self._decode_indices(model.sample_indices(uniforms))

    def _predict_columns_under(self, model: RegisterWeights, request: PredictionRequest) -> Columns:
        samples = self._check_new_samples(self._attach_feature_names(request.rows))
        log_densities = self._compute_log_densities(samples, model)
        if np.isneginf(log_densities).all():
            warnings.warn(
                f"No row lies on the loader's grid, of {self.bounds_.round(4).tolist()}, so "
                "every log density is -inf. Check the columns and their units.",
                stacklevel=2,
            )
        return {"log density": log_densities}

    def _check_new_samples(self, X: ArrayLike) -> FloatArray:
        self._check_fitted()
        samples = check_samples(X)[0]
        check_input_features(self, X, samples.shape[1], reset=False)
        return samples

    def _compute_log_densities(self, samples: FloatArray, model: RegisterWeights) -> FloatArray:
        indices, log_volumes = self._get_coordinates().encode_samples(samples)
        return model.compute_log_probabilities(indices) - log_volumes

    def _create_rng(self, random_state: RandomState, stream: int) -> np.random.Generator:
        seed = resolve_seed(self.random_state if random_state is None else random_state)
        return create_rng(seed, stream)


def _evaluate_payoff(payoff: Payoff, points: FloatArray) -> FloatArray:
    size = len(points)
    values = as_finite("payoff", payoff(points.copy()) if callable(payoff) else payoff)
    if values.shape not in [(), (size,), (size, 1)]:
        raise ValueError(
            f"payoff must give one number for each of the {size:,} rows of grid_, "
            f"got shape {values.shape}."
        )
    return np.broadcast_to(values.ravel(), size)
