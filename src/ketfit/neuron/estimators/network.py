"""The base class of the classifier and the regressor: layers of neurons, measured in between."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
lazy from qiskit import QuantumCircuit

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.errors import ParameterError
from ketfit._core.estimator import (
    CircuitExport,
    Estimator,
    ExportOption,
    ExportRequest,
    as_real_matrix,
    check_input_features,
)
from ketfit._core.rng import RandomState, check_random_state, create_rng, resolve_seed
from ketfit._core.validation import (
    as_finite,
    check_choice,
    check_integer,
)
from ketfit.hardware.noise import DeviceNoise
from ketfit.neuron.circuits.base import CircuitDesign
from ketfit.neuron.circuits.methods import METHODS, create_design
from ketfit.neuron.circuits.network import NetworkCircuits, PredictionCost
from ketfit.neuron.circuits.noisy import NoisyDesign, fit_attenuation
from ketfit.neuron.circuits.routing import check_noise
from ketfit.neuron.core.approximation.polynomials import (
    Activation,
    Approximation,
    approximate,
    check_approximation_parameters,
)
from ketfit.neuron.core.attenuation import Attenuation
from ketfit.neuron.core.network import Network
from ketfit.neuron.core.shot_noise import check_shots
from ketfit.neuron.core.training import TrainingOptions, check_training_memory, train_network
from ketfit.neuron.estimators.architecture import (
    DEFAULT_DEGREE,
    DEFAULT_GAIN,
    DEFAULT_LAYER_SIZES,
    Architecture,
    select_architecture,
)
from ketfit.neuron.estimators.fitting import (
    as_row_matrix,
    check_optimizer_options,
    resolve_shots,
    store_history,
    warn_if_unconverged,
)
from ketfit.neuron.estimators.perceptron import DEFAULT_INPUT_NOTE, QuantumNeuron
lazy from ketfit.hardware import Batch, Device
lazy from ketfit.hardware.device import check_device

# Maps a layer's neurons and their inputs (rows, inputs) to the activations (rows, neurons).
type LayerRunner = Callable[[Sequence[QuantumNeuron], FloatArray], ArrayLike]


class QuantumMLP(Estimator):
    """The base class of both networks. QuantumMLPClassifier documents the parameters."""

    export_options = ExportOption.INPUTS
    _validates_on_use = True

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] | None = None,
        activation: Activation = "tanh",
        *,
        gain: float | None = None,
        degree: int | None = None,
        expansion: str = "minimax",
        method: str = "qsp",
        shots: int | None = None,
        train_shots: int | str | None = "same",
        noise: DeviceNoise | None = None,
        learning_rate: float = 0.03,
        batch_size: int = 128,
        max_updates: int = 100_000,
        validation_fraction: float = 0.1,
        random_state: RandomState = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.gain = gain
        self.degree = degree
        self.expansion = expansion
        self.method = method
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
        check_training_memory(self._get_training_options(), n_rows=1, n_inputs=1, n_outputs=1)
        gain = DEFAULT_GAIN if self.gain is None else self.gain
        check_approximation_parameters(self.activation, gain, self.degree, None, self.expansion)
        self._validate_noise(check_choice("method", self.method, METHODS))
        check_random_state(self.random_state)

    def neurons(self) -> list[list[QuantumNeuron]]:
        """Return every neuron, layer by layer. The first layer takes :meth:`scale_inputs`."""
        check_is_fitted(self, "weights_")
        return [
            [self._create_neuron(layer_index, column) for column in weights.T]
            for layer_index, weights in enumerate(self.weights_)
        ]

    def scale_inputs(self, X: ArrayLike) -> FloatArray:
        """Return the first layer's inputs: standardized rows, scaled to a norm of about 1."""
        table = self._validate_table(X)
        return self._get_network().scale_inputs(table)

    def to_qiskit(self, x: ArrayLike, measure: bool = False) -> list[list[QuantumCircuit]]:
        """Return every neuron's circuit for one row, layer by layer, each on its exact inputs.

        To propagate measured values instead, pass a ``device`` to ``predict``.
        """
        inputs = self.scale_inputs(as_row_matrix(x))
        return self._get_circuits().build_circuits(inputs, measure)

    def batches(self, X: ArrayLike) -> list[Batch]:
        """Return the batch that each layer runs to predict ``X``, for ``ketfit.hardware.cost``."""
        inputs = self.scale_inputs(X)
        return self._get_circuits(is_noisy=True).build_batches(inputs)

    def cost(self) -> PredictionCost:
        """Return the circuits, gates and shots of one row's prediction."""
        return self._get_circuits().compute_cost(check_shots("shots", self.shots))

    def portable_params(self) -> dict[str, Any]:
        """Return the parameters, with a callable activation replaced by its coefficients."""
        parameters: dict[str, Any] = self.get_params(deep=False)
        if callable(self.activation):
            parameters["activation"] = self._get_portable_polynomial().to_dict()
        return parameters

    def export_circuits(self, request: ExportRequest) -> CircuitExport:
        """Return every neuron's circuit for the request's last row, or else the training mean."""
        self._get_circuits().check_total_size()
        inputs = self.input_mean_[None] if request.inputs is None else request.inputs[-1:]
        layers = self.to_qiskit(self._attach_feature_names(inputs), request.measure)
        circuits = {
            f"layer{layer_index}-neuron{neuron_index}": circuit
            for layer_index, layer_circuits in enumerate(layers)
            for neuron_index, circuit in enumerate(layer_circuits)
        }
        notes = [DEFAULT_INPUT_NOTE] if request.inputs is None else []
        notes.append("Each layer's circuits take the exact values of the layer before.")
        return CircuitExport(circuits, notes)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # A row's noise depends on its batch.
        tags.non_deterministic = self.shots is not None or self.noise is not None
        return tags

    def _get_saved_parameters(self) -> dict[str, Any]:
        return self.portable_params()

    def _get_training_options(self) -> TrainingOptions:
        """Validate and return the parameters that the training loop reads."""
        sizes = DEFAULT_LAYER_SIZES if self.hidden_layer_sizes is None else self.hidden_layer_sizes
        return TrainingOptions(
            hidden_layer_sizes=[
                check_integer("hidden_layer_sizes", size, maximum=100_000)
                for size in (sizes if isinstance(sizes, Iterable) else [sizes])
            ],
            **asdict(check_optimizer_options(self)),
        )

    def _validate_noise(self, method: str) -> DeviceNoise | None:
        if (noise := check_noise(self.noise)) is not None and method != "qsp":
            raise ParameterError(
                f"noise requires method='qsp', got method={method!r}, whose signal is too small "
                "for a noisy device.",
                "noise",
                "method",
            )
        return noise

    def _approximate_activation(self, gain: float, degree: int) -> Approximation:
        return approximate(self.activation, gain=gain, degree=degree, expansion=self.expansion)

    def _get_portable_polynomial(self) -> Approximation:
        if getattr(self, "noise_", None) is not None and len(self.polynomials_) > 1:
            return approximate(self.polynomials_[0])
        gain = DEFAULT_GAIN if self.gain is None else self.gain
        return self._approximate_activation(gain, self.degree or DEFAULT_DEGREE)

    def _select_architecture(self, n_features: int) -> Architecture:
        sizes = self._get_training_options().hidden_layer_sizes
        return select_architecture(
            None if self.hidden_layer_sizes is None else sizes,
            self.gain,
            self.degree,
            self._approximate_activation,
            n_features,
            self.noise,
        )

    def _create_training_designs(self, architecture: Architecture) -> list[CircuitDesign]:
        """Return each layer's design without device noise."""
        polynomial = self._approximate_activation(architecture.gain, architecture.degree)
        polynomials = [polynomial] * len(architecture.hidden_layer_sizes)
        polynomials.append(architecture.output_polynomial)
        return _create_layer_designs(self.method, polynomials, self._get_training_options().shots)

    def _fit_network(
        self, X: FloatArray, targets: GenericArray, *, classify: bool
    ) -> list[CircuitDesign]:
        """Train, store the fitted attributes, and return the value of ``_designs``."""
        architecture = self._select_architecture(X.shape[1])
        sizes = architecture.hidden_layer_sizes
        options = replace(self._get_training_options(), hidden_layer_sizes=sizes)
        designs = self._create_training_designs(architecture)
        attenuations = []
        training_designs = designs
        if self.noise is not None:
            attenuations = _fit_attenuations(designs, [X.shape[1], *sizes], self.noise)
            training_designs = _add_noise(designs, self.noise, attenuations)
        seed = resolve_seed(self.random_state)
        rng = create_rng(seed)
        result = train_network(X, targets, training_designs, options, rng, classify=classify)
        self.seed_ = seed
        self.method_ = self.method
        self.gain_ = float(architecture.gain)
        self.noise_ = self.noise
        self.attenuations_ = list(map(asdict, attenuations))
        self.polynomials_ = [design.polynomial.to_dict() for design in designs]
        self.input_mean_ = result.network.input_mean
        self.input_scale_ = result.network.input_scale
        self.weights_ = list(result.network.weights)
        self.output_scale_ = result.output_scale
        self.output_offset_ = result.output_offset
        store_history(self, result.history)
        return designs

    def _finish_fit(self, designs: list[CircuitDesign]) -> None:
        # Caching them last keeps predict from changing the estimator, as scikit-learn requires.
        self._designs = designs
        warn_if_unconverged(self, stacklevel=4)

    @cached_property
    def _designs(self) -> list[CircuitDesign]:
        polynomials = [approximate(polynomial) for polynomial in self.polynomials_]
        return _create_layer_designs(self.method_, polynomials, check_shots("shots", self.shots))

    def _get_network(self) -> Network:
        check_is_fitted(self, "weights_")
        coefficients = [polynomial["chebyshev"] for polynomial in self.polynomials_]
        return Network(self.input_mean_, self.input_scale_, self.weights_, coefficients)

    def _get_noisy_designs(self) -> list[CircuitDesign]:
        """Return the designs under ``noise``, which may have been changed since the fit."""
        if (noise := self._validate_noise(self.method_)) is None:
            return self._designs
        if noise == self.noise_:
            attenuations = [Attenuation(**fields) for fields in self.attenuations_]
        else:
            input_counts = [len(weights) - 1 for weights in self.weights_]
            attenuations = _fit_attenuations(self._designs, input_counts, noise)
        return _add_noise(self._designs, noise, attenuations)

    def _get_circuits(self, *, is_noisy: bool = False) -> NetworkCircuits:
        network = self._get_network()
        return NetworkCircuits(network, self._get_noisy_designs() if is_noisy else self._designs)

    def _create_neuron(self, layer_index: int, column: FloatArray) -> QuantumNeuron:
        neuron = QuantumNeuron(
            column[:-1].copy(),
            float(column[-1]),
            self.polynomials_[layer_index],
            method=self.method_,
            scaling="cosine",
        )
        neuron._design = self._designs[layer_index]  # a layer shares its phases and its template
        return neuron

    def _validate_table(self, X: ArrayLike) -> GenericArray:
        check_is_fitted(self, "weights_")
        table: GenericArray = as_real_matrix(X)
        check_input_features(self, X, table.shape[1], reset=False)
        return table

    def _compute_outputs(
        self, X: ArrayLike, device: Device | None, run_layer: LayerRunner | None
    ) -> FloatArray:
        """Return the scaled values of the last layer, with shape (outputs, rows)."""
        if device is not None and run_layer is not None:
            raise ValueError("Give either device or run_layer, not both.")
        table = self._validate_table(X)
        network = self._get_network()
        if device is not None:
            check_device(device)
            inputs = network.scale_inputs(table)
            values = (
                self._get_circuits(is_noisy=not device.is_noiseless)
                .run_on_device(device, inputs, self.shots)
                .T.copy()
            )
        elif run_layer is not None:
            values = self._run_layers(run_layer, network.scale_inputs(table)).T.copy()
        elif shots := resolve_shots(check_shots("shots", self.shots), self.noise):
            values = network.sample_outputs(table, self._get_noisy_designs(), shots, self.seed_)
        else:
            values = network.compute_outputs(table)
        values *= self.output_scale_[:, None]
        values += self.output_offset_[:, None]
        return values

    def _run_layers(self, run_layer: LayerRunner, values: FloatArray) -> FloatArray:
        for neurons in self.neurons():
            shape = (len(values), len(neurons))
            values = as_finite("The result of run_layer", run_layer(neurons, values))
            if values.shape != shape:
                raise ValueError(f"run_layer must return shape {shape}, got {values.shape}.")
        return values


def _create_layer_designs(
    method: str, polynomials: Sequence[Approximation], shots: int | None
) -> list[CircuitDesign]:
    """Return each layer's design. All hidden layers have one polynomial, and share one design."""
    n_hidden = len(polynomials) - 1
    hidden_designs = [create_design(method, polynomials[0], shots)] * n_hidden if n_hidden else []
    return [*hidden_designs, create_design(method, polynomials[-1], shots)]


def _fit_attenuations(
    designs: Sequence[CircuitDesign], input_counts: Sequence[int], noise: DeviceNoise
) -> list[Attenuation]:
    return [
        fit_attenuation(tuple(design.polynomial.chebyshev), n_inputs, noise)
        for design, n_inputs in zip(designs, input_counts, strict=True)
    ]


def _add_noise(
    designs: Sequence[CircuitDesign], noise: DeviceNoise, attenuations: Sequence[Attenuation]
) -> list[CircuitDesign]:
    return [
        NoisyDesign(design.polynomial, noise, attenuation)
        for design, attenuation in zip(designs, attenuations, strict=True)
    ]
