"""BFGS that starts from a given inverse Hessian and can be resumed, as successive halving needs.

SciPy's can do neither cheaply, and its overhead per iteration is several times a small gradient.
"""

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit._core.jit.decorators import summing_kernel
from ketfit.loading.core.statevector.losses import Objective

_MAX_ANGLE_STEP = 1.0
# A predicted decrease below this is rounding error.
_MIN_DECREASE = 1e-14
_ARMIJO_FRACTION = 1e-4


class BFGS:
    """A minimizer with a backtracking line search. ``angles`` and ``value`` are the best so far."""

    def __init__(
        self, objective: Objective, angles: FloatArray, inverse_hessian: FloatArray
    ) -> None:
        self._objective = objective
        self._inverse_hessian = inverse_hessian
        self.angles = angles
        self.value, self._gradient = objective(angles)
        self._step = np.zeros(len(angles))
        self._update_direction(self._gradient)

    def run_evaluations(self, n_evaluations: int) -> None:
        for _ in range(n_evaluations):
            if not self._slope < -_MIN_DECREASE:
                return
            trial_angles = self.angles + self._step
            value, gradient = self._objective(trial_angles)
            if value <= self.value + _ARMIJO_FRACTION * self._slope:
                self.angles = trial_angles
                self.value = value
                self._update_direction(gradient)
            else:
                # Backtrack to the minimum of the interpolating parabola.
                factor = max(0.1, -self._slope / (2 * (value - self.value - self._slope)))
                self._step *= factor
                self._slope *= factor

    def _update_direction(self, gradient: FloatArray) -> None:
        last_step = self._step
        self._step = np.empty(len(gradient))
        self._slope = _update_inverse_hessian(
            self._inverse_hessian, last_step, self._gradient, gradient, self._step
        )
        self._gradient = gradient


@summing_kernel
def _update_inverse_hessian(
    inverse_hessian: FloatArray,
    step: FloatArray,
    old_gradient: FloatArray,
    gradient: FloatArray,
    out: FloatArray,
) -> float:
    """Apply the BFGS update, write the next step to ``out``, and return the slope along it.

    With H the inverse Hessian and y the change of the gradient, ``image`` is H y.
    """
    n = len(step)
    image = np.zeros(n)
    curvature = quadratic_form = 0.0
    for i in range(n):
        total = 0.0
        for j in range(n):
            total += inverse_hessian[i, j] * (gradient[j] - old_gradient[j])
        image[i] = total
        curvature += step[i] * (gradient[i] - old_gradient[i])
        quadratic_form += total * (gradient[i] - old_gradient[i])
    rho = 1 / curvature if curvature > 1e-100 else 0.0
    slope = max_component = 0.0
    for i in range(n):
        step_factor = rho * ((1 + rho * quadratic_form) * step[i] - image[i])
        image_factor = -rho * step[i]
        total = 0.0
        for j in range(n):
            inverse_hessian[i, j] += step_factor * step[j] + image_factor * image[j]
            total += inverse_hessian[i, j] * gradient[j]
        out[i] = -total
        slope -= total * gradient[i]
        max_component = max(max_component, abs(total))
    scale = _MAX_ANGLE_STEP / max(max_component, _MAX_ANGLE_STEP)
    for i in range(n):
        out[i] *= scale
    return slope * scale
