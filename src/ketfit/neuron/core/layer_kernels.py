"""A layer of neurons and its gradient, for the estimators and the PyTorch module.

Values have shape (features, rows), so that every inner loop runs along the long axis.
Weights have shape (inputs + 1, neurons), with the biases as the last row.
"""

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import summing_kernel
from ketfit._core.simd import prefetch_element
from ketfit.neuron.core.approximation.series import run_clenshaw

# The cosines z (neurons, rows), and the inverse norms of each (x, 1) and of each (w, b).
type LayerCache = tuple[FloatArray, FloatArray, FloatArray]


@summing_kernel
def gather_rows(
    table: FloatArray, rows: IntArray, center: FloatArray, factor: FloatArray
) -> FloatArray:
    """Return ((table[rows] - center) * factor).T, writing one cache line at a time."""
    x = np.empty((table.shape[1], len(rows)))
    n_blocked_rows = len(rows) // 8 * 8
    row_stride = table.strides[0] // table.itemsize
    for start in range(0, n_blocked_rows, 8):
        r = rows[start:]
        block_rows = (r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7])  # held in registers
        for k in range(len(x)):
            next_row = rows[min(start + 8 + k % 8, len(rows) - 1)]
            prefetch_element(table, next_row * row_stride + k // 8 * 8)
            shift = center[k]
            scale = factor[k]
            for i in range(8):
                x[k, np.uint64(start + i)] = (table[np.uint64(block_rows[i]), k] - shift) * scale
    for i in range(n_blocked_rows, len(rows)):
        for k in range(len(x)):
            x[k, i] = (table[rows[i], k] - center[k]) * factor[k]
    return x


@summing_kernel
def forward_layer(
    x: FloatArray, weights: FloatArray, coefficients: FloatArray
) -> tuple[FloatArray, LayerCache]:
    """Return p(z), where z is the cosine between (x, 1) and (w, b), and the backward cache."""
    n_inputs, n_rows = x.shape
    z = np.dot(weights[:-1].T, x)
    # These hold the squared norms first, and then the inverse norms.
    row_factors = np.ones(n_rows)
    neuron_factors = np.zeros(len(z))
    for k in range(len(weights)):
        for j in range(len(z)):
            neuron_factors[j] += weights[k, j] * weights[k, j]
    for k in range(n_inputs):
        for i in range(n_rows):
            row_factors[i] += x[k, i] * x[k, i]
    for i in range(n_rows):
        row_factors[i] = 1 / np.sqrt(row_factors[i])
    for j in range(len(z)):
        bias = weights[n_inputs, j]
        factor = 1 / np.sqrt(neuron_factors[j])
        neuron_factors[j] = factor
        for i in range(n_rows):
            z[j, i] = (z[j, i] + bias) * factor * row_factors[i]
    values = np.empty(z.shape)
    run_clenshaw(coefficients, z.ravel(), values.ravel())
    return values, (z, row_factors, neuron_factors)


@summing_kernel
def backward_layer(
    gradient: FloatArray,
    x: FloatArray,
    weights: FloatArray,
    derivative: FloatArray,
    cache: LayerCache,
    weight_gradient: FloatArray,
    needs_input_gradient: bool,
) -> FloatArray:
    """Backpropagate the ``gradient`` of p into ``weight_gradient``, and return that of x.

    ``derivative`` is the Chebyshev series of dp/dz.
    """
    z, row_factors, neuron_factors = cache
    n_inputs, n_rows = x.shape
    # This holds dp/dz first, and then the gradient of w.x + b.
    sum_gradient = np.empty(z.shape)
    run_clenshaw(derivative, z.ravel(), sum_gradient.ravel())
    # The gradients through the two norms are parallel to each input and each weight vector.
    row_radial = np.zeros(n_rows)
    neuron_radial = np.empty(len(z))
    for j in range(len(z)):
        radial_sum = 0.0
        bias_gradient = 0.0
        factor = neuron_factors[j]
        for i in range(n_rows):
            z_gradient = gradient[j, i] * sum_gradient[j, i]
            radial = z_gradient * z[j, i]
            scaled = z_gradient * factor * row_factors[i]
            row_radial[i] += radial
            sum_gradient[j, i] = scaled
            radial_sum += radial
            bias_gradient += scaled
        weight_gradient[n_inputs, j] = bias_gradient
        neuron_radial[j] = radial_sum * factor * factor
    np.dot(x, sum_gradient.T, weight_gradient[:-1])
    for k in range(len(weights)):
        for j in range(len(z)):
            weight_gradient[k, j] -= weights[k, j] * neuron_radial[j]
    if not needs_input_gradient:
        return np.empty((0, 0))
    input_gradient: FloatArray = np.dot(weights[:-1], sum_gradient)
    for k in range(n_inputs):
        for i in range(n_rows):
            input_gradient[k, i] -= x[k, i] * row_radial[i] * row_factors[i] * row_factors[i]
    return input_gradient


def initialize_weights(n_inputs: int, n_neurons: int, rng: np.random.Generator) -> FloatArray:
    """Return random directions. Their norm affects no output, only the effective step size."""
    return rng.normal(scale=0.3, size=(n_inputs + 1, n_neurons))
