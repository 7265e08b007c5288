"""The forward pass of a network of neurons, exactly or with shot noise."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np

from ketfit._core.arrays import FloatArray, GenericArray, as_read_only
from ketfit._core.parallel.threads import limit_threads
from ketfit._core.validation import as_finite
from ketfit.neuron.core.encoding import MAX_MAGNITUDE, check_range
from ketfit.neuron.core.layer_kernels import forward_layer, gather_rows
from ketfit.neuron.core.shot_noise import MeasuredActivation, create_shot_rng

CHUNK_ROWS = 2048
# With fewer weights, BLAS would start threads for products that are too small to gain from them.
MIN_THREADED_WEIGHTS = 2**16
_MAX_CACHED_ROWS = 960


def compute_standardization(name: str, values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each column's mean and standard deviation, which is 1 for a constant column."""
    check_range(name, values, "cosine")
    table = as_read_only(values)
    # The moments are taken about the first row, so those of a constant column are exactly 0.
    origin = values[0].astype(np.float64)
    sums = np.zeros_like(origin)
    square_sums = np.zeros_like(origin)
    for start in range(0, len(values), CHUNK_ROWS):
        rows = np.arange(start, min(start + CHUNK_ROWS, len(values)))
        shifted = gather_rows(table, rows, origin, np.ones_like(origin))
        sums += shifted.sum(axis=1)
        square_sums += np.vecdot(shifted, shifted)
    shift = sums / len(values)
    deviations = np.sqrt(np.maximum(square_sums / len(values) - shift**2, 0))
    return origin + shift, np.where(deviations > 0, deviations, 1.0)


class Network:
    """Layers of neurons on the inputs (x - input_mean) / input_scale.

    Layer k has ``weights[k]`` of shape (inputs + 1, neurons), and the activation whose Chebyshev
    series is ``coefficients[k]``. A ``table`` has shape (rows, features) and any real dtype.
    """

    def __init__(
        self,
        input_mean: FloatArray,
        input_scale: FloatArray,
        weights: Sequence[FloatArray],
        coefficients: Sequence[FloatArray],
    ) -> None:
        self.input_mean = _as_writable(input_mean)
        self.input_scale = input_scale
        self.weights = list(map(_as_writable, weights))
        self.coefficients = list(map(_as_writable, coefficients))

    def scale_inputs(self, table: GenericArray) -> FloatArray:
        """Return the first layer's inputs, and reject any that are not finite or too large."""
        scaled: FloatArray = np.subtract(table, self.input_mean, order="C")
        scaled /= self.input_scale
        if not -MAX_MAGNITUDE <= scaled.min() <= scaled.max() <= MAX_MAGNITUDE:
            as_finite("X", table)
            check_range("X", scaled, "cosine")
        return scaled

    def apply_layer(self, index: int, inputs: FloatArray) -> FloatArray:
        """Return one layer's exact values (rows, neurons) for ``inputs`` (rows, inputs)."""
        values = forward_layer(inputs.T.copy(), self.weights[index], self.coefficients[index])[0]
        return np.asarray(values.T)

    def compute_outputs(self, table: GenericArray) -> FloatArray:
        """Return the last layer's exact values, with shape (outputs, rows)."""
        # An odd number of cache lines, so that the features' rows map to different cache sets.
        chunk_rows = min(2**15 // table.shape[1], _MAX_CACHED_ROWS) // 16 * 16 + 40
        return self._forward_chunks(table, chunk_rows, lambda _, values: values)

    def sample_outputs(
        self, table: GenericArray, activations: Sequence[MeasuredActivation], shots: int, seed: int
    ) -> FloatArray:
        """Return the last layer's values (outputs, rows), with shot noise in every layer."""
        rng = create_shot_rng(seed, self.scale_inputs(table))

        def measure_layer(index: int, values: FloatArray) -> FloatArray:
            return activations[index].sample_values(values.T, shots, rng).T.copy()

        return self._forward_chunks(table, CHUNK_ROWS, measure_layer)

    def _forward_chunks(
        self,
        table: GenericArray,
        chunk_rows: int,
        measure_layer: Callable[[int, FloatArray], FloatArray],
    ) -> FloatArray:
        n_rows = len(table)
        table = as_read_only(table)
        input_factor = 1 / self.input_scale
        outputs = np.empty((self.weights[-1].shape[1], n_rows))
        n_weights = sum(weights.size for weights in self.weights)
        needs_thread_limit = n_weights < MIN_THREADED_WEIGHTS < n_weights * n_rows
        with limit_threads(1) if needs_thread_limit else nullcontext():
            for start in range(0, n_rows, chunk_rows):
                rows = np.arange(start, min(start + chunk_rows, n_rows))
                values = gather_rows(table, rows, self.input_mean, input_factor)
                for index, weights in enumerate(self.weights):
                    values, cache = forward_layer(values, weights, self.coefficients[index])
                    # The inverse row norms reveal invalid inputs without another pass over them.
                    if index == 0 and not cache[1].min() > 1 / MAX_MAGNITUDE:
                        self.scale_inputs(table)  # raises the error that names the value
                    values = measure_layer(index, values)
                outputs[:, start : start + chunk_rows] = values
        return outputs


def _as_writable(values: FloatArray) -> FloatArray:
    """Copy a read-only array, such as a memory map, for which Numba would compile again."""
    array = np.ascontiguousarray(values, np.float64)
    return array if array.flags.writeable else array.copy()
