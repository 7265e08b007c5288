"""Validation of a decoded estimator, before any kernel can index its arrays."""

import numpy as np

from ketfit._core.errors import ParameterConflictError, ParameterError
from ketfit._core.estimator import Estimator
from ketfit._core.memory import suspend_memory_checks
from ketfit._core.schema import Validator


def validate_fitted_model(model: Estimator) -> None:
    """Raise ``ValueError`` unless the parameters and fitted attributes are possible ones."""
    validate_stored_parameters(model)
    state = Validator(type(model).__name__, model._get_fitted_attributes())
    with np.errstate(all="ignore"):  # an overflow fails the check that it occurs in
        model._validate_state(state)
    state.check_complete()


def validate_stored_parameters(model: Estimator) -> None:
    """Raise ``ValueError`` for a parameter that is invalid whatever the others are.

    Valid values may conflict after ``set_params``, and a model may come from a larger machine.
    Both are rejected by the methods that depend on them, as they are before saving.
    """
    name = type(model).__name__
    try:
        with suspend_memory_checks():
            model.validate_parameters()
    except ParameterConflictError:
        pass
    except ParameterError as error:
        is_deferred = model._validates_on_use and model._get_fitted_attributes()
        if len(error.parameters) <= 1 and not is_deferred:
            raise ValueError(f"{name}: {str(error).removesuffix('.')}") from None
    except Exception as error:  # a value of an unforeseen type
        raise ValueError(f"{name} has an invalid parameter: {error}") from None
