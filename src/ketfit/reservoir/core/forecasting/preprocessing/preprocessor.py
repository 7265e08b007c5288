"""Decompose a column into a baseline, level shifts and outliers, and the series that is modeled::

BoxCox(value / unit) = seasonal patterns + covariate effects + scale * (z + shifts + outlier)
"""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.reservoir.core.forecasting.preprocessing import outliers
from ketfit.reservoir.core.forecasting.preprocessing.covariates import fit_effects
from ketfit.reservoir.core.forecasting.preprocessing.intermittent import Occurrence, fit_occurrence
from ketfit.reservoir.core.forecasting.preprocessing.patterns import evaluate_pattern
from ketfit.reservoir.core.forecasting.preprocessing.power import apply_power, select_power
from ketfit.reservoir.core.forecasting.preprocessing.seasonality import (
    COMMON_SEASONS,
    Seasons,
    find_seasons,
    fit_patterns,
    resolve_seasons,
)

# A bound on forecasts moves this many times as fast as the steepest trend in the data.
_SLOPE_MARGIN = 2.0
_MIN_PEAK_CYCLES = 5
_MIN_DEFAULT_HORIZON = 8
_MAX_DEFAULT_HORIZON = 60


class Preprocessor(TypedDict):
    """Model files store these keys."""

    unit: float  # the largest magnitude in the data, which is divided out first
    power: float  # from 0, the logarithm, to 1
    knee: float  # the threshold below which the logarithm is linearized
    seasons: list[int]
    periods: list[float]  # of each pattern; the first pattern is the mean
    patterns: list[FloatArray]
    effects: FloatArray  # the coefficient of each covariate's regressor
    scale: float
    outlier_rule: outliers.OutlierRule
    max_slope: float  # per step, on the standardized scale
    occurrence: Occurrence | None  # of an intermittent series


class SeasonSettings(NamedTuple):
    required: Sequence[int] | None  # None detects them
    usual: Sequence[int]  # used only if the data support them


class Decomposition(NamedTuple):
    preprocessor: Preprocessor
    states: FloatArray  # of the outlier filter after each step; the cleaned entry is z
    n_parameters: dict[int, float]  # the effective number in the pattern of each season


def fit_preprocessor(
    values: FloatArray, regressors: FloatArray, settings: SeasonSettings, horizon: int | None
) -> Decomposition:
    """Fit on one column, with NaN where it is missing, and its regressors (steps, terms)."""
    unit = float(np.nanmax(np.abs(values))) or 1.0
    scaled = values / unit
    seasons, pilot = _detect_seasons(scaled, settings, may_clean=not regressors.size)
    lengths = [round(period) for period in seasons.periods if 3 * period <= len(values)]
    season = max(lengths, default=1)
    occurrence = fit_occurrence(values, season)
    power = 1.0
    if occurrence is not None:
        pilot = _interpolate_missing(scaled)
    elif np.nanmin(values) >= 0:
        power = select_power(pilot, season)
    knee = max(float(pilot.min()), 0.0) / 2
    preprocessor = Preprocessor(
        unit=unit,
        power=power,
        knee=knee,
        seasons=seasons.lengths,
        periods=[1.0, *seasons.periods],
        patterns=[],
        effects=np.zeros(regressors.shape[1]),
        scale=1.0,
        outlier_rule=outliers.create_inactive_rule(),
        max_slope=0.0,
        occurrence=occurrence,
    )
    transformed = apply_power(scaled, power, knee)
    cleaned = apply_power(pilot, power, knee)
    steps = np.arange(len(values))
    lead = resolve_horizon(horizon, seasons.lengths) // 2
    # The baseline is fitted again without the outliers that it reveals.
    for _ in range(3):
        n_parameters = _fit_baseline(preprocessor, cleaned, regressors, lead)
        baseline = compute_baseline(preprocessor, steps, regressors)
        states = _fit_outliers(preprocessor, transformed - baseline)
        previous = cleaned
        cleaned = states[:, outliers.CLEANED] + baseline
        if np.abs(cleaned - previous).max() < 1e-9:
            break
    _standardize(preprocessor, states, float(cleaned.std()))
    return Decomposition(preprocessor, states, n_parameters)


def resolve_horizon(horizon: int | None, seasons: Sequence[int]) -> int:
    """Return the horizon that models are selected on. The default is the first of ``seasons``."""
    return horizon or min(max([_MIN_DEFAULT_HORIZON, *seasons[:1]]), _MAX_DEFAULT_HORIZON)


