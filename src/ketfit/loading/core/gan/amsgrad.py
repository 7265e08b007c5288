"""The AMSGRAD optimizer of the generator and of the network discriminator.

Its state has four rows: the parameters, the two moments, and the second moment's running maximum.
"""

import math

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit._core.jit.decorators import kernel


def create_amsgrad_state(parameters: FloatArray) -> FloatArray:
    return np.vstack([parameters, np.zeros((3, len(parameters)))])


@kernel
def take_amsgrad_step(
    state: FloatArray, gradient: FloatArray, rate: float, betas: FloatArray, step: int
) -> None:
    """Update ``state`` in place by one descent step. ``step`` starts at 0."""
    beta1 = betas[0]
    beta2 = betas[1]
    step_size = rate / (1 - beta1 ** (step + 1))
    correction = 1 / (1 - beta2 ** (step + 1))
    for i in range(len(gradient)):
        state[1, i] = beta1 * state[1, i] + (1 - beta1) * gradient[i]
        state[2, i] = beta2 * state[2, i] + (1 - beta2) * gradient[i] ** 2
        state[3, i] = max(state[3, i], state[2, i])
        state[0, i] -= step_size * state[1, i] / (math.sqrt(state[3, i] * correction) + 1e-8)
