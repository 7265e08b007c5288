"""The protocol of a classical baseline. Each family lists its own in a ``BASELINES`` table."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from sklearn.base import BaseEstimator, clone

from ketfit._core.errors import ParameterError

# The ``baselines`` argument of ``compare``: unfitted estimators, by row name or in a list.
type UserBaselines = Mapping[str, BaseEstimator] | Sequence[BaseEstimator]


@dataclass(frozen=True)
class Baseline[Context, Model]:
    """One classical row of a family's ``compare``.

    Attributes
    ----------
    name : str
        The name of the row.
    create : callable
        Returns the model, in the interface that the family scores. Its argument is the family's
        context: the training data, the seed and the size of the quantum model.
    applies : callable
        Returns whether the row is included for that context.
    """

    name: str
    create: Callable[[Context], Model]
    applies: Callable[[Context], bool] = lambda context: True


def select_baselines[Context, Model](
    table: Iterable[Baseline[Context, Model]], context: Context
) -> list[Baseline[Context, Model]]:
    """Return the entries of ``table`` that apply to ``context``, in order."""
    return [baseline for baseline in table if baseline.applies(context)]


def check_user_baselines(
    baselines: UserBaselines, reserved_names: Collection[str], methods: Sequence[str]
) -> dict[str, BaseEstimator]:
    """Return the estimators by row name. Each must have ``fit`` and one of ``methods``."""
    if isinstance(baselines, Mapping):
        entries = [(str(name), estimator) for name, estimator in baselines.items()]
    elif isinstance(baselines, list | tuple):
        entries = [(type(estimator).__name__, estimator) for estimator in baselines]
    else:
        raise ParameterError(
            "baselines must be a list of estimators or a mapping from names to estimators, got "
            f"a {type(baselines).__name__}.",
            "baselines",
        )
    estimators: dict[str, BaseEstimator] = {}
    for name, estimator in entries:
        has_methods = hasattr(estimator, "fit") and any(hasattr(estimator, m) for m in methods)
        if isinstance(estimator, type) or not has_methods:
            raise ParameterError(
                f"Each of baselines must be an estimator instance with fit and "
                f"{' or '.join(methods)}, got {estimator!r:.80}.",
                "baselines",
            )
        if name in estimators or name in reserved_names:
            raise ParameterError(
                f"Two rows would be named {name!r}. Pass baselines as a mapping with other names.",
                "baselines",
            )
        estimators[name] = estimator
    return estimators


def clone_baseline(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """Return an unfitted copy, with ``seed`` for each ``random_state`` that is None."""
    copy = clone(estimator, safe=False)
    if not hasattr(copy, "get_params"):
        return copy
    names = [
        name
        for name, value in copy.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    ]
    return copy.set_params(**dict.fromkeys(names, seed % 2**32))
