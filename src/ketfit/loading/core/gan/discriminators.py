"""The GAN's classical discriminators. D = sigmoid(logit) is the probability that a value is real.

Data and generated values lie on the grid, so a batch is a frequency for each bin::

    maximize  L_D = sum real log D + sum fake log(1 - D)

A discriminator updates the ``state`` array that it is given, and keeps no other state.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Protocol

import numpy as np

from ketfit._core.arrays import Array, FloatArray, IntArray
from ketfit._core.jit.decorators import kernel
from ketfit.loading.core.discretization.grid import Grid
from ketfit.loading.core.gan.amsgrad import create_amsgrad_state, take_amsgrad_step
from ketfit.loading.core.gan.bin_formulas import BinFormulas

DISCRIMINATORS = ("table", "network")
_NEGATIVE_SLOPE = 0.2
# The network's inputs span the paper's range from 0, whatever the variables' units.
_INPUT_RANGE = 7.0


class Discriminator(Protocol):
    def update_logits(self, real: Array, fake: Array, step: int) -> Array:
        """Take one step that raises L_D, and return the new logit of every bin."""


class TableDiscriminator:
    """One logit per bin. The rows of ``state`` are the logits and the bins' mean frequencies."""

    def __init__(self, state: Array, rate: float, formulas: BinFormulas) -> None:
        self._logits = state[0, :]
        self._weights = state[1, :]
        self._rate = rate
        self._take_newton_step = formulas.take_newton_step

    @staticmethod
    def create_state(grid: Grid) -> FloatArray:
        return np.stack([np.zeros(grid.size), np.full(grid.size, 2 / grid.size)])

    def update_logits(self, real: Array, fake: Array, step: int) -> Array:
        self._take_newton_step(self._logits, self._weights, real, fake, self._rate)
        return self._logits


class NetworkDiscriminator:
    """Layers of leaky ReLU units on the grid's values. ``state`` is that of AMSGRAD."""

    def __init__(
        self,
        state: FloatArray,
        rate: float,
        grid: Grid,
        hidden_layer_sizes: Sequence[int],
        gradient_penalty: float,
        betas: FloatArray,
    ) -> None:
        self._state = state
        self._rate = rate
        self._gradient_penalty = gradient_penalty
        self._betas = betas
        n_variables = len(grid.qubits)
        inputs = Grid(grid.qubits, np.array([(0, _INPUT_RANGE)] * n_variables)).compute_points()
        widths = np.array([n_variables, *hidden_layer_sizes, 1], dtype=np.int64)
        self._network = (state[0], widths, inputs.reshape(grid.size, -1))

    @staticmethod
    def create_state(
        grid: Grid, hidden_layer_sizes: Sequence[int], rng: np.random.Generator
    ) -> FloatArray:
        layers = [
            rng.uniform(-1, 1, (n_in + 1) * n_out) / n_in**0.5
            for n_in, n_out in pairwise([len(grid.qubits), *hidden_layer_sizes, 1])
        ]
        return create_amsgrad_state(np.concatenate(layers))

    def update_logits(self, real: FloatArray, fake: FloatArray, step: int) -> FloatArray:
        gradient = compute_network_gradient(*self._network, real, fake, self._gradient_penalty)
        take_amsgrad_step(self._state, gradient, self._rate, self._betas, step)
        logits: FloatArray = _compute_logits(*self._network)
        return logits


@kernel
def _view_layer(parameters: FloatArray, widths: IntArray, index: int) -> FloatArray:
    """Return a view of one layer's matrix, whose last row is its biases."""
    start = 0
    for i in range(index):
        start += (widths[i] + 1) * widths[i + 1]
    n_rows = widths[index] + 1
    n_columns = widths[index + 1]
    return parameters[start : start + n_rows * n_columns].reshape(n_rows, n_columns)


@kernel
def _scale_by_relu_slope(values: FloatArray, activations: FloatArray) -> FloatArray:
    """Multiply ``values`` in place by the slope of the leaky ReLU at ``activations``."""
    for x in range(values.shape[0]):
        for j in range(values.shape[1]):
            values[x, j] *= 1.0 if activations[x, j] > 0 else _NEGATIVE_SLOPE
    return values


@kernel
def _compute_activations(
    parameters: FloatArray, widths: IntArray, inputs: FloatArray
) -> list[FloatArray]:
    """Return the inputs, each hidden layer's activations, and the logits, with one row per bin."""
    activations = [inputs]
    for index in range(len(widths) - 1):
        layer = _view_layer(parameters, widths, index)
        sums = np.dot(activations[-1], layer[:-1])
        for x in range(sums.shape[0]):
            for j in range(sums.shape[1]):
                sums[x, j] += layer[-1, j]
        activations.append(_scale_by_relu_slope(sums, sums) if index < len(widths) - 2 else sums)
    return activations


@kernel
def _compute_logits(parameters: FloatArray, widths: IntArray, inputs: FloatArray) -> FloatArray:
    activations: list[FloatArray] = _compute_activations(parameters, widths, inputs)
    return activations[-1].reshape(len(inputs))


@kernel
def compute_network_gradient(
    parameters: FloatArray,
    widths: IntArray,
    inputs: FloatArray,
    real: FloatArray,
    fake: FloatArray,
    penalty: float,
) -> FloatArray:
    """Return the gradient of -L_D + penalty * sum real |d logit / d input|^2."""
    activations = _compute_activations(parameters, widths, inputs)
    n_layers = len(widths) - 1
    # The derivatives of the logit by each layer's sums, from the last, and then by the inputs.
    adjoints: list[FloatArray] = [np.ones((len(real), 1))]
    for index in range(n_layers - 1, -1, -1):
        adjoint = np.dot(adjoints[-1], _view_layer(parameters, widths, index)[:-1].T)
        adjoints.append(_scale_by_relu_slope(adjoint, activations[index]) if index else adjoint)
    errors = np.empty(len(real))
    tangent = adjoints[-1]
    for x in range(len(real)):
        errors[x] = (real[x] + fake[x]) / (1 + math.exp(-activations[-1][x, 0])) - real[x]
        for j in range(tangent.shape[1]):
            tangent[x, j] *= 2 * penalty * real[x]
    gradient = np.empty_like(parameters)
    for index in range(n_layers):
        # The penalty's term is that of a tangent propagated forward through the same slopes.
        signal = np.empty((len(real), widths[index] + 1))
        for x in range(len(real)):
            signal[x, -1] = errors[x]
            for j in range(widths[index]):
                signal[x, j] = errors[x] * activations[index][x, j] + tangent[x, j]
        np.dot(signal.T, adjoints[n_layers - 1 - index], _view_layer(gradient, widths, index))
        tangent = np.dot(tangent, _view_layer(parameters, widths, index)[:-1])
        tangent = _scale_by_relu_slope(tangent, activations[index + 1])
    return gradient
