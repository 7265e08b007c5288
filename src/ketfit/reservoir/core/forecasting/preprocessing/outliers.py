"""A causal filter that separates outliers and level shifts from a series.

A step far above the typical one is withheld as pending. Unless the next value confirms it, it was
an outlier, and is discarded. A confirmed step joins the offset as a level shift, or if it is only
moderate, the cleaned series. So the models' trend, season and reservoirs receive bounded steps.

A gradual return from a shift is taken out of the offset, and a sudden return to the recent level
is no shift.
"""

from typing import TypedDict

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit._core.jit.decorators import inline_kernel, kernel

# The entries of the filter's state. An observed value equals CLEANED + OFFSET + PENDING.
CLEANED = 0
OFFSET = 1
PENDING = 2
STEP_SCALE = 3
REVERSIBLE = 4  # the part of the offset from the latest shift
RETURN_LEVEL = 5  # beyond which the cleaned series would be returning from that shift
RECENT_LEVEL = 6
STATE_SIZE = 7
LEVEL_ENTRIES = [CLEANED, RETURN_LEVEL, RECENT_LEVEL]

# In typical steps. The models receive _PASSED_STEP in place of a step above _THRESHOLD.
_THRESHOLD = 5.5
_PASSED_STEP = 1.5
# Beyond this length the threshold grows with its logarithm, as the largest ordinary step does.
_LONG_SERIES_STEPS = 300
# A random walk's jumps belong to its trend, so a shift in one must be larger, and larger again if
# the typical step is estimated from few values.
_RANDOM_WALK_MARGIN = 2.0
_SHORT_WALK_MARGIN = 110.0
# The return level starts this many typical steps behind the series, and recedes at this rate.
_RETURN_MARGIN = 1.0
_RETURN_RATE = 0.1
_SCALE_RATE = 0.1
_LEVEL_RATE = 0.03
_TRIMMED_FRACTION = 0.1
_MIN_RELATIVE_SCALE = 1e-3
_MAX_SHIFTS = 4
_STEPS_PER_EXTRA_SHIFT = 500
_MAX_PRIOR_PERSISTENCE = 0.8


class OutlierRule(TypedDict):
    """Model files store these keys."""

    threshold: float  # of a pending step, in typical steps
    shift_threshold: float
    min_scale: float  # the typical step in the training data
    drift: float  # the trend per step
    reversion: float  # from 0 for a random walk to 1 for white noise
    persistence: float  # the probability that a pending step is confirmed


def create_inactive_rule() -> OutlierRule:
    return OutlierRule(
        threshold=1e30,
        shift_threshold=1e30,
        min_scale=1.0,
        drift=0.0,
        reversion=0.0,
        persistence=0.0,
    )


