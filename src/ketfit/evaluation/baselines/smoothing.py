"""A regression with additive exponential smoothing errors, fitted by restricted likelihood.

With e the one-step error of u = y - regressors @ coef, and m the season::

    u[t] = level + phi trend + seasonal[t % m] + e
    level <- level + phi trend + alpha e,  trend <- phi trend + beta e,  seasonal[t % m] += gamma e

The errors are linear in the initial state and in coef, so least squares solves for those, and the
optimizer searches at most four parameters. It maximizes the restricted likelihood, which integrates
over the initial state: the plain one is biased toward a season and a trend that never change.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import inner_kernel, kernel

# The searched values are alpha, beta / alpha, gamma / (1 - alpha) and phi.
_WEIGHT_BOUNDS = (1e-4, 1 - 1e-4)
_DAMPING_BOUNDS = (0.8, 0.98)
_STARTS = ((0.05, 0.3, 0.6, 0.95), (0.01, 0.15, 0.8), (0.05, 0.3, 0.7), (0.85, 0.97))
_DIFFERENCE_STEP = 1e-7
_MIN_VARIANCE = 1e-24
_MAX_LOSS = 1e3
# Relative to the Gram matrix's diagonal. Regressors can be collinear with the season.
_RIDGE = 1e-12
_MAX_RADIUS = 1 + 1e-6


class Form(NamedTuple):
    has_trend: bool
    is_damped: bool
    season: int

    def count_parameters(self) -> int:
        """Count the smoothing parameters, the free initial states and the variance."""
        return 3 + 2 * self.has_trend + self.is_damped + (self.season if self.season > 1 else 0)


class Smoothing(NamedTuple):
    """A fitted model. A state is the level, the trend, and the seasonal value of each phase."""

    form: Form
    parameters: FloatArray  # alpha, beta, gamma and phi
    initial_state: FloatArray
    coef: FloatArray
    variance: float  # the mean squared one-step error
    deviance: float  # -2 log restricted likelihood, on the scale of n log(variance) for AIC

    def forecast(self, values: FloatArray, ends: IntArray, horizon: int) -> FloatArray:
        """Return (ends, horizon) forecasts of u, after each number of its ``values``."""
        season = self.form.season
        history = np.empty((len(values), 3))
        _filter(
            values[:, None].copy(), self.initial_state[:, None].copy(), self.parameters, history
        )
        last_rows = ends[:, None] - 1
        seasonal = history[last_rows + 1 - season + np.arange(horizon) % season, 2]
        trend = self._sum_damping(horizon) * history[last_rows, 1]
        return np.asarray(history[last_rows, 0] + trend + seasonal)

    def compute_variance_factors(self, horizon: int) -> FloatArray:
        """Return the variance of each forecast, relative to that of the first."""
        alpha, beta, gamma, _ = self.parameters
        is_full_season = np.arange(1, horizon + 1) % self.form.season == 0
        impulse_response = alpha + beta * self._sum_damping(horizon) + gamma * is_full_season
        return np.cumsum(np.append(1, impulse_response[:-1] ** 2))

    def _sum_damping(self, horizon: int) -> FloatArray:
        return np.cumsum(self.parameters[3] ** np.arange(1, horizon + 1))


def fit_smoothing(form: Form, values: FloatArray, regressors: FloatArray) -> Smoothing:
    """Fit standardized ``values`` (steps,) with ``regressors`` (steps, any number)."""
    # A seasonal state absorbs the level. Each free entry of the initial state is one column.
    free_states = [*range(2, 2 + form.season)] if form.season > 1 else [0]
    free_states += [1] * form.has_trend
    inputs = np.column_stack([values, regressors, np.zeros((len(values), len(free_states)))])
    inputs = np.ascontiguousarray(inputs)  # another layout would compile the kernels again
    states = np.zeros((2 + form.season, inputs.shape[1]))
    states[free_states, np.arange(-len(free_states), 0)] = -1
    free_mask = np.array([True, form.has_trend, form.season > 1, form.is_damped])
    free = np.flatnonzero(free_mask)
    bounds = np.array([_WEIGHT_BOUNDS] * 3 + [_DAMPING_BOUNDS])
    axes = zip(_STARTS, free_mask, (0.0, 0.0, 0.0, 1.0), strict=True)
    starts = np.array([*itertools.product(*(a if is_free else [b] for a, is_free, b in axes))])
    while True:
        starts[:, 1] = np.minimum(starts[:, 1], bounds[1, 1])
        point = min(starts, key=lambda start: _solve(start, inputs, states)[0]).copy()
        point[free] = minimize(
            _compute_loss_and_gradient,
            point[free],
            (point, free, inputs, states),
            method="L-BFGS-B",
            jac=True,
            bounds=bounds[free],
            options={"ftol": 1e-7},
        ).x
        loss, variance, parameters, solution = _solve(point, inputs, states)
        # Only a fast trend beside a season makes the filter unstable.
        if bounds[1, 1] <= 4 * bounds[1, 0] or _is_stable(form, parameters):
            break
        bounds[1, 1] = max(point[1] / 2, 2 * bounds[1, 0])
    initial_state = np.zeros(len(states))
    initial_state[free_states] = solution[-len(free_states) :]
    # AIC charges for the initial state, so the determinant of a constant state is not counted.
    n_steps = len(values)
    deviance = len(free_states) * math.log(variance) + (n_steps - len(free_states)) * loss
    deviance -= form.season * math.log(n_steps / form.season) + form.has_trend * math.log(n_steps)
    return Smoothing(
        form, parameters, initial_state, solution[: -len(free_states)], variance, deviance
    )


def _is_stable(form: Form, parameters: FloatArray) -> bool:
    """Return whether the state forgets old values, from the eigenvalues of the discount matrix."""
    if not form.has_trend or form.season == 1:
        return True
    alpha, beta, gamma, phi = parameters
    transition = np.zeros((2 + form.season,) * 2)
    transition[:2, :2] = [[1, phi], [0, phi]]
    transition[2:, 2:] = np.roll(np.eye(form.season), 1, axis=0)
    gains = np.append([alpha, beta, gamma], np.zeros(form.season - 1))
    discount = transition - np.outer(gains, transition[0] + transition[2])
    return bool(np.abs(np.linalg.eigvals(discount)).max() < _MAX_RADIUS)


@kernel
def _filter(
    errors: FloatArray, states: FloatArray, parameters: FloatArray, history: FloatArray
) -> None:
    """Replace each column of ``errors`` by its one-step errors, from that column of ``states``.

    ``history`` receives the first column's level, trend and newest seasonal value after each step.
    """
    alpha, beta, gamma, phi = parameters[0], parameters[1], parameters[2], parameters[3]
    for step in range(len(errors)):
        phase = 2 + step % (len(states) - 2)
        for column in range(errors.shape[1]):
            trend = phi * states[1, column]
            level = states[0, column] + trend
            error = errors[step, column] - level - states[phase, column]
            errors[step, column] = error
            states[0, column] = level + alpha * error
            states[1, column] = trend + beta * error
            states[phase, column] += gamma * error
        history[step, 0] = states[0, 0]
        history[step, 1] = states[1, 0]
        history[step, 2] = states[phase, 0]


@inner_kernel
def _eliminate_columns(gram: FloatArray) -> FloatArray:
    """Return w with w[0] = 1 that minimizes w' gram w, and leave the pivots on its diagonal."""
    size = len(gram)
    for pivot in range(size):
        gram[pivot, pivot] = gram[pivot, pivot] * (1 + _RIDGE) + _MIN_VARIANCE
    for pivot in range(size - 1, 0, -1):
        for row in range(1, pivot):
            factor = gram[row, pivot] / gram[pivot, pivot]
            for column in range(pivot):
                gram[row, column] -= factor * gram[pivot, column]
    weights = np.ones(size)
    for row in range(1, size):
        total = 0.0
        for column in range(row):
            total += gram[row, column] * weights[column]
        weights[row] = -total / gram[row, row]
    return weights


