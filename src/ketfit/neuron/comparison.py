"""The quantum network and its classical baselines, scored on the same held-out rows."""

import warnings
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_X_y
lazy from qiskit.providers import BackendV2

from ketfit._core.progress import ProgressCallback, ignore_progress
from ketfit._core.rng import RandomState, resolve_seed
from ketfit._core.validation import as_finite, check_choice, check_integer, check_not_masked
from ketfit.evaluation.baselines import UserBaselines
from ketfit.evaluation.supervised.features import Features, MatrixFeatures
from ketfit.evaluation.supervised.metrics import Prediction, Scorer
from ketfit.evaluation.supervised.run import (
    PreparedComparison,
    SupervisedComparison,
    prepare_splits,
    run_comparison,
)
from ketfit.evaluation.supervised.splits import TASKS
from ketfit.evaluation.supervised.trial import Trial
from ketfit.hardware.fake_backends import load_backend
from ketfit.hardware.noise import DeviceNoise
from ketfit.neuron.baselines import BASELINES, BaselineContext
from ketfit.neuron.circuits.routing import check_noise
from ketfit.neuron.comparison_rows import (
    VARIATIONAL_STABLE_NAME,
    add_network_rows,
    add_variational_row,
    create_network,
    describe_architecture,
    describe_cost,
    list_row_names,
)
from ketfit.neuron.core.approximation.polynomials import NeuronWarning
from ketfit.neuron.core.shot_noise import MAX_SHOTS
from ketfit.neuron.core.training import check_training_memory
from ketfit.neuron.estimators.network import QuantumMLP

type OptionalBackend = BackendV2 | None

_NO_SPEEDUP_NOTE = (
    "This is no speed-up: a classical computer evaluates the same network exactly, and faster."
)
_SHOT_FACTORS = (0.01, 0.1, 1, 10, 100)


def compare(
    X: ArrayLike | Features,
    y: ArrayLike,
    task: str = "regression",
    *,
    shots: int = 1000,
    noise: DeviceNoise | None = None,
    backend: OptionalBackend | str = None,
    test_size: float = 0.25,
    repeats: int | None = None,
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
    baselines: UserBaselines = (),
    random_state: RandomState = None,
    progress: ProgressCallback = ignore_progress,
    **settings: Any,
) -> SupervisedComparison:
    """Fit the quantum network and its baselines on the same rows, and score them on the others.

    ``task`` is "regression" or "classification", and ``settings`` are the estimator's parameters.
    It is trained under the noise of ``shots``. The verdict rests on its score with that noise, and
    its exact score is the ideal limit. A classification has a second quantum row, the
    :class:`VariationalClassifier`. ``repeats``, ``groups``, ``times`` and ``baselines`` are those
    of :func:`ketfit.sampling.compare`.

    With ``noise``, both are trained and scored under it, and the verdict rests on those rows.
    ``backend`` is a Qiskit backend or the name of one of IBM's fake backends. It adds the routed
    cost to the notes, and its calibration is the default ``noise``.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> scores = compare(X, X[:, 0] * X[:, 1], repeats=1, random_state=0).comparison.scores
    >>> [score.model for score in scores if score.quantum]
    ['quantum network, exact', 'quantum network, 1,000 shots']
    """
    loaded_backend = load_backend(backend)
    noise = _resolve_noise(noise, loaded_backend)
    prepared = prepare_comparison(
        X,
        y,
        task,
        shots=shots,
        noise=noise,
        test_size=test_size,
        repeats=repeats,
        groups=groups,
        times=times,
        baselines=baselines,
        random_state=random_state,
        **settings,
    )
    fit_models = partial(_fit_models, shots=shots, noise=noise, settings=settings)
    result, models = run_comparison(prepared, fit_models, "quantum activation", progress)
    comparison = result.comparison
    if comparison.best_quantum.stable_name == VARIATIONAL_STABLE_NAME:
        comparison = replace(comparison, quantum_part="variational circuit")
    notes = list(comparison.notes)
    if noise is not None:
        notes.append(describe_architecture(models[0]))
    if not comparison.contributes_nothing:
        notes.append(describe_cost(models[0], shots, loaded_backend))
    return replace(
        result,
        comparison=replace(comparison, notes=[*notes, _NO_SPEEDUP_NOTE]),
        compute_shot_curves=partial(_compute_shot_curves, prepared, models, shots),
    )


