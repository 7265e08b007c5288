"""The affine map from the user's input values to the values that are encoded."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import ParameterError
from ketfit._core.schema import MAX_FLOAT
from ketfit.reservoir.core.hamiltonians import as_finite_parameter

# Rounding in the user's own scaling must not count as leaving the range.
_RANGE_TOLERANCE = 1e-9
# The drift of a sequence is measured on this many blocks.
_N_BLOCKS = 8
# The squared correlation of eight values with time that chance exceeds with probability 0.001.
_MIN_TREND_CORRELATION = 0.855
# A sequence whose block means explain this fraction of its variance has no stable level, if the
# blocks are long enough to average.
_MIN_LEVEL_VARIANCE = 0.7
_MIN_AVERAGED_STEPS = 5
_MIN_RANGE_CHANGE = 0.01
_DRIFT_MARGIN = 3
_PACKAGE_DIRECTORY = str(Path(__file__).parents[2])


@dataclass(frozen=True)
class InputScaling:
    """Map ``bounds`` onto [-1, 1], then apply the gain and the offset."""

    bounds: FloatArray  # (2, channels)
    out_of_range: Literal["raise", "clip", "allow"]
    gain: float = 1.0
    offset: float = 0.0
    limit: float = np.inf  # the largest magnitude of the result

    def __call__(self, steps: FloatArray) -> FloatArray:
        center, half_width = self._center_and_half_width
        scaled: FloatArray = steps - center
        scaled /= half_width
        if self.out_of_range != "allow" and (magnitude := np.abs(scaled).max()) > 1:
            if magnitude > 1 + _RANGE_TOLERANCE:
                self._report_out_of_range(steps)
            np.clip(scaled, -1, 1, out=scaled)
        if self.gain == 1 and self.offset == 0:
            return scaled
        scaled *= self.gain
        scaled += self.offset
        if self.limit == np.inf:
            return scaled
        return scaled.clip(-self.limit, self.limit, out=scaled)

    @cached_property
    def _center_and_half_width(self) -> tuple[FloatArray, FloatArray]:
        low, high = self.bounds / 2  # halved first, so that the widest range cannot overflow
        return high + low, high - low

    def _report_out_of_range(self, steps: FloatArray) -> None:
        outside_mask = (steps < self.bounds[0]) | (steps > self.bounds[1])
        if not outside_mask.any():
            return
        step, channel = np.unravel_index(outside_mask.argmax(), outside_mask.shape)
        low, high = self.bounds[:, channel]
        description = (
            f"{outside_mask.sum()} of {outside_mask.size} input values lie outside the range; the "
            f"first is {steps[step, channel]:.10g} at step {step}, outside "
            f"[{low:.10g}, {high:.10g}]"
        )
        if self.out_of_range == "raise":
            raise ParameterError(
                f"{description}. Widen input_range, or set it to None to learn it in fit.",
                "input_range",
            )
        warnings.warn(
            f"{description}, which was learned in fit. They were clipped; set input_range before "
            "fitting or training to avoid that.",
            UserWarning,
            skip_file_prefixes=(_PACKAGE_DIRECTORY,),
        )


def check_input_range(input_range: ArrayLike | None) -> None:
    if input_range is None:
        return
    bounds = as_finite_parameter("input_range", input_range)
    if bounds.ndim not in (1, 2) or len(bounds) != 2 or not np.all(bounds[0] < bounds[1]):
        raise ParameterError(
            "input_range must be (low, high) with low < high, each a number or one number per "
            f"channel, got {input_range!r}.",
            "input_range",
        )


def resolve_bounds(steps: FloatArray, input_range: ArrayLike | None) -> FloatArray:
    """Return ``input_range``, or else the range of ``steps``, with shape (2, channels)."""
    n_channels = steps.shape[1]
    if input_range is not None:
        bounds = np.asarray(input_range, float)
        if bounds.shape not in ((2,), (2, n_channels)):
            raise ParameterError(
                f"input_range has bounds for {bounds.shape[1]} channels, but X has {n_channels}.",
                "input_range",
            )
        return np.broadcast_to(bounds.reshape(2, -1), (2, n_channels)).copy()
    bounds = np.stack([steps.min(axis=0), steps.max(axis=0)])
    for channel in np.flatnonzero(bounds[0] == bounds[1]):
        raise ValueError(
            f"Channel {channel} of X is constant ({bounds[0, channel]:g} in n_samples="
            f"{len(steps)} steps), so its range cannot be learned. Set input_range, or drop it."
        )
    return bounds


def widen_for_drift(bounds: FloatArray, steps: FloatArray) -> FloatArray:
    """Return the range of one sequence, with a margin on each channel that is not stationary.

    An encoding's domain is bounded, and such a channel will leave the range that it has had.
    The margin is on both sides, because a readout extrapolates best from the domain's center.
    """
    block_steps = len(steps) // _N_BLOCKS
    if not block_steps:
        return bounds
    scaled = InputScaling(bounds, "allow")(steps[-_N_BLOCKS * block_steps :])
    blocks = scaled.reshape(_N_BLOCKS, block_steps, -1)
    # The extremes reveal a growing amplitude, and a trend that is weak beside a season.
    levels = np.stack([blocks.mean(axis=1), blocks.min(axis=1), blocks.max(axis=1)], axis=1)
    levels -= levels.mean(axis=0)
    time = np.arange(_N_BLOCKS) - (_N_BLOCKS - 1) / 2
    explained = np.tensordot(time, levels, 1) ** 2 / (time @ time)
    is_drifting = explained > _MIN_TREND_CORRELATION * np.sum(levels**2, axis=0)
    if block_steps >= _MIN_AVERAGED_STEPS:
        is_drifting[0] |= levels[:, 0].var(axis=0) > _MIN_LEVEL_VARIANCE * scaled.var(axis=0)
    # Aliasing can make the blocks of a periodic series look like a trend, but its range repeats.
    early, late = (np.stack([half.min(axis=0), half.max(axis=0)]) for half in np.split(scaled, 2))
    is_drifting &= np.abs(late - early).max(axis=0) > _MIN_RANGE_CHANGE
    drift = np.max(is_drifting * np.ptp(levels, axis=0), axis=0) * _N_BLOCKS / (_N_BLOCKS - 1)
    with np.errstate(over="ignore"):
        margin = _DRIFT_MARGIN * drift * (bounds[1] / 2 - bounds[0] / 2)
        return np.asarray(np.clip(bounds + np.stack([-margin, margin]), -MAX_FLOAT, MAX_FLOAT))
