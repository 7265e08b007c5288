"""Inputs and weights as unit vectors u and v, whose inner product z is the neuron's input."""

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit._core.jit.decorators import summing_kernel

SCALINGS = ("box", "cosine")
# The square of this value does not overflow.
MAX_MAGNITUDE = 1e150


def count_data_qubits(n_inputs: int, scaling: str) -> int:
    return (n_inputs + (2 if scaling == "box" else 0)).bit_length()


def check_range(name: str, values: FloatArray, scaling: str) -> None:
    limit = 1.0 if scaling == "box" else MAX_MAGNITUDE
    if values.size and max(float(values.max()), -float(values.min())) > limit:
        largest = values.flat[np.abs(values).argmax()]
        alternative = ', or use scaling="cosine", which accepts any magnitude' * (scaling == "box")
        raise ValueError(
            f"{name} must lie between {-limit:g} and {limit:g}, got {float(largest)!r}. "
            f"Rescale {name}{alternative}."
        )


@summing_kernel
def compute_box_products(x: FloatArray, weights: FloatArray, bias: float, z: FloatArray) -> bool:
    """Compute z <- (x w + b) / (N + 1) for x of shape (rows, N). Return whether |x| <= 1."""
    n_out_of_range = 0
    block_rows = 1 + 2048 // len(weights)  # a block stays in the L1 cache
    for start in range(0, len(x), block_rows):
        block = x[start : start + block_rows]
        out = z[start : start + block_rows]
        flat = block.ravel()
        for k in range(len(flat)):
            n_out_of_range += not abs(flat[k]) <= 1
        np.dot(block, weights, out)
        for i in range(len(out)):
            out[i] = (out[i] + bias) / (len(weights) + 1)
    return n_out_of_range == 0


def encode_inputs(x: FloatArray, scaling: str) -> FloatArray:
    """Return u = (x, 1, A_x, 0) / sqrt(N + 1), or (x, 1) / |(x, 1)|, along the last axis."""
    return _encode_state(x, 1.0, scaling, padding_offset=1)


def encode_weights(weights: FloatArray, bias: float | FloatArray, scaling: str) -> FloatArray:
    """Return v = (w, b, 0, A_w) / sqrt(N + 1), or (w, b) / |(w, b)|, along the last axis."""
    return _encode_state(weights, bias, scaling, padding_offset=2)


def _encode_state(
    values: FloatArray, constant: float | FloatArray, scaling: str, padding_offset: int
) -> FloatArray:
    n_inputs = values.shape[-1]
    # Column-major, because NumPy is slow along an axis as short as the state's.
    state = np.zeros((*values.shape[:-1], 2 ** count_data_qubits(n_inputs, scaling)), order="F")
    state[..., :n_inputs] = values
    state[..., n_inputs] = constant
    if scaling == "box":
        # This entry pads the norm to sqrt(N + 1), at an index where the other vector is 0.
        padding = np.sqrt((1 - state[..., : n_inputs + 1] ** 2).sum(-1))
        state[..., n_inputs + padding_offset] = padding
    return np.asarray(state / np.linalg.norm(state, axis=-1, keepdims=True))
