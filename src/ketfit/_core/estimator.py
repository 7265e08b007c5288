"""The base class of every estimator, and the scikit-learn input checks that they share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, Flag, auto
from functools import cache, cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, validate_data
lazy import pandas as pd
lazy from qiskit import QuantumCircuit
lazy from scipy.sparse import sparray

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.errors import NoCircuitError
from ketfit._core.schema import Instance, Validator
from ketfit._core.validation import check_not_masked

# An alias is evaluated lazily. A dataclass field that named QuantumCircuit would import Qiskit.
type NamedCircuits = Mapping[str, QuantumCircuit]
type OptionalFrame = pd.DataFrame | None
type Covariates = FloatArray | pd.DataFrame | None
type Columns = dict[str, GenericArray]
# Sequences of symbols as a file spells them. None is an unobserved step.
type TextSequences = Sequence[Sequence[str | None]]

FITTED_NAME = re.compile(r"[a-z]\w*_")
_NUMBA_DTYPES = {np.dtype(code) for code in "?bBhHiIlLqQfd"}


class InputKind(Enum):
    """How ``ketfit predict`` reads a file for a model."""

    TABLE = auto()  # every row, none of which may have a missing value
    SAMPLES = auto()  # the rows without a missing value
    SEQUENCES = auto()  # sequences of symbols
    SERIES = auto()  # the steps, possibly none, that follow the training series
    PANEL = auto()  # the same for each of several series, in long format


class ExportOption(Flag):
    """The optional fields of an :class:`ExportRequest` that a model's circuits depend on."""

    NONE = 0
    INPUTS = auto()
    STEPS = auto()


@dataclass(frozen=True)
class PredictionRequest:
    """The input of :meth:`Estimator.predict_columns`. ``input_kind`` decides which fields apply."""

    # Shape (rows, n_features_in_), with the columns in the order of the fit.
    rows: FloatArray = field(default_factory=lambda: np.empty((0, 0)))
    sequences: TextSequences = ()
    horizon: int = 1
    level: float = 0.9
    # A forecaster's covariates, for ``rows`` and then for the horizon.
    exog: Covariates = None
    statistic: str = "median"
    # A panel's new rows in long format. Its ``exog`` is in that format too, for the horizon alone.
    panel: OptionalFrame = None


@dataclass(frozen=True)
class ExportRequest:
    """The input of :meth:`Estimator.export_circuits`. None selects the model's default."""

    # Shape (rows, n_features_in_). The circuits compute the output for the last row.
    inputs: FloatArray | None = None
    steps: int | None = None
    measure: bool = True


@dataclass(frozen=True)
class CircuitExport:
    """A model's circuits by name, and notes on what they compute."""

    circuits: NamedCircuits
    notes: Sequence[str] = ()


class Estimator(BaseEstimator, ABC):  # type: ignore[misc]
    """The protocol through which commands, studies and reports use a model of any family.

    A model file stores the parameters and the fitted attributes, whose names end in ``_``. Any
    other state must be a ``functools.cached_property`` of those. Assigning a public attribute, as
    ``set_params`` and ``fit`` do, clears that cache, so a model behaves the same before and after
    it is saved.
    """

    input_kind: ClassVar[InputKind] = InputKind.TABLE
    export_options: ClassVar[ExportOption] = ExportOption.NONE
    # Whether each method of a fitted model validates the few parameters that it reads. Its file
    # then loads whatever ``set_params`` has assigned.
    _validates_on_use: ClassVar[bool] = False

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            for cached_name in _list_cached_properties(type(self)):
                self.__dict__.pop(cached_name, None)
        super().__setattr__(name, value)

    @abstractmethod
    def validate_parameters(self) -> None:
        """Raise ``ValueError`` for any parameter that is invalid for all data. ``fit`` calls it."""

    @abstractmethod
    def predict_columns(self, request: PredictionRequest) -> Columns:
        """Return the output columns of ``ketfit predict``, with one entry for each input.

        A forecaster returns "forecast", "median", "mean", "lower" and "upper", each of shape
        (horizon, columns).
        """

    def export_circuits(self, request: ExportRequest) -> CircuitExport:
        """Return the circuits that ``ketfit export`` writes and that reports state the cost of."""
        raise NoCircuitError(
            f"A {type(self).__name__} is classical, so it has no circuit to export."
        )

    def _check_usable(self) -> None:
        """Raise ``NotFittedError`` if the model was saved before it could predict."""
        check_is_fitted(self, msg="This %(name)s was saved before it was fitted. Fit it first.")

    def _validate_state(self, state: Validator) -> None:
        """Check every fitted attribute that a model file supplied, without running a kernel.

        Whatever passes must be safe to use. ``set_params`` may have changed any parameter since
        the fit, so no size may be read from one.
        """
        raise NotImplementedError(f"{type(self).__name__} states no invariants.")

    def _get_fitted_attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if FITTED_NAME.fullmatch(name)}

    def _get_saved_parameters(self) -> dict[str, Any]:
        """Return the parameters that a model file stores, none of which may be code."""
        parameters: dict[str, Any] = self.get_params(deep=False)
        return parameters

    def _attach_feature_names(self, rows: FloatArray) -> FloatArray | pd.DataFrame:
        """Label the columns of ``rows`` if the model was fitted on named columns."""
        names = getattr(self, "feature_names_in_", None)
        return rows if names is None else pd.DataFrame(rows, columns=names)


class Fitted(Instance):
    """The rule for a nested, fitted estimator, which was validated when it was decoded."""

    def __call__(self, validator: Validator, path: str, value: Any) -> None:
        super().__call__(validator, path, value)
        validator.require(value._get_fitted_attributes(), path, "be fitted")


@cache
def _list_cached_properties(estimator_class: type) -> tuple[str, ...]:
    return tuple(
        name
        for base in estimator_class.__mro__
        for name, member in vars(base).items()
        if isinstance(member, cached_property)
    )


def build_prediction_columns(predictions: GenericArray) -> Columns:
    """Name a vector "prediction", and the columns of a matrix "prediction 1" and so on."""
    if predictions.ndim == 1:
        return {"prediction": predictions}
    return {f"prediction {number}": column for number, column in enumerate(predictions.T, 1)}


def build_probability_columns(classes: GenericArray, probabilities: FloatArray) -> Columns:
    """Name each column of ``probabilities`` "P(label)"."""
    return {f"P({label})": column for label, column in zip(classes, probabilities.T, strict=True)}


def check_input_features(
    estimator: BaseEstimator, data: object, n_features: int, *, reset: bool
) -> None:
    """Record the number and names of the input columns if ``reset``, and else require them."""
    validate_data(estimator, data, reset=reset, skip_check_array=True, ensure_2d=False)
    if reset:
        estimator.n_features_in_ = n_features
    elif n_features != estimator.n_features_in_:
        raise ValueError(
            f"X has {n_features} features, but {type(estimator).__name__} is expecting "
            f"{estimator.n_features_in_} features as input."
        )


def as_real_matrix(X: ArrayLike | sparray, *, accept_sparse: bool = False) -> Any:
    """Return a non-empty real array or CSR matrix that Numba can read, if possible without a copy.

    The values are not required to be finite.
    """
    check_not_masked("X", X)
    sparse_format = "csr" if accept_sparse else False
    matrix = check_array(X, accept_sparse=sparse_format, ensure_all_finite=False, input_name="X")
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, got {matrix.dtype}. Convert it first.")
    return matrix if matrix.dtype in _NUMBA_DTYPES else matrix.astype(np.float64)
