"""Random search over the parameters of a reservoir."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any, Protocol, runtime_checkable

import numpy as np
from sklearn.base import clone

from ketfit._core.errors import ParameterConflictError, ParameterError
from ketfit._core.rng import create_rng
from ketfit.reservoir.core.encodings import get_encoding_class
from ketfit.reservoir.estimators.base import SimulatedReservoir


@runtime_checkable
class Distribution(Protocol):
    """A frozen SciPy distribution."""

    def rvs(self, *, random_state: np.random.Generator) -> object: ...


# The options for each parameter. None selects the reservoir's ``draw_settings``.
type SearchSpace = Mapping[str, Sequence[object] | Distribution] | None


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_quantum_settings(
    parameters: Mapping[str, Any], rng: np.random.Generator
) -> dict[str, float]:
    """Return new values for the most influential ``parameters`` of a ``QuantumReservoir``."""
    if parameters["weights"] is not None:  # they were trained for the current values
        return {}
    encoding = get_encoding_class(parameters["encoding"])
    is_bounded = encoding.input_limit < np.inf
    # Shot noise hides a weak signal, so it needs a higher gain.
    min_gain = 0.25 if parameters["shots"] is None else 0.7
    gain = sample_log_uniform(rng, min_gain, 1.0 if is_bounded else 1.5)
    max_offset = 1 - gain if is_bounded else 1
    settings = {"input_gain": gain, "input_offset": max_offset * rng.uniform(-1, 1)}
    if parameters["circuit"] is None:
        settings["time"] = sample_log_uniform(rng, 1.0, 16.0)
        if isinstance(parameters["hamiltonian"], str):
            settings["field"] = sample_log_uniform(rng, 0.15, 2.0)
        if encoding.drives_hamiltonian and isinstance(parameters["drive"], str):
            settings["drive_strength"] = sample_log_uniform(rng, 0.1, 1.5) / settings["time"]
    return settings


def check_search_space(template: SimulatedReservoir, search: SearchSpace) -> None:
    """Validate ``search``, and the parameters of ``template`` that it does not replace."""
    if search is None:
        template.validate_parameters()
        return
    if not isinstance(search, Mapping):
        raise ParameterError(f"search must be a dict or None, got {search!r}.", "search")
    for name, options in search.items():
        if name not in template.get_params():
            raise ParameterConflictError(
                f"search has the key {name!r}, which is no parameter of {type(template).__name__}.",
                "search",
            )
        if not isinstance(options, Distribution) and not (
            isinstance(options, Sized) and len(options)
        ):
            raise ParameterError(
                f"search[{name!r}] must be a non-empty list or a SciPy distribution, "
                f"got {options!r}.",
                "search",
            )
    sample_reservoir(template, search, create_rng(0)).validate_parameters()


def sample_reservoir(
    template: SimulatedReservoir, search: SearchSpace, rng: np.random.Generator
) -> SimulatedReservoir:
    """Return a clone of ``template`` with sampled parameters and a new seed."""
    settings = template.draw_settings(rng) if search is None else _sample_options(search, rng)
    return _clone_with(template, {"random_state": int(rng.integers(2**63)), **settings})


def perturb_reservoir(
    best: SimulatedReservoir, search: SearchSpace, rng: np.random.Generator
) -> SimulatedReservoir:
    """Return a clone of ``best`` with a new seed, or with parameters moved toward a new sample."""
    changes: dict[str, object] = {}
    if search is None:
        # One fraction for all keeps the parameters within convex limits, as on gain and offset.
        fraction = rng.uniform(0.1, 0.5)
        for name, target in best.draw_settings(rng).items():
            current = getattr(best, name)
            changes[name] = current + fraction * (target - current)
    elif search:  # the user's options cannot be interpolated, so one parameter is resampled
        settings = list(_sample_options(search, rng).items())
        changes = dict([settings[rng.integers(len(settings))]])
    if not changes or rng.random() < 0.4:
        changes = {"random_state": int(rng.integers(2**63))}
    return _clone_with(best, changes)


def _sample_options(
    search: Mapping[str, Sequence[object] | Distribution], rng: np.random.Generator
) -> dict[str, object]:
    return {
        name: options.rvs(random_state=rng)
        if isinstance(options, Distribution)
        else options[int(rng.integers(len(options)))]
        for name, options in search.items()
    }


def _clone_with(reservoir: SimulatedReservoir, changes: Mapping[str, object]) -> SimulatedReservoir:
    result: SimulatedReservoir = clone(reservoir).set_params(**changes)
    return result
