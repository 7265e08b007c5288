"""Select the reservoirs of one column's correction, and fit their readout.

A reservoir that is trained by gradient sees only the rows before the first origin, until the
penalty, the shrinkage weight and the errors have been measured on the later ones.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import batched, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.parallel.distributed import map_jobs
from ketfit.reservoir.core.forecasting.correction.prediction import (
    Correction,
    Member,
    StreamingReservoir,
)
from ketfit.reservoir.core.forecasting.rolling import (
    RollingFit,
    fit_rolling_ridge,
    select_held_out,
)

_PENALTIES = 10.0 ** np.arange(3.5, -11.5, -0.5)
_FIRST_ROUND_SIZE = 8
_MAX_FIRST_ROUND_MEMBERS = 3
_MAX_MEMBERS = 6
_LAGS_PER_SINGLE_RESERVOIR = 8
_MIXTURE_EXPONENT = 3
# The shrinkage weight is 1 - exp(-(t - 1)^2) for a gain with this t-statistic or more, and else 0.
_MIN_T_STATISTIC = 1.85
_MIN_ROWS_FOR_RARE_EVENTS = 60
_SCREENED_LAGS = 3
# The fraction of the rows before the first origin.
_TRAINING_FRACTION = 0.4

# Maps a reservoir, its inputs, the targets and the exact regressors to an unfitted, trained clone.
type ReservoirTrainer = Callable[
    [StreamingReservoir, FloatArray, FloatArray, FloatArray], StreamingReservoir
]


class Candidate(NamedTuple):
    reservoir: StreamingReservoir  # unfitted
    channels: list[int]  # the columns of the series that it receives
    train: ReservoirTrainer | None = None


class CorrectionProblem(NamedTuple):
    """Predict the ``residuals`` of a column from the signal up to the steps ``rows``."""

    lags: FloatArray  # (steps, columns, lags) of the signal
    column: int
    rows: IntArray
    residuals: FloatArray  # (rows, origins): of the filter that was fitted before each origin
    origins: IntArray

    @property
    def washout(self) -> int:
        return min(30, len(self.rows) // 12)

    @property
    def held_out(self) -> FloatArray:
        return select_held_out(self.residuals, self.origins)


class CorrectionFit(NamedTuple):
    correction: Correction
    errors: FloatArray  # that remain on the validation rows, each predicted from earlier rows
    optimism: float  # the expected ratio of new errors to the final fit's errors


class _Trial(NamedTuple):
    """A rolling fit on the features of the candidates with these indices."""

    mean_squared_error: float
    fit: RollingFit
    indices: list[int]
    fitted_values: FloatArray  # (rows after the washout, 2): by the first and by the final fit


class _Ensemble(NamedTuple):
    mixture: FloatArray  # each trial's weight
    predictions: FloatArray  # of the held-out residuals
    shrinkage_weight: float


def has_nonlinear_terms(problem: CorrectionProblem) -> bool:
    """Return whether a cubic in the latest inputs predicts the residuals: a quick screen."""
    lags = problem.lags[problem.rows]
    other_columns = np.delete(lags[..., 0], problem.column, axis=1)[:, :_SCREENED_LAGS]
    inputs = np.hstack([lags[:, problem.column, :_SCREENED_LAGS], other_columns])
    for n_inputs in (1, inputs.shape[1]):
        factors = np.column_stack([inputs[:, :n_inputs], np.ones(len(inputs))])
        monomials = list(combinations_with_replacement(range(n_inputs + 1), 3))[:-1]
        trial = _fit_trial(problem, {0: factors[:, monomials].prod(axis=2)}, _PENALTIES[4:20:2])
        if _combine_trials([trial], problem.held_out).shrinkage_weight:
            return True
    return False


def create_idle_correction(
    problem: CorrectionProblem, candidates: Iterable[Candidate]
) -> CorrectionFit:
    """Return a correction of weight 0. It keeps the first candidate, which can be exported."""
    members = []
    for reservoir, channels, _ in candidates:
        reservoir.fit(problem.lags[:1, channels, 0])
        coef = np.zeros(reservoir.n_features_out_)
        members.append(Member(reservoir=reservoir, channels=channels, coef=coef))
        break
    lag_coef = np.zeros(problem.lags.shape[2])
    correction = Correction(
        members=members, lag_coef=lag_coef, intercept=0.0, limit=0.0, weight=0.0
    )
    return CorrectionFit(correction, problem.held_out, 1.0)


def disable_correction(problem: CorrectionProblem, fit: CorrectionFit) -> CorrectionFit:
    members = fit.correction["members"]
    return create_idle_correction(
        problem, (Candidate(m["reservoir"], m["channels"]) for m in members)
    )


def fit_correction(
    problem: CorrectionProblem, candidates: Iterable[Candidate], n_threads: int, is_brief: bool
) -> CorrectionFit:
    """Try the candidates, and average the best.

    The search stops after its first round if that finds no gain, or with ``is_brief``.
    """
    held_out = problem.held_out
    fitted: dict[int, Candidate] = {}
    features: dict[int, FloatArray] = {}
    best: list[_Trial] = []
    for round_index, tasks in enumerate(
        batched(enumerate(candidates), _FIRST_ROUND_SIZE, strict=False)
    ):
        for candidate, outputs, trial in map_jobs(
            partial(_try_candidate, problem), tasks, n_threads
        ):
            (index,) = trial.indices
            fitted[index] = candidate
            features[index] = outputs
            best.append(trial)
        best = sorted(best, key=lambda trial: trial.mean_squared_error)[:_MAX_MEMBERS]
        features = {trial.indices[0]: features[trial.indices[0]] for trial in best}
        leaders = best[:_MAX_FIRST_ROUND_MEMBERS]
        weight = _combine_trials(leaders, held_out).shrinkage_weight
        if is_brief or not (round_index or weight):
            best = leaders
            break
    features = {trial.indices[0]: features[trial.indices[0]] for trial in best}
    trials = best or [_fit_trial(problem, {})]
    if len(best) > 1 and best[0].mean_squared_error < 0.5 * np.mean(held_out**2):
        # Strong structure supports more terms than one reservoir has, and more lags.
        trials = [*best, _fit_trial(problem, features)]
    mixture, predictions, weight = _combine_trials(trials, held_out)
    errors = held_out - weight * predictions
    is_trained = any(candidate.train for candidate in fitted.values())
    optimism = _estimate_optimism(problem, trials, weight * mixture, errors, is_trained)
    if weight and is_trained:
        # Validation is complete, so training resumes on all rows. Only the coefficients change.
        for index in features:
            fitted[index], features[index] = _run_candidate(problem, fitted[index], -1)
        trials = [
            _fit_trial(
                problem, {i: features[i] for i in trial.indices}, np.array([trial.fit.penalty])
            )
            for trial in trials
        ]

    widths = {index: values.shape[1] for index, values in features.items()}
    lag_coef, coefs, intercept = _average_coefs(
        trials, weight * mixture, problem.lags.shape[2], widths
    )
    members = [
        Member(reservoir=fitted[index].reservoir, channels=fitted[index].channels, coef=coef)
        for index, coef in coefs.items()
    ]
    correction = Correction(
        # With zero weight no reservoir contributes, so only the best is kept, for inspection.
        members=members if weight else members[:1],
        lag_coef=lag_coef,
        intercept=intercept,
        limit=1.5 * float(np.abs(problem.residuals[problem.washout :, -1]).max()),
        weight=weight,
    )
    return CorrectionFit(correction, errors, optimism)


def _try_candidate(
    problem: CorrectionProblem, task: tuple[int, Candidate]
) -> tuple[Candidate, FloatArray, _Trial]:
    candidate, features = _run_candidate(problem, task[1], 0)
    return candidate, features, _fit_trial(problem, {task[0]: features})


def _run_candidate(
    problem: CorrectionProblem, candidate: Candidate, fold: int
) -> tuple[Candidate, FloatArray]:
    """Train on the rows before ``origins[fold]``, if at all. Returns every row's features."""
    reservoir, channels, train = candidate
    inputs = problem.lags[:, channels, 0]
    if train is not None:
        rows = problem.rows[: problem.origins[fold]]
        targets = np.zeros(rows[-1] + 1)
        targets[rows] = problem.residuals[: len(rows), fold]
        covariates = problem.lags[: len(targets), problem.column, :_LAGS_PER_SINGLE_RESERVOIR]
        reservoir = train(reservoir, inputs[: len(targets)], targets, covariates)
    features = np.asarray(reservoir.fit_transform(inputs))[problem.rows]
    return candidate._replace(reservoir=reservoir), features