def prepare_comparison(
    X: ArrayLike | Features,
    y: ArrayLike,
    task: str,
    *,
    shots: int,
    noise: DeviceNoise | None = None,
    backend: OptionalBackend | str = None,
    test_size: float,
    repeats: int | None = None,
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
    baselines: UserBaselines = (),
    random_state: RandomState,
    **settings: Any,
) -> PreparedComparison:
    """Validate the arguments of :func:`compare` and split the rows. Nothing is fitted."""
    is_regression = check_choice("task", task, TASKS) == "regression"
    seed = resolve_seed(random_state)
    shots = check_integer("shots", shots, maximum=MAX_SHOTS)
    noise = _resolve_noise(noise, load_backend(backend))
    model = create_network(is_regression, shots, noise, seed, settings)
    model.validate_parameters()
    with warnings.catch_warnings(action="ignore", category=NeuronWarning):  # fit warns
        # This rejects an activation that has no such circuit.
        model._create_training_designs(copy(model).set_params(noise=None)._select_architecture(1))
    check_not_masked("y", y)
    if isinstance(X, Features):
        features = X
        targets = np.asarray(y)
    else:
        check_not_masked("X", X)
        rows, targets = check_X_y(X, y, dtype=np.float64)
        features = MatrixFeatures(rows, getattr(X, "columns", None))
    if is_regression:
        targets = as_finite("y", targets)
    else:
        check_classification_targets(targets)
    prepared = prepare_splits(
        features,
        targets,
        task,
        test_size=test_size,
        repeats=repeats,
        groups=groups,
        times=times,
        baselines=baselines,
        reserved_names=[*list_row_names(shots, noise), *(entry.name for entry in BASELINES)],
        seed=seed,
    )
    train = prepared.holdout.train
    options = model._get_training_options()
    check_training_memory(options, len(train), features.count_features(train), n_outputs=1)
    return prepared


def _resolve_noise(noise: DeviceNoise | None, backend: BackendV2 | None) -> DeviceNoise | None:
    if noise is None and backend is not None:
        return DeviceNoise.from_backend(backend)
    return check_noise(noise)


def _fit_models(
    trial: Trial, shots: int, noise: DeviceNoise | None, settings: dict[str, Any]
) -> QuantumMLP:
    model = create_network(trial.holdout.is_regression, shots, noise, trial.seed, settings)
    add_network_rows(trial, model, shots)
    if not trial.holdout.is_regression:
        add_variational_row(trial, shots, noise)
    sizes = [weights.shape[1] for weights in model.weights_[:-1]]
    trial.fit_baselines(BASELINES, BaselineContext(trial, sizes))
    return model


def _compute_shot_curves(
    prepared: PreparedComparison, models: Sequence[QuantumMLP], shots: int
) -> dict[str, dict[int, float]]:
    """Score each repeat's network at fewer and at more shots than it was trained for."""
    counts = [min(max(round(factor * shots), 1), MAX_SHOTS) for factor in _SHOT_FACTORS]
    curve = dict.fromkeys(counts, 0.0)
    for index, model in enumerate(models):
        holdout = prepared.get_holdout(index)
        X_test = prepared.features.encode_split(holdout.train, holdout.test).X_test
        scorer = Scorer(holdout)
        for count in curve:
            prediction = Prediction(copy(model).set_params(shots=count).predict(X_test))
            curve[count] += scorer.score_prediction("", True, prediction).value / len(models)
    return {f"quantum network, trained for {shots:,} shots": curve}
