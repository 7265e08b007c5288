"""The data re-uploading classifier, which is the quantum baseline of the networks."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
lazy from qiskit import QuantumCircuit

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.estimator import (
    CircuitExport,
    Columns,
    Estimator,
    ExportOption,
    ExportRequest,
    PredictionRequest,
    as_real_matrix,
    build_prediction_columns,
    build_probability_columns,
    check_input_features,
)
from ketfit._core.memory import check_memory
from ketfit._core.rng import RandomState, check_random_state, create_rng, resolve_seed
from ketfit._core.schema import Validator
from ketfit._core.validation import as_finite, check_integer
from ketfit.hardware.noise import DeviceNoise
from ketfit.neuron.circuits.reuploading import build_template, fit_attenuations, route_classifier
from ketfit.neuron.circuits.routing import check_noise
from ketfit.neuron.core import reuploading
from ketfit.neuron.core.attenuation import Attenuation
from ketfit.neuron.core.encoding import check_range
from ketfit.neuron.core.network import CHUNK_ROWS
from ketfit.neuron.core.shot_noise import check_shots, create_shot_rng
from ketfit.neuron.estimators import fitting
from ketfit.neuron.estimators.fitting import OptionalDevice
from ketfit.neuron.estimators.invariants import check_variational_classifier
from ketfit.neuron.estimators.perceptron import DEFAULT_INPUT_NOTE
lazy from ketfit.hardware import Batch, Device
lazy from ketfit.hardware.device import check_device

# The states and angles of this many rows stay in the cache.
_SIMULATED_ROWS = 256


class VariationalClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """A data re-uploading circuit (Pérez-Salinas et al., 2020), with a linear softmax readout.

    Each layer rotates every qubit by RY and RZ in turn, at least twice and until every feature has
    been read. An angle is w x + b, for one standardized feature x. A line of CZ gates separates
    the layers, and the logits are linear in the qubits' <Z>. One circuit predicts one row.

    Parameters
    ----------
    n_qubits, n_layers : int
    shots : int or None
        Per row in a prediction. None gives exact values. It can be changed after ``fit``.
    train_shots, noise, learning_rate, batch_size, max_updates, validation_fraction, random_state
        As in :class:`QuantumMLPClassifier`.

    Attributes
    ----------
    classes_ : array
    weights_, biases_ : array of shape (layers, rotations, qubits)
    coef_, intercept_ : array of shape (outputs, qubits) and (outputs,)
        The readout. Two classes have one output.
    noise_, attenuations_, loss_curve_, n_updates_, converged_
        As in :class:`QuantumMLPClassifier`, with one attenuation for each qubit.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(300, noise=0.1, random_state=0)
    >>> model = VariationalClassifier(shots=1000, random_state=0).fit(X[:200], y[:200])
    >>> model.score(X[200:], y[200:]) > 0.95, model.to_qiskit(X[0]).num_nonlocal_gates()
    (True, 21)
    """

    export_options = ExportOption.INPUTS
    _validates_on_use = True

    def __init__(
        self,
        n_qubits: int = 4,
        n_layers: int = 8,
        *,
        shots: int | None = None,
        train_shots: int | str | None = "same",
        noise: DeviceNoise | None = None,
        learning_rate: float = 0.03,
        batch_size: int = 128,
        max_updates: int = 100_000,
        validation_fraction: float = 0.1,
        random_state: RandomState = None,
    ) -> None:
        self.n_qubits = n_qubits
        self.n_layers = n_layers
        self.shots = shots
        self.train_shots = train_shots
        self.noise = noise
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_updates = max_updates
        self.validation_fraction = validation_fraction
        self.random_state = random_state

    def validate_parameters(self) -> None:
        """Raise ``ValueError`` for any parameter that is invalid for all data."""
        check_integer("n_qubits", self.n_qubits, maximum=reuploading.MAX_QUBITS)
        check_integer("n_layers", self.n_layers, maximum=1000)
        check_noise(self.noise)
        fitting.check_optimizer_options(self)
        check_random_state(self.random_state)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on a table ``X`` and one label per row, of two classes or more."""
        self.validate_parameters()
        rows, classes, targets = fitting.validate_labelled_table(self, X, y)
        n_qubits = int(self.n_qubits)
        shape = (int(self.n_layers), reuploading.count_rotations(rows.shape[1], n_qubits), n_qubits)
        n_rows = min(max(self.batch_size, CHUNK_ROWS), len(rows))
        n_bytes = 64.0 * n_rows * (2**n_qubits + np.prod(shape))
        check_memory("This circuit", n_bytes, "Use fewer qubits, layers or columns.")
        attenuations = () if self.noise is None else fit_attenuations(shape, self.noise)
        seed = resolve_seed(self.random_state)
        trainer = reuploading.ReuploadingTrainer(
            rows,
            targets,
            shape,
            attenuations or [Attenuation()] * n_qubits,
            fitting.check_optimizer_options(self),
            create_rng(seed),
        )
        fitting.store_history(self, trainer.minimize_loss())
        weights, biases, readout, (log_scale, offset) = map(np.copy, trainer.parameters)
        self.classes_ = classes
        self.seed_ = seed
        self.noise_ = self.noise
        self.attenuations_ = list(map(asdict, attenuations))
        self.input_mean_ = trainer.input_mean
        self.input_scale_ = trainer.input_deviations
        self.weights_ = weights
        self.biases_ = biases
        self.coef_ = np.exp(log_scale)[:, None] * readout
        self.intercept_ = offset
        fitting.warn_if_unconverged(self, stacklevel=3)
        return self

    def predict_proba(self, X: ArrayLike, *, device: OptionalDevice = None) -> FloatArray:
        """Return the class probabilities (rows, classes). A ``device`` may run the circuits."""
        return fitting.compute_softmax(self._compute_outputs(X, device))

    def predict(self, X: ArrayLike, *, device: OptionalDevice = None) -> GenericArray:
        """Return each row's most probable class. A ``device`` may run the circuits."""
        outputs = self._compute_outputs(X, device)
        return fitting.select_classes(outputs, self.classes_)

    def predict_columns(self, request: PredictionRequest) -> Columns:
        """Return the columns of ``ketfit predict``: the class, and each class's probability."""
        X = self._attach_feature_names(request.rows)
        prediction_columns = build_prediction_columns(self.predict(X))
        return prediction_columns | build_probability_columns(self.classes_, self.predict_proba(X))

    def to_qiskit(self, x: ArrayLike, measure: bool = False) -> QuantumCircuit:
        """Return the circuit of one row."""
        inputs = self._scale_inputs(fitting.as_row_matrix(x))
        template = build_template(self.weights_.shape, measure)
        return template.assign_parameters(self._compute_angles(inputs).ravel())

    def batches(self, X: ArrayLike) -> list[Batch]:
        """Return the batch that a device runs to predict ``X``, for ``ketfit.hardware.cost``."""
        angles = self._compute_angles(self._scale_inputs(X))
        rows = angles.reshape(self.weights_.size, -1).T
        if (noise := check_noise(self.noise)) is None:
            return [Batch(build_template(self.weights_.shape, measure=True), rows)]
        template = route_classifier(self.weights_.shape, noise)
        return [Batch(template.circuit.copy(), template.select_angles(rows))]

    def export_circuits(self, request: ExportRequest) -> CircuitExport:
        """Return the circuit for the request's last row, or else for the training mean."""
        inputs = self.input_mean_[None] if request.inputs is None else request.inputs[-1:]
        circuit = self.to_qiskit(self._attach_feature_names(inputs), request.measure)
        return CircuitExport(
            {"classifier": circuit}, [DEFAULT_INPUT_NOTE] * (request.inputs is None)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # A row's noise depends on its batch.
        tags.non_deterministic = self.shots is not None or self.noise is not None
        return tags

    def _validate_state(self, state: Validator) -> None:
        check_variational_classifier(state)

    def _scale_inputs(self, X: ArrayLike) -> FloatArray:
        check_is_fitted(self, "weights_")
        table = as_real_matrix(X)
        check_input_features(self, X, table.shape[1], reset=False)
        inputs: FloatArray = (as_finite("X", table) - self.input_mean_) / self.input_scale_
        check_range("X", inputs, "cosine")
        return inputs

    def _compute_angles(self, inputs: FloatArray) -> FloatArray:
        features = reuploading.select_features(inputs, self.weights_.shape)
        return reuploading.compute_angles(features, self.weights_, self.biases_)

    def _get_attenuations(self) -> Sequence[Attenuation]:
        """Return each qubit's attenuation under ``noise``, which may have changed since the fit."""
        if (noise := check_noise(self.noise)) is None:
            return [Attenuation()] * self.weights_.shape[2]
        if noise == self.noise_:
            return [Attenuation(**fields) for fields in self.attenuations_]
        return fit_attenuations(self.weights_.shape, noise)

    def _compute_outputs(self, X: ArrayLike, device: OptionalDevice) -> FloatArray:
        z_values = self._simulate_z(X) if device is None else self._measure_z(X, device)
        return np.asarray(self.coef_ @ z_values + self.intercept_[:, None])

    def _simulate_z(self, X: ArrayLike) -> FloatArray:
        inputs = self._scale_inputs(X)
        chunks = np.split(inputs, range(_SIMULATED_ROWS, len(inputs), _SIMULATED_ROWS))
        simulations = (reuploading.Simulation(self._compute_angles(chunk)) for chunk in chunks)
        z_values = np.concatenate([simulation.z_values for simulation in simulations], axis=1)
        if shots := fitting.resolve_shots(check_shots("shots", self.shots), self.noise):
            rng = create_shot_rng(self.seed_, inputs)
            for values, attenuation in zip(z_values, self._get_attenuations(), strict=True):
                values[:] = attenuation.sample_values(values, shots, rng)
        return z_values

    def _measure_z(self, X: ArrayLike, device: Device) -> FloatArray:
        check_device(device)
        shots = device.resolve_shots(self.shots)
        z_values = 2 * device.marginal_frequencies(self.batches(X), 1, shots)[0][..., 0].T - 1
        if device.is_noiseless:
            return z_values
        for values, attenuation in zip(z_values, self._get_attenuations(), strict=True):
            remaining = (
                attenuation.remove_readout_error() if device.mitigate_readout else attenuation
            )
            values[:] = remaining.restore_values(values)
        return z_values
