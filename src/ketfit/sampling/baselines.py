"""The classical models that ``compare`` scores beside the sampled one."""

from dataclasses import dataclass
from functools import partial

from sklearn.base import clone

from ketfit.evaluation.baselines import Baseline
from ketfit.evaluation.baselines.tables import TABLE_BASELINES, TableContext, create_logistic
from ketfit.evaluation.supervised.trial import BaselineModel, FitResult, ModelSpec
from ketfit.sampling.core.solvers.tall import MAX_SAMPLE_FRACTION
from ketfit.sampling.estimators import SampledLinearModel

UNIFORM_NAME = "uniform sample"

# The resolution of the reported times, which keeps their ratio finite.
_MIN_SECONDS = 1e-4


@dataclass(frozen=True)
class BaselineContext(TableContext):
    """The split, and the sampled model, which is fitted before any baseline is created."""

    sampled_model: SampledLinearModel
    sampled_seconds: float


def _clone_as_exact(model: SampledLinearModel) -> SampledLinearModel:
    exact: SampledLinearModel = clone(model).set_params(method="exact", prediction_draws=None)
    # GLT standardizes by default, which changes the subspace that ``rank`` keeps.
    if model.method == "glt" and model.standardize is None and model.rank is not None:
        exact.set_params(standardize=True)
    return exact


def _create_exact(context: BaselineContext) -> ModelSpec:
    model = _clone_as_exact(context.sampled_model)
    return ModelSpec(model, describe=partial(_describe_exact, context), warm=True)


def _describe_exact(context: BaselineContext, exact: FitResult) -> list[str]:
    model = context.sampled_model
    if model.solver_ == "exact":
        return ["Sampling would not have been faster here, so the solver fitted every row."]
    speedup = max(exact.seconds, _MIN_SECONDS) / max(context.sampled_seconds, _MIN_SECONDS)
    relation = f"{speedup:.1f} times as fast as" if speedup > 1 else "slower than"
    notes = [
        f"Sampling, with its build, was {relation} the exact solver. It runs on no quantum device."
    ]
    if model.excess_error_ is not None:
        notes.append(
            f"It estimates its squared error to be at most {model.excess_error_:.2%} above the "
            f"exact solution's (tol: {model.tol:.2%})."
        )
    return notes


def _create_uniform(context: BaselineContext) -> ModelSpec | None:
    """Fit as many rows as the sampled model did. A sample of zeros cannot be fitted."""
    size = context.sampled_model.n_rows_sampled_
    if size >= context.n_train:
        size = int(MAX_SAMPLE_FRACTION * context.n_train)
    rows = context.sample_rows(size)
    if not (context.trial.X_train[rows] != 0).sum():
        return None
    return ModelSpec(_clone_as_exact(context.sampled_model), rows, warm=True)


BASELINES: tuple[Baseline[BaselineContext, BaselineModel], ...] = (
    Baseline("exact least squares", _create_exact),
    Baseline(UNIFORM_NAME, _create_uniform),
    Baseline("logistic regression", create_logistic, lambda context: not context.is_regression),
    *TABLE_BASELINES,
)