def fit_outlier_rule(values: FloatArray) -> tuple[OutlierRule, FloatArray]:
    """Return the rule for a series, with NaN where it is missing, and the state after each step."""
    observed = values[~np.isnan(values)]
    steps = np.diff(observed)
    drift = float(np.sort(steps)[[(len(steps) - 1) // 2, len(steps) // 2]].mean())
    magnitudes = np.sort(np.abs(steps - drift))
    scale = magnitudes[: -max(2, int(_TRIMMED_FRACTION * len(steps)))].mean()
    min_scale = max(float(scale), _MIN_RELATIVE_SCALE * float(magnitudes.mean()), 1e-9)
    # The correlation of consecutive steps is 0 in a random walk, and -1/2 in white noise.
    bounded = np.clip((steps - drift) / min_scale, -3, 3)
    correlation = float(bounded[1:] @ bounded[:-1] / (bounded @ bounded + 1e-9))
    reversion = min(max(-2.5 * correlation, 0), 1)
    # The median step is a noisy estimate of the trend under white noise. Longer spans are not.
    span = len(values) // 4
    slopes = (values[span:] - values[:-span]) / span
    slopes = np.sort(slopes[~np.isnan(slopes)])
    drift += reversion * ((float(slopes[len(slopes) // 2]) if len(slopes) else 0.0) - drift)
    margin = (1 - reversion) * (_RANDOM_WALK_MARGIN + _SHORT_WALK_MARGIN / len(observed))
    threshold = _THRESHOLD + max(float(np.log(len(observed) / _LONG_SERIES_STEPS)), 0)
    rule = OutlierRule(
        threshold=threshold,
        shift_threshold=threshold + margin,
        min_scale=min_scale,
        drift=drift,
        reversion=reversion,
        persistence=0.0,
    )
    state = np.zeros(STATE_SIZE)
    state[LEVEL_ENTRIES] = np.sort(observed[:3] - drift * np.arange(1, 4))[1]
    # Jumps that recur, such as floods or sales campaigns, are part of the dynamics.
    while True:
        states = filter_outliers(rule, state, values)
        pending_steps = states[:-1, PENDING]
        later_steps = values[1:] - values[:-1] + pending_steps
        n_confirmed = np.count_nonzero(np.abs(later_steps - pending_steps) < np.abs(later_steps))
        if n_confirmed <= _MAX_SHIFTS + len(values) // _STEPS_PER_EXTRA_SHIFT:
            break
        rule["threshold"] *= 1.3
    prior = _MAX_PRIOR_PERSISTENCE * (1 - reversion)
    rule["persistence"] = float((n_confirmed + prior) / (np.count_nonzero(pending_steps) + 1))
    return rule, states


def filter_outliers(rule: OutlierRule, state: FloatArray, values: FloatArray) -> FloatArray:
    """Return the state after each of ``values``, of shape (steps, STATE_SIZE)."""
    states = np.empty((len(values), STATE_SIZE))
    _run_filter(
        np.ascontiguousarray(values),
        float(rule["threshold"]),
        float(rule["shift_threshold"]),
        float(rule["min_scale"]),
        float(rule["drift"]),
        float(rule["reversion"]),
        np.array(state, float),
        states,
    )
    return states


@kernel
def _run_filter(
    values: FloatArray,
    threshold: float,
    shift_threshold: float,
    min_scale: float,
    drift: float,
    reversion: float,
    state: FloatArray,
    states: FloatArray,
) -> None:
    for t in range(len(values)):
        state[CLEANED] += drift
        state[RECENT_LEVEL] += drift + _LEVEL_RATE * (state[CLEANED] - state[RECENT_LEVEL])
        state[RETURN_LEVEL] += drift - np.sign(state[REVERSIBLE]) * _RETURN_RATE * min_scale
        if not np.isnan(values[t]):
            scale = max(state[STEP_SCALE], min_scale)
            step = values[t] - state[OFFSET] - state[CLEANED]
            is_confirmed = abs(step - state[PENDING]) < abs(step)
            if is_confirmed:
                step -= state[PENDING]
                _confirm_step(state, scale, shift_threshold)
            gap = reversion * (state[RECENT_LEVEL] - state[CLEANED])
            excess = step - gap if step * gap > 0 else step
            is_withheld = abs(excess) > threshold * scale and excess * step > 0
            state[PENDING] = excess - np.sign(step) * _PASSED_STEP * scale if is_withheld else 0.0
            if not is_withheld:
                _absorb_return(state, state[CLEANED] + step)
            state[CLEANED] = values[t] - state[OFFSET] - state[PENDING]
            # One outlier barely raises the scale, and a run of large steps raises it quickly.
            max_step = (_PASSED_STEP if is_withheld and not is_confirmed else threshold) * scale
            state[STEP_SCALE] += _SCALE_RATE * (min(abs(step), max_step) - state[STEP_SCALE])
        for entry in range(STATE_SIZE):
            states[t, entry] = state[entry]


@inline_kernel
def _confirm_step(state: FloatArray, scale: float, shift_threshold: float) -> None:
    shift = state[PENDING]
    is_reversal = state[REVERSIBLE] * shift < 0
    if abs(shift) < (shift_threshold - _PASSED_STEP) * scale and not is_reversal:
        state[CLEANED] += shift
        return
    state[OFFSET] += shift
    state[REVERSIBLE] = shift + state[REVERSIBLE] * is_reversal
    margin = (_PASSED_STEP + _RETURN_MARGIN) * scale
    state[RETURN_LEVEL] = state[CLEANED] - np.sign(state[REVERSIBLE]) * margin


@inline_kernel
def _absorb_return(state: FloatArray, new_level: float) -> None:
    direction = np.sign(state[REVERSIBLE])
    distance = max(direction * (state[RETURN_LEVEL] - new_level), 0.0)
    returned = direction * min(distance, abs(state[REVERSIBLE]))
    state[OFFSET] -= returned
    state[REVERSIBLE] -= returned