@kernel
def _solve(
    point: FloatArray, inputs: FloatArray, states: FloatArray
) -> tuple[float, float, FloatArray, FloatArray]:
    """Return the loss, the mean squared error, the parameters and the coef of inputs[:, 1:]."""
    parameters = point.copy()
    parameters[1] *= point[0]
    parameters[2] *= 1 - point[0]
    errors = inputs.copy()
    _filter(errors, states.copy(), parameters, np.empty((len(errors), 3)))
    gram = np.dot(errors.T, errors)
    weights = _eliminate_columns(gram)
    residuals = np.dot(errors, weights)
    variance = np.dot(residuals, residuals) / len(errors) + _MIN_VARIANCE
    loss = math.log(variance)
    n_free_states = np.count_nonzero(states)
    for pivot in range(len(gram) - n_free_states, len(gram)):
        loss += math.log(gram[pivot, pivot]) / (len(errors) - n_free_states)
    return (loss if loss < _MAX_LOSS else _MAX_LOSS), variance, parameters, -weights[1:]


@kernel
def _compute_loss_and_gradient(
    values: FloatArray, point: FloatArray, free: IntArray, inputs: FloatArray, states: FloatArray
) -> tuple[float, FloatArray]:
    point = point.copy()
    for index in range(len(free)):
        point[free[index]] = values[index]
    loss = _solve(point, inputs, states)[0]
    gradient = np.empty(len(free))
    for index in range(len(free)):
        point[free[index]] += _DIFFERENCE_STEP
        gradient[index] = (_solve(point, inputs, states)[0] - loss) / _DIFFERENCE_STEP
        point[free[index]] = values[index]
    return loss, gradient
