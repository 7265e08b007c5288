"""Expansion of a study's parameter tables to the list of its settings."""

import difflib
import inspect
import json
import math
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeAliasType, Union, get_args

import numpy as np

from ketfit._core.rng import create_rng
from ketfit._core.validation import check_integer, check_number
from ketfit.studies.tasks.base import Parameters, Setting


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool
    is_integer: bool


type SearchSpace = list[object] | Range


def serialize_value(value: object) -> str:
    """Return the canonical JSON by which values are compared and hashed."""
    return json.dumps(value, sort_keys=True)


def create_named_rng(seed: int, name: str) -> np.random.Generator:
    """Return a stream that is unaffected by adding other parameters or settings."""
    return create_rng(seed, zlib.crc32(name.encode()))


def check_table(path: str, table: object, valid_keys: Collection[str]) -> Mapping[str, Any]:
    """Require a mapping with ``valid_keys`` only. ``path`` is its key, or "" for the study."""
    if not isinstance(table, Mapping):
        raise ValueError(f"{path} must be a table, as in [{path}], got {table!r}.")
    for key in table:
        if key not in valid_keys:
            matches = difflib.get_close_matches(str(key).lower(), valid_keys, 1)
            listing = f"The keys are {', '.join(valid_keys)}."
            hint = f"Did you mean {matches[0]}?" if matches else listing
            full_key = f"{path}.{key}" if path else key
            raise ValueError(f"{full_key} is not a known key. {hint}")
    return table


def _expand_annotation(annotation: object) -> set[object]:
    """Return the members of a union, through type aliases."""
    if isinstance(annotation, TypeAliasType):
        return _expand_annotation(annotation.__value__)
    if isinstance(annotation, Union):  # type: ignore[arg-type]
        return {member for item in get_args(annotation) for member in _expand_annotation(item)}
    return {annotation}


def _get_accepted_types(parameter: inspect.Parameter) -> set[object]:
    return {*_expand_annotation(parameter.annotation), type(parameter.default)}


def _accepts_only_integers(parameter: inspect.Parameter) -> bool:
    return _get_accepted_types(parameter) & {int, float} == {int}


def parse_value(key: str, value: object, parameter: inspect.Parameter) -> object:
    """Convert to the parameter's type. TOML has no None, and 1e4 is a float in it."""
    try:
        value = json.loads(json.dumps(value, default=lambda item: item.tolist(), allow_nan=False))
    except AttributeError, TypeError, ValueError:
        raise ValueError(
            f"{key} must be a finite number, text, true, false or a list of those, got {value!r}."
        ) from None
    accepted_types = _get_accepted_types(parameter)
    if isinstance(value, dict):
        raise ValueError(f"{key} is a table. A range belongs under [random], got {value!r}.")
    if isinstance(value, str) and value.lower() == "none" and type(None) in accepted_types:
        return None
    if type(value) is int and float in accepted_types:
        return float(value)
    if type(value) is float and value.is_integer() and _accepts_only_integers(parameter):
        return int(value)
    return value


def parse_list(key: str, values: object, parameter: inspect.Parameter) -> list[object]:
    """Convert each item with :func:`parse_value`, and remove duplicates."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    if not isinstance(values, list | tuple | range) or not len(values):
        raise ValueError(
            f"{key} must be a list of values, as in [1, 2], got {values!r}. "
            "One value belongs under [fixed], and a range under [random]."
        )
    return _remove_duplicates([parse_value(key, value, parameter) for value in values])


def parse_search_space(key: str, space: object, parameter: inspect.Parameter) -> SearchSpace:
    if not isinstance(space, Mapping):
        return parse_list(key, space, parameter)
    check_table(key, space, ("low", "high", "log"))
    low, high = (check_number(f"{key}.{bound}", space.get(bound)) for bound in ("low", "high"))
    if not isinstance(log := space.get("log", False), bool):
        raise ValueError(f"{key}.log must be true or false, got {log!r}.")
    if not low < high or (log and low <= 0):
        rule = "0 < low < high" if log else "low < high"
        raise ValueError(f"{key} needs {rule}, got {low:g} and {high:g}.")
    is_integer = _accepts_only_integers(parameter)
    if is_integer:
        for bound in ("low", "high"):
            check_integer(f"{key}.{bound}", parse_value(key, space[bound], parameter), 0)
    return Range(low, high, log, is_integer)


def _remove_duplicates[Value](values: Sequence[Value]) -> list[Value]:
    return list({serialize_value(value): value for value in values}.values())


def _sample_value(space: SearchSpace, rng: np.random.Generator) -> object:
    if not isinstance(space, Range):
        return space[rng.integers(len(space))]
    low = space.low
    high = space.high + 1 if space.is_integer else space.high
    fraction = rng.random()
    value = low * (high / low) ** fraction if space.log else low + fraction * (high - low)
    # Six digits keep a table readable, and a value identical on every machine.
    value = math.floor(value) if space.is_integer else float(f"{value:.6g}")
    return type(value)(min(max(value, space.low), space.high))


def expand_settings(
    fixed: Setting,
    grid: Mapping[str, list[object]],
    random: Mapping[str, SearchSpace],
    n_samples: int,
    seed: int,
) -> list[Setting]:
    """Combine every grid point with every random sample, without duplicates."""
    rngs = {name: create_named_rng(seed, name) for name in random}
    samples = [
        {name: _sample_value(space, rngs[name]) for name, space in random.items()}
        for _ in range(n_samples)
    ]
    return _remove_duplicates(
        [
            {**dict(zip(grid, point, strict=True)), **sample, **fixed}
            for point in product(*grid.values())
            for sample in samples
        ]
    )


def sample_baseline_settings(
    table: Mapping[str, Any], parameters: Parameters, rngs: Sequence[np.random.Generator]
) -> list[Setting]:
    """Sample from ``[rival]``, in which a single value is fixed and a list or range is sampled."""
    spaces = {
        name: parse_search_space(
            f"rival.{name}",
            value if isinstance(value, Mapping) or np.ndim(value) else [value],
            parameters[name],
        )
        for name, value in table.items()
    }
    return [{name: _sample_value(spaces[name], rng) for name in sorted(spaces)} for rng in rngs]
