"""The losses that simulators differentiate: sums over basis states of weights w and amplitudes."""

from collections.abc import Callable
from enum import IntEnum
from types import ModuleType

from ketfit._core.arrays import Array, FloatArray

# Maps angles to the loss and its gradient.
type Objective = Callable[[FloatArray], tuple[float, FloatArray]]

# Added to a probability before a division or a logarithm.
PROBABILITY_EPSILON = 1e-100
# Below this multiple of sqrt(w), the cross-entropy continues along its tangent in the amplitude.
# It is then convex and decreasing, so it corrects a negative amplitude instead of accepting it.
MIN_AMPLITUDE_RATIO = 0.2
# With this multiple of a state as its weights, the overlap has the cross-entropy's Hessian there.
OVERLAP_WEIGHT = -4.0


class Loss(IntEnum):
    EXPECTATION = 0  # sum w psi^2
    OVERLAP = 1  # sum w psi
    CROSS_ENTROPY = 2  # -2 sum w log psi, linear in psi below MIN_AMPLITUDE_RATIO sqrt(w)


def evaluate_loss(xp: ModuleType, loss: Loss, weights: Array, state: Array) -> tuple[Array, Array]:
    """Return the loss, and its gradient with respect to the amplitudes ``state``."""
    if loss == Loss.OVERLAP:
        return weights @ state, weights
    if loss == Loss.EXPECTATION:
        gradient = weights * state
        value = gradient @ state
        gradient *= 2.0
        return value, gradient
    clipped = xp.maximum(state, MIN_AMPLITUDE_RATIO * xp.sqrt(weights + PROBABILITY_EPSILON))
    gradient = weights / clipped
    gradient *= -2.0
    return gradient @ (state - clipped) - 2.0 * (weights @ xp.log(clipped)), gradient