def _fit_trial(
    problem: CorrectionProblem,
    features_by_index: dict[int, FloatArray],
    penalties: FloatArray = _PENALTIES,
) -> _Trial:
    n_lags = None if len(features_by_index) > 1 else _LAGS_PER_SINGLE_RESERVOIR
    washout = problem.washout
    lags = problem.lags[problem.rows, problem.column, :n_lags]
    design = np.hstack([lags, *features_by_index.values()])[washout:]
    fit = fit_rolling_ridge(
        design,
        problem.residuals[washout:],
        problem.origins - washout,
        penalties,
        fit_intercept=True,
    )
    coefs = fit.coefs[[0, -1]].T
    fitted_values = design @ coefs[:-1] + coefs[-1]
    return _Trial(float(np.mean(fit.errors**2)), fit, list(features_by_index), fitted_values)


def _estimate_optimism(
    problem: CorrectionProblem,
    trials: list[_Trial],
    weights: FloatArray,
    errors: FloatArray,
    is_trained: bool,
) -> float:
    """Compare the validation errors with a fit's own errors. Their gap falls as 1 / rows."""
    fitted_values = np.tensordot(weights, [trial.fitted_values for trial in trials], 1)
    residuals = problem.residuals[problem.washout :, [0, -1]] - fitted_values
    n_first_rows = problem.origins[0] - problem.washout
    # Only the first fit's errors are those of a reservoir on the rows that it was trained on.
    own_errors = residuals[:n_first_rows, 0] if is_trained else residuals[n_first_rows:, 1]
    ratio = (np.abs(errors).mean() + 1e-300) / (np.abs(own_errors).mean() + 1e-300)
    return float(1 + (_TRAINING_FRACTION if is_trained else 0.75) * np.clip(ratio - 1, 0, 10))


