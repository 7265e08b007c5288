"""Detection of a series' seasons, from the data and from those that its calendar suggests."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import irfft, rfft

from ketfit._core.arrays import FloatArray
from ketfit.reservoir.core.forecasting.preprocessing.patterns import (
    Pattern,
    estimate_pattern,
    evaluate_pattern,
)

MAX_SEASON = 20_000
MAX_SEASONS = 3

# The length of a year in weeks and in days.
_YEAR_PERIODS = {52: 365.25 / 7, 365: 365.25}
_MAX_DETECTED_SEASON = 2100
COMMON_SEASONS = (4, 7, 12, 24, 52)
# Twice the log-likelihood that a season must gain if it was selected from many.
_MIN_SEASON_EVIDENCE = 3.0
# The evidence that a pattern needs if the calendar suggests it, and if another season does.
_MIN_USUAL_EVIDENCE = 2.0
_MIN_RELATED_EVIDENCE = 12.0
_MIN_MODULATION_EVIDENCE = 200.0
# This times log(season / 12) is added to both: slow noise often resembles a long season.
_LONG_SEASON_EVIDENCE = 2.0
# Weeks of five and seven days.
_RELATED_FACTORS = (5, 7)
_MIN_STOCHASTIC_CYCLES = 6
_MIN_SEARCH_CYCLES = 12
_MIN_SEARCH_STEPS = 600
_MIN_CYCLE_STEPS = 300
_MIN_CYCLE_PERIODS = 10
_MAX_CYCLE_LOSS_RATIO = 0.9
_QUADRATIC_ORDER = 8


class Seasons(NamedTuple):
    lengths: list[int]  # increasing, with a cycle that has no fixed pattern too
    periods: list[float]  # of the fixed patterns, increasing
    evidence: float


def find_seasons(values: FloatArray, usual_seasons: Sequence[int]) -> Seasons:
    """Return the seasons that the data support. ``usual_seasons`` need less evidence."""
    if len(values) < 5 or np.diff(values).std() <= 1e-12:
        return Seasons([], [], 0.0)
    patterns = _select_patterns(values, usual_seasons, _MIN_USUAL_EVIDENCE)
    season = None
    if not patterns:
        season, has_pattern = _search_season(values)
        if not has_pattern and not _is_modulated_season(values, season):
            return Seasons([season] if season > 1 else [], [], 0.0)
        patterns = [_estimate_best_pattern(values, season)]
        # A week of steps also has a daily season, which adapts faster.
        days = [season // factor for factor in _RELATED_FACTORS if season % factor == 0]
        days = [length for length in days if length >= 8]
        patterns += _select_patterns(values, days, _MIN_RELATED_EVIDENCE)[-1:]
    longest = max(round(pattern.period) for pattern in patterns)
    if len(values) >= max(_MIN_SEARCH_STEPS, _MIN_SEARCH_CYCLES * longest):
        patterns += _find_further_pattern(values, sorted(pattern.period for pattern in patterns))
    patterns = sorted(patterns[:MAX_SEASONS], key=lambda pattern: pattern.period)
    periods = [pattern.period for pattern in patterns]
    if season is not None and _is_chaotic_cycle(values, season, periods):
        return Seasons([season], [], 0.0)
    return Seasons(list(map(round, periods)), periods, sum(p.evidence for p in patterns))


def resolve_seasons(values: FloatArray, seasons: Sequence[int]) -> Seasons:
    """Return the given ``seasons``, with a pattern for each that the data support."""
    lengths = sorted({season for season in seasons if season > 1})
    patterns = _select_patterns(values, lengths, 0.0)
    return Seasons(lengths, [p.period for p in patterns], sum(p.evidence for p in patterns))


def fit_patterns(values: FloatArray, periods: Sequence[float]) -> tuple[list[Pattern], FloatArray]:
    """Estimate and subtract each pattern in turn. Returns them, and the adjusted series."""
    patterns = []
    for period in periods:
        patterns.append(estimate_pattern(values, period))
        values = _subtract_pattern(values, patterns[-1])
    return patterns, values


def compute_autoregression_residuals(series: FloatArray, order: int, season: int) -> FloatArray:
    """Return the errors of an autoregression with one intercept per phase, for each row."""
    n_rows = series.shape[1] - order
    n_cycles = -(-n_rows // season)
    padded = np.zeros((len(series), order + 1, n_cycles * season))
    for lag in range(order + 1):
        padded[:, lag, :n_rows] = series[:, lag : lag + n_rows]
    by_phase = padded.reshape(len(series), order + 1, n_cycles, season)
    counts = np.maximum(n_cycles - (np.arange(season) >= n_rows - (n_cycles - 1) * season), 1)
    by_phase -= by_phase.sum(axis=2, keepdims=True) / counts
    lags = padded[:, :-1, :n_rows]
    targets = padded[:, -1, :n_rows]
    gram = lags @ lags.mT
    gram += (1e-13 * gram[:, :1, :1] + 1e-300) * np.eye(order)
    coef = np.linalg.solve(gram, lags @ targets[..., None])
    return np.asarray(targets - (coef.mT @ lags)[:, 0])


def _select_patterns(
    values: FloatArray, seasons: Sequence[int], min_evidence: float
) -> list[Pattern]:
    """Return the pattern of each season that adds this evidence to the shorter ones."""
    patterns = []
    for season in sorted(set(seasons)):
        if 2 <= season <= len(values) // 2:
            pattern = _estimate_best_pattern(values, season)
            if pattern.evidence > min_evidence + _LONG_SEASON_EVIDENCE * max(
                np.log(season / 12), 0
            ):
                patterns.append(pattern)
                values = _subtract_pattern(values, pattern)
    return patterns


def _estimate_best_pattern(values: FloatArray, season: int) -> Pattern:
    """A year is the solar one, unless a whole number of steps fits clearly better."""
    pattern = estimate_pattern(values, float(season))
    if season not in _YEAR_PERIODS:
        return pattern
    solar = estimate_pattern(values, _YEAR_PERIODS[season])
    return pattern if pattern.evidence > 1.2 * solar.evidence + _MIN_USUAL_EVIDENCE else solar


def _subtract_pattern(values: FloatArray, pattern: Pattern) -> FloatArray:
    return values - evaluate_pattern(pattern.period, pattern.values, np.arange(len(values)))


def _find_further_pattern(values: FloatArray, periods: list[float]) -> list[Pattern]:
    """Return the best pattern of a week, a year or another period that remains, if any."""
    adjusted = fit_patterns(values, periods)[1]
    longest = round(periods[-1])
    lengths = [365] if longest == 7 else [factor * longest for factor in _RELATED_FACTORS]
    if longest in (4, 12, 52, 365) or len(periods) > 1:  # a year, or already a week
        lengths = []
    season, has_pattern = _search_season(adjusted)
    is_new = has_pattern and all(round(period) % season for period in periods)
    if is_new and not _is_chaotic_cycle(adjusted, season, [season]):
        lengths.append(season)
    patterns = [
        pattern
        for length in lengths
        for pattern in _select_patterns(adjusted, [length], _MIN_RELATED_EVIDENCE)
    ]
    return sorted(patterns, key=lambda pattern: pattern.evidence)[-1:]


def _is_modulated_season(values: FloatArray, cycle: int) -> bool:
    """Return whether a cycle without a fixed pattern is a day whose shape repeats each week."""
    if cycle == 1 or len(values) < _MIN_SEARCH_STEPS:
        return False
    weeks = [
        factor * cycle
        for factor in _RELATED_FACTORS
        if _MIN_STOCHASTIC_CYCLES * factor * cycle <= len(values)
    ]
    return bool(_select_patterns(fit_patterns(values, [cycle])[1], weeks, _MIN_MODULATION_EVIDENCE))


def _search_season(values: FloatArray) -> tuple[int, bool]:
    """Return the length of the strongest season or cycle, or 1, and whether it is fixed."""
    max_lag = min(_MAX_DETECTED_SEASON, len(values) * 2 // 5)
    if max_lag < 2 or np.diff(values).std() <= 1e-12:
        return 1, False
    peaks = _find_autocorrelation_peaks(values, max_lag)
    # Noise moves a broad peak by a step or two, and a multiple of the season also peaks.
    lags = {lag // k + shift for lag in peaks for k in (1, 2) for shift in (-1, 0, 1)} - {0, 1}
    order = min(16, max(3, len(values) // 25))
    n_rows = len(values) - order
    lags = {lag for lag in lags if lag <= max_lag and lag + order + 2 < n_rows}
    losses = {lag: _compute_loss(values, order, lag) for lag in [1, *sorted(lags)]} if lags else {}
    # A few periods of a stochastic cycle resemble a fixed pattern, so an unusual length gets the
    # penalty of the BIC instead of the AIC.
    evidence = {
        lag: (n_rows - lag - order) * (losses[1] - losses[lag])
        - (2 if lag in COMMON_SEASONS else np.log(n_rows)) * (lag - 1)
        - 4
        for lag in sorted(lags)
    }
    if evidence and max(evidence.values()) > _MIN_SEASON_EVIDENCE:
        return max(evidence, key=evidence.__getitem__), True
    cycles = [lag for lag in peaks if _MIN_STOCHASTIC_CYCLES * lag <= len(values)]
    cycle = max(cycles, key=peaks.__getitem__, default=1)
    return cycle if peaks.get(cycle, 0) > max(0.3, 3.5 / np.sqrt(len(values))) else 1, False


def _compute_loss(values: FloatArray, order: int, season: int) -> float:
    (residuals,) = compute_autoregression_residuals(values[None], order, season)
    return float(np.log(residuals @ residuals / len(residuals) + 1e-14 * values.var() + 1e-300))


def _find_autocorrelation_peaks(values: FloatArray, max_lag: int) -> dict[int, float]:
    """Return the most prominent peaks, by lag, of the detrended and the differenced series."""
    steps = np.arange(len(values))
    detrended = values - np.polyval(np.polyfit(steps, values, 2), steps)
    differences = np.diff(values)
    prominences: dict[int, float] = {}
    for signal in (detrended, differences - differences.mean()):
        correlation = irfft(np.abs(rfft(signal, 2 * len(signal))) ** 2)[: max_lag + 2]
        correlation /= correlation[0] or 1
        interior = correlation[2:-1]
        peaks = 2 + np.flatnonzero((interior > correlation[1:-2]) & (interior >= correlation[3:]))
        # A peak counts by its height, but by no more than its rise from the preceding minimum.
        prominence = np.minimum(correlation, correlation - np.minimum.accumulate(correlation))
        for lag in peaks[np.argsort(-prominence[peaks])[:3]]:
            prominences[int(lag)] = max(prominence[lag], prominences.get(int(lag), 0))
    return prominences


def _is_chaotic_cycle(values: FloatArray, season: int, periods: Sequence[float]) -> bool:
    """Return whether a quadratic autoregression fits worse once the pattern is subtracted.

    A chaotic cycle keeps its phase for many periods, so to a linear model it resembles a fixed
    pattern. Subtracting that pattern hides its dynamics. A short series cannot show this.
    """
    if len(values) < max(_MIN_CYCLE_STEPS, _MIN_CYCLE_PERIODS * season):
        return False
    adjusted = fit_patterns(values, periods)[1]
    return _compute_quadratic_loss(values) < _MAX_CYCLE_LOSS_RATIO * _compute_quadratic_loss(
        adjusted
    )


def _compute_quadratic_loss(values: FloatArray) -> float:
    """Return the squared error of an autoregression on the lags and their pairwise products."""
    rows = sliding_window_view(values - values.mean(), _QUADRATIC_ORDER + 1)
    lags = np.column_stack([rows[:, :-1] / (values.std() or 1), np.ones(len(rows))])
    first, second = np.triu_indices(_QUADRATIC_ORDER + 1)
    design = lags[:, first] * lags[:, second]
    return float(np.sum((rows[:, -1] - design @ np.linalg.lstsq(design, rows[:, -1])[0]) ** 2))
