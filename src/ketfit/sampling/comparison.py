"""The sampled solver beside its classical baselines, on held-out rows."""

from dataclasses import replace
from functools import partial

from numpy.typing import ArrayLike
from scipy.sparse import sparray
from sklearn.utils.validation import column_or_1d

from ketfit._core.progress import ProgressCallback, ignore_progress
from ketfit._core.rng import RandomState, resolve_seed
from ketfit._core.validation import as_finite, check_choice, check_not_masked
from ketfit.evaluation.baselines import UserBaselines
from ketfit.evaluation.supervised.features import Features, MatrixFeatures
from ketfit.evaluation.supervised.run import (
    PreparedComparison,
    SupervisedComparison,
    prepare_splits,
    run_comparison,
)
from ketfit.evaluation.supervised.splits import TASKS
from ketfit.evaluation.supervised.trial import ROWS_KEY, Trial
from ketfit.sampling.baselines import BASELINES, UNIFORM_NAME, BaselineContext
from ketfit.sampling.estimators import (
    QuantumInspiredClassifier,
    QuantumInspiredRegressor,
    SampledLinearModel,
    find_classes,
)
from ketfit.sampling.matrix import as_stored_matrix

_SAMPLED_NAME = "quantum-inspired sampling"


def compare(
    X: ArrayLike | sparray | Features,
    y: ArrayLike,
    task: str = "regression",
    *,
    test_size: float = 0.25,
    repeats: int | None = None,
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
    baselines: UserBaselines = (),
    random_state: RandomState = None,
    progress: ProgressCallback = ignore_progress,
    **settings: object,
) -> SupervisedComparison:
    """Fit the sampled model and its baselines on the same rows, and score them on the others.

    ``task`` is "regression" or "classification", and ``settings`` go to the estimator. Times cover
    the entire ``fit``, including validation, the build and a baseline's tuning.

    Parameters
    ----------
    repeats : int or None
        The number of splits, each with a new seed. None is 5 up to 3,000 rows, 3 up to 10,000, and
        else 1. The result's ``model``, ``predictions`` and ``holdout`` are those of the first.
    groups : array of shape (rows,) or None
        Rows with the same value stay on one side of each split, as copies of a row always do.
    times : array of shape (rows,) or None
        Numbers or dates. The latest rows are held out, and the repeats differ in their seeds only.
    baselines : list or dict of estimators
        Further scikit-learn estimators, each cloned and fitted on every split's training rows.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> result = compare(X, X @ [1.0, 2.0], repeats=1, random_state=0)
    >>> [score.model for score in result.comparison.scores][:4]
    ['quantum-inspired sampling', 'exact least squares', 'uniform sample', 'gradient boosting']
    """
    prepared = prepare_comparison(
        X,
        y,
        task,
        test_size=test_size,
        repeats=repeats,
        groups=groups,
        times=times,
        baselines=baselines,
        random_state=random_state,
        **settings,
    )
    fit_models = partial(_fit_models, settings=settings)
    return run_comparison(prepared, fit_models, "importance sampler", progress)[0]


def prepare_comparison(
    X: ArrayLike | sparray | Features,
    y: ArrayLike,
    task: str,
    *,
    test_size: float,
    repeats: int | None = None,
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
    baselines: UserBaselines = (),
    random_state: RandomState,
    **settings: object,
) -> PreparedComparison:
    """Validate the arguments of :func:`compare` and split the rows. Nothing is fitted."""
    is_regression = check_choice("task", task, TASKS) == "regression"
    seed = resolve_seed(random_state)
    _create_model(is_regression, seed, settings).validate_parameters()
    if isinstance(X, Features):
        features = X
    else:
        matrix = as_stored_matrix(X)
        matrix.check_finite()
        features = MatrixFeatures(matrix.data, getattr(X, "columns", None))
    check_not_masked("y", y)
    targets = column_or_1d(y)
    if is_regression:
        targets = as_finite("y", targets)
    else:
        find_classes(targets)
    return prepare_splits(
        features,
        targets,
        task,
        test_size=test_size,
        repeats=repeats,
        groups=groups,
        times=times,
        baselines=baselines,
        reserved_names=[_SAMPLED_NAME, *(entry.name for entry in BASELINES)],
        seed=seed,
    )


def _create_model(
    is_regression: bool, seed: int, settings: dict[str, object]
) -> SampledLinearModel:
    model_class: type = QuantumInspiredRegressor if is_regression else QuantumInspiredClassifier
    model: SampledLinearModel = model_class(random_state=seed, **settings)
    return model


def _fit_models(trial: Trial, settings: dict[str, object]) -> SampledLinearModel:
    model = _create_model(trial.holdout.is_regression, trial.seed, settings)
    sampled = trial.fit_quantum_model(_SAMPLED_NAME, model)
    trial.scores[_SAMPLED_NAME] = replace(
        sampled.score,
        details={**sampled.score.details, ROWS_KEY: model.n_rows_sampled_},
        ablation=UNIFORM_NAME,
        unused=model.solver_ == "exact",
    )
    trial.fit_baselines(BASELINES, BaselineContext(trial, model, sampled.seconds))
    return model