def _average_coefs(
    trials: list[_Trial], weights: FloatArray, n_lags: int, widths: dict[int, int]
) -> tuple[FloatArray, dict[int, FloatArray], float]:
    """Return the weighted sums of the lag coefficients, each reservoir's, and the intercepts."""
    lag_coef = np.zeros(n_lags)
    reservoir_coefs: dict[int, FloatArray] = {i: np.zeros(width) for i, width in widths.items()}
    intercept = 0.0
    for weight, (_, fit, indices, _) in zip(weights, trials, strict=True):
        coef = weight * fit.coefs[-1]
        trial_widths = [widths[index] for index in indices]
        n_trial_lags = len(coef) - 1 - sum(trial_widths)
        segments = np.split(coef, np.cumsum([n_trial_lags, *trial_widths]))
        lag_coef[:n_trial_lags] += segments[0]
        for index, segment in zip(indices, segments[1:-1], strict=True):
            reservoir_coefs[index] += segment
        intercept += float(coef[-1])
    return lag_coef, reservoir_coefs, intercept


def _combine_trials(trials: Sequence[_Trial], residuals: FloatArray) -> _Ensemble:
    # The best few get similar weights, because selecting one on the same rows would overfit.
    log_errors = np.log(np.array([trial.mean_squared_error for trial in trials]) + 1e-24)
    mixture = np.exp(-_MIXTURE_EXPONENT * (log_errors - log_errors.min()))
    mixture /= mixture.sum()
    predictions = residuals - mixture @ [trial.fit.errors for trial in trials]
    return _Ensemble(mixture, predictions, _compute_shrinkage_weight(residuals, predictions))


def _compute_shrinkage_weight(residuals: FloatArray, predictions: FloatArray) -> float:
    """Return the fraction of the correction to apply, which rises with its significance."""
    gains = residuals**2 - (residuals - predictions) ** 2
    mean_gain = max(0.0, gains.mean())
    t_statistic = mean_gain * np.sqrt(len(gains)) / (gains.std() + 1e-30)
    # A large gain counts even if it comes from a few rare events, which make the t-statistic small.
    effect_size = mean_gain / (np.mean(residuals**2) + 1e-30) * np.sqrt(len(gains))
    effect_size *= len(gains) >= _MIN_ROWS_FOR_RARE_EVENTS
    statistic = min(10, max(t_statistic, effect_size / 2))
    return float(1 - np.exp(-((statistic - 1) ** 2))) if statistic >= _MIN_T_STATISTIC else 0.0
