"""Select the dynamics of z, a linear filter and a correction, on forecasts up to the horizon.

The best one-step fit of a nearly noiseless series can be unstable in closed loop, because a long
linear filter amplifies the errors that are fed back. So wherever a correction is significant, its
alternatives are compared in closed loop: a first-order filter that leaves the dynamics to the
reservoirs, fits on slightly noisy values, which learn to damp their own errors, and no correction.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import BoolArray, FloatArray, IntArray
from ketfit.reservoir.core.forecasting.correction import prediction, search
from ketfit.reservoir.core.forecasting.correction.prediction import Correction
from ketfit.reservoir.core.forecasting.correction.search import Candidate, CorrectionProblem
from ketfit.reservoir.core.forecasting.correction.signal import (
    Signal,
    compute_signal_lags,
    fit_signal,
)
from ketfit.reservoir.core.forecasting.linear.filter import Filter, FilterBank
from ketfit.reservoir.core.forecasting.linear.mixture import (
    LinearFit,
    build_windows,
    fit_filters,
    fit_first_order_filters,
)
from ketfit.reservoir.core.forecasting.linear.validation import Validation
from ketfit.reservoir.core.forecasting.rollout import LoopState, Rollout

_MAX_CORRECTION_LAGS = 30
_TAIL_FRACTION = 0.01
_MAX_SCREENED_STEPS = 500
# A series is nearly noiseless if its filter leaves this fraction of its steps' mean square.
_NOISELESS_FRACTION = 0.02
_ROUNDING_VARIANCE = 1e-14
_JITTER_SCALES = (2e-5, 2e-4, 2e-3, 2e-2)
_DEFAULT_LOOP_STEPS = 100
_MAX_LOOP_STEPS = 400
_N_LOOP_ORIGINS = 32
_MAX_ERROR = 10.0
# A smaller typical error over the horizon shows that the closed loop needs no jitter.
_MAX_STABLE_ERROR = 2e-4

# Maps a column, and whether each reservoir receives as many columns as it can, to the candidates.
type CandidateFactory = Callable[[int, bool], Iterable[Candidate]]


class Series(NamedTuple):
    values: FloatArray  # z: (steps, columns)
    observed_mask: BoolArray
    seasons: Sequence[Sequence[int]]  # of each column
    pattern_sizes: Sequence[Mapping[int, float]]  # the parameters of each season's fixed pattern
    intermittent_mask: Sequence[bool]
    validation: Validation


class SearchSettings(NamedTuple):
    create_candidates: CandidateFactory
    horizon: int | None
    is_screened: bool  # whether a short series must show nonlinearity before reservoirs are tried
    is_trained: bool
    n_threads: int
    rng: np.random.Generator


class Dynamics(NamedTuple):
    filters: list[Filter]
    signal: Signal
    corrections: list[Correction]
    end: LoopState
    residuals: FloatArray  # (validation rows, columns)


class _Variant(NamedTuple):
    linear: LinearFit
    signal: Signal
    problems: list[CorrectionProblem]
    fits: list[search.CorrectionFit]
    is_first_order: bool

    @property
    def corrections(self) -> list[Correction]:
        return [fit.correction for fit in self.fits]


def select_dynamics(series: Series, settings: SearchSettings) -> Dynamics:
    is_multistep = settings.horizon != 1
    if settings.is_trained:
        variant, linear = _fit_trained_variant(series, settings)
    else:
        variant = linear = _fit_variant(series, settings, False, is_brief=is_multistep)
    # The long filter can leave a noiseless series too little error for a correction to show.
    has_reservoirs = bool(prediction.list_members(variant.corrections)) and not settings.is_trained
    is_noiseless = has_reservoirs and any(_is_noiseless(series, p) for p in variant.problems)
    if is_multistep and (is_noiseless or prediction.is_active(variant.corrections)):
        variant = _select_in_closed_loop(series, settings, variant, linear)
    end, predictions = _run_variant(series, variant, np.array([len(series.values)]))
    validation = series.validation
    residuals = (series.values - predictions)[validation.targets[validation.origins[0] :]]
    for column, fit in enumerate(variant.fits):
        # The final reservoirs have seen more rows, without jitter, than those that were validated.
        is_final = fit.correction["weight"] > 0
        residuals[:, column] = residuals[:, column] * fit.optimism if is_final else fit.errors
    return Dynamics(variant.linear.filters, variant.signal, variant.corrections, end, residuals)


def _fit_trained_variant(series: Series, settings: SearchSettings) -> tuple[_Variant, _Variant]:
    """Return the trained variant, and one with the long filter.

    Training is too slow to try both filters. A readout of a few lags cannot undo the long one's
    estimation noise, so a stationary series that shows nonlinearity gets the first-order filter.
    """
    linear = _fit_variant(series, settings._replace(create_candidates=lambda *_: []), False)
    is_stationary = not linear.signal["differenced"].any()
    is_first_order = is_stationary and any(map(search.has_nonlinear_terms, linear.problems))
    variant = _fit_variant(series, settings, is_first_order)
    if not prediction.is_active(variant.corrections):
        variant = _disable_corrections(linear, variant)
    return variant, linear


def _disable_corrections(linear: _Variant, variant: _Variant) -> _Variant:
    """Return the filters of ``linear``, with an idle reservoir from ``variant`` for each column."""
    fits = map(search.disable_correction, linear.problems, variant.fits, strict=True)
    return linear._replace(fits=list(fits))


def _fit_variant(
    series: Series, settings: SearchSettings, is_first_order: bool, is_brief: bool = False
) -> _Variant:
    values, observed_mask, seasons, pattern_sizes, intermittent_mask, validation = series
    if is_first_order:
        linear = fit_first_order_filters(values, seasons, validation)
    else:
        linear = fit_filters(
            values, observed_mask, seasons, pattern_sizes, validation, intermittent_mask
        )
    is_memoryless = is_first_order and not settings.is_trained
    signal = fit_signal(values, 0 if is_memoryless else _TAIL_FRACTION)
    n_lags = 1 if is_memoryless else min(_MAX_CORRECTION_LAGS, len(values) // 12)
    lags = compute_signal_lags(signal, build_windows(values[:-1], n_lags + 1), n_lags)
    # The layout of a worker's copies, so that sums run in the same order in every process.
    lags = np.ascontiguousarray(lags)
    problems = [
        CorrectionProblem(lags, column, validation.targets - 1, residuals, validation.origins)
        for column, residuals in enumerate(linear.residuals)
    ]
    fits = []
    for column, problem in enumerate(problems):
        candidates = settings.create_candidates(column, is_first_order)
        if intermittent_mask[column] or (settings.is_screened and _is_linear(series, problem)):
            fits.append(search.create_idle_correction(problem, candidates))
        else:
            fits.append(search.fit_correction(problem, candidates, settings.n_threads, is_brief))
    return _Variant(linear, signal, problems, fits, is_first_order)


def _is_linear(series: Series, problem: CorrectionProblem) -> bool:
    if len(series.values) > _MAX_SCREENED_STEPS or _is_noiseless(series, problem):
        return False
    return not search.has_nonlinear_terms(problem)


def _is_noiseless(series: Series, problem: CorrectionProblem) -> bool:
    """Return whether the filter leaves only a small error, which is not mere rounding."""
    step_variance = np.diff(series.values[:, problem.column]).var()
    return bool(
        _ROUNDING_VARIANCE < np.mean(problem.held_out**2) < _NOISELESS_FRACTION * step_variance
    )


def _select_in_closed_loop(
    series: Series, settings: SearchSettings, first: _Variant, linear: _Variant
) -> _Variant:
    n_steps = min(settings.horizon or _DEFAULT_LOOP_STEPS, _MAX_LOOP_STEPS, len(series.values) // 5)
    # Each doubling of the lead has equal weight. Without a horizon, the first leads count more.
    lead_weights = np.arange(1, n_steps + 1) ** (-1.0 if settings.horizon else -1.5)
    settings = settings._replace(is_screened=False)
    best = first
    best_loss = _compute_loop_loss(series, first, lead_weights)

    def accept_if_better(variant: _Variant) -> bool:
        nonlocal best, best_loss
        loss = _compute_loop_loss(series, variant, lead_weights)
        if is_better := loss < best_loss:
            best = variant
            best_loss = loss
        return is_better

    if not settings.is_trained:
        # Both filters get a brief search, and the better one the full search.
        accept_if_better(_fit_variant(series, settings, True, is_brief=True))
        accept_if_better(_fit_variant(series, settings, best.is_first_order))
    if best_loss > np.log(_MAX_STABLE_ERROR):
        for variant in _iterate_jittered_variants(series, settings, best):
            if not accept_if_better(variant):
                break
    idle = _disable_corrections(linear, first)
    return idle if _compute_loop_loss(series, idle, lead_weights) < best_loss else best


def _iterate_jittered_variants(
    series: Series, settings: SearchSettings, variant: _Variant
) -> Iterator[_Variant]:
    """Refit the readout of the same reservoirs, under increasing noise."""

    def list_candidates(column: int, _: bool) -> list[Candidate]:
        members = variant.corrections[column]["members"]
        return [Candidate(member["reservoir"], member["channels"]) for member in members]

    settings = settings._replace(create_candidates=list_candidates)
    error = np.std([fit.errors for fit in variant.fits])
    for scale in _JITTER_SCALES:
        if scale > error / 3:
            values = series.values + scale * settings.rng.normal(size=series.values.shape)
            yield _fit_variant(series._replace(values=values), settings, variant.is_first_order)


def _compute_loop_loss(series: Series, variant: _Variant, lead_weights: FloatArray) -> float:
    """Return the mean logarithm of the error from origins in the data."""
    n_steps = len(lead_weights)
    validation = series.validation
    first_origin = validation.targets[validation.origins[0]]
    last_origin = max(first_origin, len(series.values) - n_steps)
    origins = np.unique(np.linspace(first_origin, last_origin, _N_LOOP_ORIGINS).astype(int))
    state = _run_variant(series, variant, origins)[0]
    rollout = Rollout(variant.linear.filters, variant.signal, variant.corrections, state, 1, False)
    forecasts = rollout.advance_paths(np.zeros((n_steps, series.values.shape[1], len(origins))))
    steps = np.minimum(origins + np.arange(n_steps)[:, None], len(series.values) - 1)
    errors = np.minimum(np.abs(forecasts - series.values[steps].mT), _MAX_ERROR)
    log_errors = np.log(errors.mean(axis=-1) + 1e-12).mean(axis=1)
    return float(np.average(log_errors, weights=lead_weights))


def _run_variant(
    series: Series, variant: _Variant, counts: IntArray
) -> tuple[LoopState, FloatArray]:
    """Return the state after each number ``counts`` of steps, and each step's prediction."""
    bank = FilterBank(variant.linear.filters, 1)
    observed = np.where(series.observed_mask, series.values, np.nan)
    buffer = np.ascontiguousarray(
        np.concatenate([series.values[:1].repeat(bank.width, axis=0), observed])
    )
    predictions, smoothers = bank.observe_values(
        buffer[..., None], variant.linear.initial_state, 0, counts
    )
    windows = build_windows(buffer, bank.width)[bank.width - 1 :]
    states = prediction.create_initial_states(variant.corrections)
    arguments = (variant.signal, variant.corrections, windows[:-1], states)
    if len(counts) > 1 or counts[0] < len(observed):
        states = prediction.compute_states_at(*arguments, counts)
    else:
        offsets, states = prediction.predict_corrections(*arguments)
        predictions += offsets
    return LoopState(counts, windows[counts], smoothers, states), predictions
