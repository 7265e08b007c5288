"""The mean and the interval of a forecast, from paths that are driven by resampled errors.

The paths advance in blocks of steps, and each block is reduced to its statistics at once.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit.reservoir.core.forecasting import volatility
from ketfit.reservoir.core.forecasting.correction.prediction import is_active
from ketfit.reservoir.core.forecasting.linear.filter import FilterBank
from ketfit.reservoir.core.forecasting.model import History, Model
from ketfit.reservoir.core.forecasting.restoration import Restorer
from ketfit.reservoir.core.forecasting.rollout import Rollout

_PATHS_PER_TAIL = 50
_MIN_PATHS = 1024
_MAX_PATHS = 20_480
# A reservoir's paths halve at this step and at each doubling of it, and twice as many neighboring
# steps share their quantiles.
_FIRST_THINNING_STEP = 16
_MAX_POOLED_STEPS = 16
_BLOCK_ENTRIES = 2**17
# A path's error in the mean or drift is one standard error. The trend of a short series is less
# certain than that: it is this many standard deviations over the number of steps.
_SHORT_SERIES_DRIFT = 11.0
_MAX_DRIFT = 0.6
_MIN_SHIFT_PROBABILITY = 0.15
_MAX_GAP = 100_000


class PathStatistics(NamedTuple):
    """Each has shape (steps, columns, origins)."""

    mean: FloatArray
    lower: FloatArray
    upper: FloatArray


def count_paths(level: float) -> int:
    """Return the number of paths whose quantiles are a forecast's interval."""
    n_paths = np.clip(_PATHS_PER_TAIL / ((1 - level) / 2), _MIN_PATHS, _MAX_PATHS)
    return int(n_paths // (2 * _MAX_POOLED_STEPS) * (2 * _MAX_POOLED_STEPS))


def simulate_statistics(
    model: Model,
    history: History,
    residuals: FloatArray,
    restorer: Restorer,
    n_steps: int,
    level: float,
    n_paths: int,
    rng: np.random.Generator,
) -> PathStatistics:
    """Simulate an even number ``n_paths`` from each origin. A longer horizon extends them."""
    n_origins, n_columns = history["lowest"].shape
    rollout = Rollout.from_history(
        model, history, n_paths, is_exact=True
    )  # the residuals include shot noise
    source = _InnovationSource(model, history, residuals, n_paths, rng)
    probabilities = np.clip(
        restorer.persistences, _MIN_SHIFT_PROBABILITY, 1 - _MIN_SHIFT_PROBABILITY
    )
    is_shifted = rng.random((n_columns, n_origins, n_paths)) < probabilities[..., None]
    pending_steps = restorer.pending_steps[..., None] * is_shifted
    is_thinned = (
        is_active(model["corrections"]) and n_origins == 1 and n_paths == count_paths(level)
    )
    block_steps = max(_BLOCK_ENTRIES // (n_columns * n_origins * n_paths), 1)
    widening = _compute_gap_widening(model, history, n_steps + _MAX_POOLED_STEPS)
    statistics = np.empty((3, n_steps, n_columns, n_origins))
    for start, stop, n_pooled in _iterate_blocks(n_steps, block_steps, is_thinned):
        n_active = n_paths // n_pooled
        if n_active < pending_steps.shape[-1]:
            rollout.truncate_paths(n_active)
            source.truncate_paths(n_active)
            pending_steps = pending_steps[..., :n_active]
        paths = rollout.advance_paths(source.sample_innovations(stop - start))
        paths = paths.reshape(-1, n_columns, n_origins, n_active)
        if widening is not None:
            means = paths.mean(axis=-1, keepdims=True)
            paths = means + widening[start:stop, ..., None] * (paths - means)
        paths = paths + pending_steps
        bounds = _compute_bounds(paths, n_pooled, level)
        values = np.concatenate([bounds, paths], axis=-1)[: n_steps - start]
        restored = restorer.restore_values(values, start)[0]
        statistics[0, start:stop] = restored[..., 2:].mean(axis=-1)
        statistics[1:, start:stop] = np.moveaxis(restored[..., :2], -1, 0)
    return PathStatistics(*statistics)


def _compute_gap_widening(model: Model, history: History, n_steps: int) -> FloatArray | None:
    """Return the factor (steps, columns, origins) by which missing last values widen the paths.

    After k missing values, a forecast h steps ahead has the linear filter's error at h + k steps.
    """
    n_missing = np.minimum(history["volatility"][..., volatility.N_MISSING].T, _MAX_GAP).astype(int)
    if not n_missing.any():
        return None
    n_columns = len(n_missing)
    bank = FilterBank(model["filters"], 2)
    innovations = np.zeros((n_steps + n_missing.max(), n_columns, 2))
    innovations[0, :, 1] = 1
    buffer = np.zeros((bank.width + len(innovations), n_columns, 2))
    _, _, state_size, n_smoothers = history["smoothers"].shape
    bank.run_closed_loop(buffer, np.zeros((n_columns, state_size, 2 * n_smoothers)), 0, innovations)
    variances = np.cumsum(np.diff(buffer[bank.width :]) ** 2, axis=0)
    leads = np.arange(n_steps)[:, None, None] + n_missing
    return np.asarray(np.sqrt(np.take_along_axis(variances, leads, axis=0) / variances[:n_steps]))


def _iterate_blocks(
    n_steps: int, block_steps: int, is_thinned: bool
) -> Iterator[tuple[int, int, int]]:
    """Yield each block's first and last step, and the number of steps that it pools."""
    start = 0
    n_pooled = 1
    next_thinning = _FIRST_THINNING_STEP if is_thinned else np.inf
    while start < n_steps:
        if start == next_thinning:
            n_pooled *= 2
            next_thinning = 2 * start if n_pooled < _MAX_POOLED_STEPS else np.inf
        last_step = -(-n_steps // n_pooled) * n_pooled
        stop = int(min(start + block_steps * n_pooled, next_thinning, last_step))
        yield start, stop, n_pooled
        start = stop


def _compute_bounds(paths: FloatArray, n_pooled: int, level: float) -> FloatArray:
    """Return two quantiles along the last axis. Pooled steps share their deviations from the mean.

    A new path falls below the k-th of n with probability k / (n + 1). Weibull's quantiles use that
    position, so few paths make an interval noisy but not narrow.
    """
    means = paths.mean(axis=-1, keepdims=True)
    grouped = np.moveaxis((paths - means).reshape(-1, n_pooled, *paths.shape[1:]), 1, -2)
    ordered = np.sort(grouped.reshape(*grouped.shape[:-2], -1), axis=-1)
    index, fraction = divmod(max((1 - level) / 2 * (ordered.shape[-1] + 1) - 1, 0), 1)
    outer = ordered[..., [int(index), -1 - int(index)]]
    inner = ordered[..., [int(index) + 1, -2 - int(index)]]
    return np.asarray(means + (outer + fraction * (inner - outer)).repeat(n_pooled, axis=0))


class _InnovationSource:
    """Resamples rows of residuals, in antithetic pairs of paths, at each path's own volatility."""

    def __init__(
        self,
        model: Model,
        history: History,
        residuals: FloatArray,
        n_paths: int,
        rng: np.random.Generator,
    ) -> None:
        volatilities = model["volatilities"]
        self._rng = rng
        self._noise = np.column_stack(
            list(map(volatility.normalize_residuals, volatilities, residuals.T, strict=True))
        )
        self._gains = np.array([column["gain"] for column in volatilities], float)
        self._persistences = np.array([column["persistence"] for column in volatilities], float)
        states = np.asarray(history["volatility"], float).T.repeat(n_paths // 2, axis=-1)
        self._scales = np.ascontiguousarray(states[volatility.SCALE])
        # Each path has its own error in the fitted scale, and in the fitted mean or drift.
        n_pairs = states.shape[-1]
        units = np.array([[column["unit"] * column["inflation"]] for column in volatilities])
        self._units = units * np.exp(states[volatility.LOG_FACTOR])
        self._units *= np.sqrt(len(residuals) / rng.chisquare(len(residuals), n_pairs))
        n_steps = history["n_steps"].repeat(n_paths // 2)
        deviations = np.sqrt(np.mean(self._noise**2, axis=0))[:, None] * self._scales
        drift_errors = np.clip(_SHORT_SERIES_DRIFT / n_steps, 1 / np.sqrt(n_steps), _MAX_DRIFT)
        self._drifts = deviations * rng.normal(0, drift_errors)

    def sample_innovations(self, n_steps: int) -> FloatArray:
        """Return the next innovations, of shape (steps, columns, paths)."""
        n_rows = len(self._noise)
        indices = (2 * n_rows * self._rng.random((n_steps, self._scales.shape[1]))).astype(int)
        noise = np.ascontiguousarray(np.vstack([self._noise, -self._noise])[indices].mT)
        volatility.scale_noise(self._gains, self._persistences, self._scales, noise)
        halves = (noise + self._drifts) * self._units
        return np.stack([halves, -halves], axis=-1).reshape(n_steps, len(self._units), -1)

    def truncate_paths(self, n_paths: int) -> None:
        self._scales = self._scales[:, : n_paths // 2].copy()
        self._units = self._units[:, : n_paths // 2]
        self._drifts = self._drifts[:, : n_paths // 2]
