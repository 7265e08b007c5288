"""The check that saving and loading does not change a model's behavior."""

import numpy as np

import ketfit


def _get_outcome(call, model):
    try:
        return call(model)
    except ValueError as error:
        return str(error)


def assert_same_after_saving(model, calls, directory):
    """Require each ``call(model)`` to give the same result, or the same error, after a reload."""
    ketfit.save(model, directory / "model.ketfit")
    loaded = ketfit.load(directory / "model.ketfit")
    for call in calls:
        np.testing.assert_equal(_get_outcome(call, loaded), _get_outcome(call, model))
