"""The loss of a network of neurons, with shot and device noise in the forward pass."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.polynomial.chebyshev import chebder

from ketfit._core.arrays import FloatArray, GenericArray, IntArray
from ketfit._core.memory import check_memory
from ketfit._core.parallel.threads import limit_threads
from ketfit.neuron.core.layer_kernels import (
    backward_layer,
    forward_layer,
    gather_rows,
    initialize_weights,
)
from ketfit.neuron.core.network import (
    CHUNK_ROWS,
    MIN_THREADED_WEIGHTS,
    Network,
)
from ketfit.neuron.core.optimizer import Optimizer, OptimizerOptions, TrainingHistory
from ketfit.neuron.core.shot_noise import MeasuredActivation


@dataclass(frozen=True)
class TrainingOptions(OptimizerOptions):
    hidden_layer_sizes: Sequence[int]

    def count_weights(self, n_inputs: int, n_outputs: int) -> int:
        widths = [n_inputs, *self.hidden_layer_sizes, n_outputs]
        return sum(n_in * n_out for n_in, n_out in pairwise(widths))


@dataclass(frozen=True)
class TrainingResult:
    """A prediction is ``output_scale`` times the network's outputs, plus ``output_offset``."""

    network: Network
    output_scale: FloatArray
    output_offset: FloatArray
    history: TrainingHistory


def check_training_memory(
    options: TrainingOptions, n_rows: int, n_inputs: int, n_outputs: int
) -> None:
    n_units = n_inputs + sum(options.hidden_layer_sizes) + n_outputs
    n_values = min(max(options.batch_size, CHUNK_ROWS), n_rows) * n_units
    n_bytes = 48 * (options.count_weights(n_inputs, n_outputs) + n_values)
    check_memory("This network", n_bytes, "Use smaller hidden_layer_sizes.")


def train_network(
    X: FloatArray,
    targets: GenericArray,
    activations: Sequence[MeasuredActivation],
    options: TrainingOptions,
    rng: np.random.Generator,
    *,
    classify: bool,
) -> TrainingResult:
    """Train on ``targets`` of shape (rows, outputs): one-hot if ``classify``, else standardized."""
    check_training_memory(options, len(X), X.shape[1], targets.shape[1])
    trainer = Trainer(X, targets, activations, options, rng, classify=classify)
    is_small = options.count_weights(X.shape[1], targets.shape[1]) < MIN_THREADED_WEIGHTS
    with limit_threads(1) if is_small else nullcontext():
        return trainer.run_training()


class Trainer(Optimizer):
    """The loss of a network, whose parameters are each layer's weights."""

    def __init__(
        self,
        X: FloatArray,
        targets: GenericArray,
        activations: Sequence[MeasuredActivation],
        options: TrainingOptions,
        rng: np.random.Generator,
        *,
        classify: bool,
    ) -> None:
        super().__init__(X, targets, options, rng, classify=classify)
        self._activations = activations
        # A scaled row has a norm of about 1, so the constant 1 keeps its weight in the cosine.
        self._input_scale = self.input_deviations * np.sqrt(X.shape[1])
        self._input_factor = 1 / self._input_scale
        widths = [X.shape[1], *options.hidden_layer_sizes, targets.shape[1]]
        initial = [initialize_weights(n_in, n_out, rng) for n_in, n_out in pairwise(widths)]
        self._initialize_state(initial, max(widths[1:]))
        self._derivatives = [chebder(activation.polynomial.chebyshev) for activation in activations]

    def run_training(self) -> TrainingResult:
        history = self.minimize_loss()
        *weights, (log_scale, offset) = (array.copy() for array in self.parameters)
        coefficients = [activation.polynomial.chebyshev for activation in self._activations]
        network = Network(self.input_mean, self._input_scale, weights, coefficients)
        return TrainingResult(network, np.exp(log_scale), offset, history)

    def compute_gradient(self, rows: IntArray) -> float:
        values = gather_rows(self._table, rows, self.input_mean, self._input_factor)
        tape = []
        for weights, activation in zip(self.parameters, self._activations, strict=False):
            inputs = values
            values, cache = forward_layer(inputs, weights, activation.polynomial.chebyshev)
            tape.append((inputs, cache))
            if self._options.shots is not None:
                self._add_noise(values, activation.compute_variance(values), activation.residual)
        loss = self._backward_loss(values, rows)
        gradient = values
        for k, (inputs, cache) in reversed(list(enumerate(tape))):
            weights = self.parameters[k]
            gradient = backward_layer(
                gradient, inputs, weights, self._derivatives[k], cache, self._gradients[k], k > 0
            )
        return loss