def compute_baseline(
    preprocessor: Preprocessor, steps: IntArray, regressors: FloatArray
) -> FloatArray:
    """Return the patterns and effects at ``steps`` (...), given ``regressors`` (..., terms)."""
    baseline = regressors @ preprocessor["effects"]
    for period, pattern in zip(preprocessor["periods"], preprocessor["patterns"], strict=True):
        baseline += evaluate_pattern(period, pattern, steps)
    return baseline


def transform_values(preprocessor: Preprocessor, values: FloatArray) -> FloatArray:
    return apply_power(values / preprocessor["unit"], preprocessor["power"], preprocessor["knee"])


def standardize_values(
    preprocessor: Preprocessor, values: FloatArray, steps: IntArray, regressors: FloatArray
) -> FloatArray:
    """Return z plus the shifts and outliers."""
    baseline = compute_baseline(preprocessor, steps, regressors)
    return (transform_values(preprocessor, values) - baseline) / preprocessor["scale"]


def _detect_seasons(
    values: FloatArray, settings: SeasonSettings, may_clean: bool
) -> tuple[Seasons, FloatArray]:
    """Return the seasons, and the series to estimate them from, which has no missing values.

    An outlier can hide a season, and a seasonal peak resembles an outlier. So the series is tried
    with and without the outliers that are apparent before any season is known.
    """
    filled = _interpolate_missing(values)
    states = outliers.fit_outlier_rule(filled)[1]
    candidates = [filled]
    if states[:, outliers.PENDING].any():
        # A level shift stays, because the power is selected on the true levels.
        shifts = np.append(states[1:, outliers.OFFSET], states[-1, outliers.OFFSET])
        repaired = np.clip(states[:, outliers.CLEANED] + shifts, filled.min(), filled.max())
        candidates.insert(0, repaired)
    results = [
        find_seasons(candidate, settings.usual)
        if settings.required is None
        else resolve_seasons(candidate, settings.required)
        for candidate in candidates
    ]
    best = int(np.argmax([seasons.evidence for seasons in results]))
    # Any two outliers are some period apart, so an unexpected season of them needs more cycles.
    lengths = set(results[best].lengths) - {
        *COMMON_SEASONS,
        *settings.usual,
        *(settings.required or ()),
    }
    if _MIN_PEAK_CYCLES * max(lengths, default=0) > len(values):
        best = 0
    return results[best], candidates[best] if may_clean else filled


def _interpolate_missing(values: FloatArray) -> FloatArray:
    observed_steps = np.flatnonzero(~np.isnan(values))
    if len(observed_steps) == len(values):
        return values
    return np.interp(np.arange(len(values)), observed_steps, values[observed_steps])


def _fit_baseline(
    preprocessor: Preprocessor, values: FloatArray, regressors: FloatArray, lead: int
) -> dict[int, float]:
    """Set the effects and patterns, and return each pattern's effective number of parameters."""
    periods = preprocessor["periods"][1:]
    if regressors.size:
        preprocessor["effects"] = fit_effects(values, regressors, periods, lead)
    patterns, adjusted = fit_patterns(values - regressors @ preprocessor["effects"], periods)
    preprocessor["patterns"] = [adjusted.mean(keepdims=True), *(p.values for p in patterns)]
    return {round(pattern.period): pattern.n_parameters for pattern in patterns}


def _fit_outliers(preprocessor: Preprocessor, adjusted: FloatArray) -> FloatArray:
    if preprocessor["occurrence"] is None:
        preprocessor["outlier_rule"], states = outliers.fit_outlier_rule(adjusted)
        return states
    state = np.zeros(outliers.STATE_SIZE)
    return outliers.filter_outliers(preprocessor["outlier_rule"], state, adjusted)


def _standardize(preprocessor: Preprocessor, states: FloatArray, total_deviation: float) -> None:
    """Give z zero mean and unit variance, in ``preprocessor`` and in ``states``."""
    cleaned = states[:, outliers.CLEANED]
    mean = cleaned.mean()
    scale = max(float(cleaned.std()), 1e-6 * total_deviation) or 1.0
    preprocessor["patterns"][0] += mean
    preprocessor["scale"] = scale
    preprocessor["outlier_rule"]["min_scale"] /= scale
    preprocessor["outlier_rule"]["drift"] /= scale
    states[:, outliers.LEVEL_ENTRIES] -= mean
    states /= scale
    spans = np.array([len(cleaned) - 1, len(cleaned) // 2, len(cleaned) // 4])
    slopes = np.abs(cleaned[-1] - cleaned[-1 - spans]) / spans
    preprocessor["max_slope"] = _SLOPE_MARGIN * float(slopes.max())
