"""One neuron: an activation of a weighted sum, computed by a circuit."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from qiskit import QuantumCircuit

from ketfit._core.arrays import FloatArray, as_read_only
from ketfit._core.errors import ParameterError
from ketfit._core.estimator import (
    CircuitExport,
    Columns,
    Estimator,
    ExportOption,
    ExportRequest,
    PredictionRequest,
    build_prediction_columns,
)
from ketfit._core.rng import RandomState, check_random_state, resolve_seed
from ketfit._core.schema import Validator
from ketfit._core.validation import as_finite, check_choice, check_number
from ketfit.neuron.circuits.base import CircuitDesign
from ketfit.neuron.circuits.counts import compute_zero_fraction
from ketfit.neuron.circuits.device import run_layer_on_device
from ketfit.neuron.circuits.ladder import LadderDesign
from ketfit.neuron.circuits.methods import METHODS, create_design
from ketfit.neuron.core import encoding
from ketfit.neuron.core.approximation.polynomials import (
    Activation,
    Approximation,
    approximate,
    check_approximation_parameters,
)
from ketfit.neuron.core.approximation.series import run_clenshaw
from ketfit.neuron.core.layer_kernels import forward_layer
from ketfit.neuron.core.shot_noise import check_shots, create_shot_rng
lazy from ketfit.hardware import Device
lazy from ketfit.hardware.device import check_device

DEFAULT_INPUT_NOTE = "The circuits are for an input at the center of the data."


class QuantumNeuron(Estimator):
    """p(z) with z = (w.x + b) / (N + 1), where p is a polynomial that approximates the activation.

    There is nothing to fit, and the parameters are validated on first use.

    Parameters
    ----------
    weights : array of shape (N,)
    bias : float
    activation, gain, degree, tol, expansion
        The function z -> activation(gain z) and its polynomial, as in :func:`approximate`.
    method : {"qsp", "ladder"}
        Folded quantum signal processing, or the ladder of Maronese, Destri and Prati.
    scaling : {"box", "cosine"}
        With "box", inputs, weights and bias lie in [-1, 1]. With "cosine" they have any magnitude,
        and z is the cosine between (x, 1) and (w, b).
    peak : float
        For "qsp", the fraction of the readout's range that p spans. Shots scale as 1 / peak².
    shots : int or None
        None gives exact values.
    random_state : int, Generator or None

    Examples
    --------
    >>> neuron = QuantumNeuron([0.9, -0.7, 0.6, 0.2], 0.4, "tanh", gain=2, degree=7)
    >>> round(neuron([0.5, -0.3, 0.8, 0.1]), 2), neuron.n_qubits, neuron.shots_for(0.01) < 10_000
    (0.55, 5, True)
    """

    export_options = ExportOption.INPUTS

    def __init__(
        self,
        weights: ArrayLike,
        bias: float = 0.0,
        activation: Activation = "tanh",
        *,
        gain: float = 1.0,
        degree: int | None = None,
        tol: float | None = None,
        expansion: str = "minimax",
        method: str = "qsp",
        scaling: str = "box",
        peak: float = 0.99,
        shots: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.weights = weights
        self.bias = bias
        self.activation = activation
        self.gain = gain
        self.degree = degree
        self.tol = tol
        self.expansion = expansion
        self.method = method
        self.scaling = scaling
        self.peak = peak
        self.shots = shots
        self.random_state = random_state

    def __setattr__(self, name: str, value: object) -> None:
        # The cached design does not depend on these, which a training loop assigns at every step.
        if name in ("weights", "bias"):
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    def validate_parameters(self) -> None:
        """Raise ``ValueError`` for any parameter that is invalid for all inputs."""
        self._validate_weights()
        check_approximation_parameters(
            self.activation, self.gain, self.degree, self.tol, self.expansion
        )
        if check_choice("method", self.method, METHODS) == "qsp":
            check_number("peak", self.peak, 0.01, 1)
        check_shots("shots", self.shots)
        check_random_state(self.random_state)

    @property
    def polynomial(self) -> Approximation:
        """The polynomial, with its ``degree`` and its maximum ``error``."""
        return self._design.polynomial

    @property
    def n_qubits(self) -> int:
        return self._design.count_qubits(self._n_data_qubits)

    @property
    def n_cx(self) -> int:
        """The circuit's CX gates with all qubits connected, as ``hardware.cost`` counts them."""
        return self._design.compute_cost(self._n_data_qubits).two_qubit_gates

    def __call__(self, x: ArrayLike, *, device: Device | None = None) -> float | FloatArray:
        """Return the activation of one input, or of many with the N values on the last axis."""
        if device is not None:
            check_device(device)
            inputs = self._validate_inputs(x)
            input_states, weight_state = self._encode_states(inputs.reshape(-1, inputs.shape[-1]))
            values = run_layer_on_device(
                device, self._design, input_states, weight_state[None], self.shots
            )
            values = values.reshape(inputs.shape[:-1])
        else:
            values = self._compute_exact_values(x)
            if self.shots is not None:
                rng = create_shot_rng(resolve_seed(self.random_state), np.asarray(x, np.float64))
                values = self._design.sample_values(values, self.shots, rng)
        return float(values) if values.ndim == 0 else values

    def shots_for(self, error: float, x: ArrayLike | None = None) -> int:
        """Return the shots for a standard error of ``error``, at ``x`` or at the worst input."""
        values = None if x is None else self._compute_exact_values(x)
        return self._design.count_shots(check_number("error", error, 1e-100), values)

    def to_qiskit(self, x: ArrayLike, measure: bool = False) -> QuantumCircuit:
        """Return the circuit for one input. :meth:`decode` reads its counts or probabilities."""
        angles = self._design.compute_angles(*self._encode_states(self._validate_single_input(x)))
        return self._design.bind_template(self._n_data_qubits, angles, measure)

    def template(self, measure: bool = False) -> QuantumCircuit:
        """Return the circuit with parameters in place of :meth:`angles`, to transpile only once.

        It is the same for all neurons with this polynomial and this number of inputs.
        """
        return self._design.bind_template(self._n_data_qubits, None, measure)

    def angles(self, x: ArrayLike) -> FloatArray:
        """Return the values of the template's parameters, with one row for each input."""
        return self._design.compute_angles(*self._encode_states(self._validate_inputs(x)))

    def amplitude_circuit(self, x: ArrayLike) -> tuple[QuantumCircuit, float]:
        """Return the ladder's G and its scale K, with <0|G|0> = p(z) / K, for either ``method``."""
        design = LadderDesign(self.polynomial)
        angles = design.compute_angles(*self._encode_states(self._validate_single_input(x)))
        design.check_circuit_size(self._n_data_qubits)
        return design.build_amplitude_circuit(self._n_data_qubits, angles), design.scale

    def decode(self, counts: Mapping[str, float]) -> float:
        """Return the activation from counts or probabilities by bit string, in Qiskit's order.

        The strings cover the measured qubits, or all qubits.
        """
        n_measured = len(self._design.get_measured_qubits(self._n_data_qubits))
        zero_fraction = compute_zero_fraction(counts, n_measured, self.n_qubits)
        return float(self._design.decode_probability(np.array(zero_fraction)))

    def portable_params(self) -> dict[str, Any]:
        """Return the parameters, with a callable activation replaced by its coefficients."""
        parameters: dict[str, Any] = self.get_params(deep=False)
        if callable(self.activation):
            parameters["activation"] = self.polynomial.to_dict()
        return parameters

    def predict_columns(self, request: PredictionRequest) -> Columns:
        """Return the column "prediction" of ``ketfit predict``."""
        return build_prediction_columns(np.asarray(self(request.rows)))

    def export_circuits(self, request: ExportRequest) -> CircuitExport:
        """Return the circuit for the last row of the request's inputs, or else for x = 0."""
        if request.inputs is None:
            circuit = self.to_qiskit(np.zeros_like(self._validate_weights()[0]), request.measure)
            return CircuitExport({"neuron": circuit}, [DEFAULT_INPUT_NOTE])
        return CircuitExport({"neuron": self.to_qiskit(request.inputs[-1], request.measure)})

    def _check_usable(self) -> None:
        self.validate_parameters()

    def _validate_state(self, state: Validator) -> None:
        """A neuron has no fitted attributes."""

    def _get_saved_parameters(self) -> dict[str, Any]:
        return self.portable_params()

    @cached_property
    def _design(self) -> CircuitDesign:
        self.validate_parameters()
        polynomial = approximate(
            self.activation,
            gain=self.gain,
            degree=self.degree,
            tol=self.tol,
            expansion=self.expansion,
        )
        return create_design(self.method, polynomial, self.shots, self.peak)

    @property
    def _n_data_qubits(self) -> int:
        return encoding.count_data_qubits(len(self._validate_weights()[0]), self.scaling)

    def _compute_exact_values(self, x: ArrayLike) -> FloatArray:
        weights, bias = self._validate_weights()
        if self.scaling == "cosine":
            inputs = self._validate_inputs(x)
            columns = inputs.reshape(-1, len(weights)).T.copy()
            layer_weights = np.append(weights, bias).reshape(-1, 1)
            values = forward_layer(columns, layer_weights, self.polynomial.chebyshev)[0]
            return np.asarray(values).reshape(inputs.shape[:-1])
        # Validating a large array takes longer than the kernel, which checks the range as it reads.
        if type(x) is np.ndarray and x.dtype == np.float64 and x.shape[-1:] == weights.shape:
            inputs = x
        else:
            inputs = self._validate_inputs(x)
        rows = as_read_only(np.ascontiguousarray(inputs).reshape(-1, len(weights)))
        z = np.empty(len(rows))
        if not encoding.compute_box_products(rows, weights.copy(), bias, z):
            self._validate_inputs(x)  # raises the error that names the value
        run_clenshaw(self.polynomial.chebyshev, z, z)
        return z.reshape(inputs.shape[:-1])

    def _encode_states(self, inputs: FloatArray) -> tuple[FloatArray, FloatArray]:
        weight_state = encoding.encode_weights(*self._validate_weights(), self.scaling)
        return encoding.encode_inputs(inputs, self.scaling), weight_state

    def _validate_weights(self) -> tuple[FloatArray, float]:
        check_choice("scaling", self.scaling, encoding.SCALINGS)
        weights = as_finite("weights", self.weights)
        bias = check_number("bias", self.bias)
        if weights.ndim != 1 or not weights.size:
            raise ParameterError(
                f"weights must be a list of numbers, got shape {weights.shape}.", "weights"
            )
        encoding.check_range("weights", weights, self.scaling)
        encoding.check_range("bias", np.array(bias), self.scaling)
        if self.scaling == "cosine" and weights @ weights + bias**2 < 1e-300:
            raise ParameterError(
                'scaling="cosine" requires a non-zero vector, but weights and bias are all 0.',
                "weights",
                "bias",
            )
        return weights, bias

    def _validate_inputs(self, x: ArrayLike) -> FloatArray:
        inputs = as_finite("x", x)
        n_inputs = len(self._validate_weights()[0])
        if inputs.shape[-1:] != (n_inputs,):
            raise ValueError(
                f"x must have shape ({n_inputs},) or (rows, {n_inputs}), one value for each "
                f"weight, got {inputs.shape}."
            )
        encoding.check_range("x", inputs, self.scaling)
        return inputs

    def _validate_single_input(self, x: ArrayLike) -> FloatArray:
        inputs = self._validate_inputs(x)
        if inputs.ndim != 1:
            raise ValueError(
                f"A circuit takes one input, got shape {inputs.shape}. For many, bind angles(x) "
                "to template()."
            )
        return inputs
