"""Declarative rules for stored values: their types, shapes with named dimensions, and ranges."""

import math
import reprlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

# The default limit, for values without a unit. A product of several such values is finite.
MAX_MAGNITUDE = 1e50
# The limit for values in the units of the data.
MAX_DATA_MAGNITUDE = 1e300
MAX_FLOAT = float(np.finfo(np.float64).max)
# The rounding error that is allowed in a sum of probabilities, or in an identity of matrices.
TOLERANCE = 1e-6

FLOATS = (np.float64, np.float32)
FLOAT64 = (np.float64,)
INT64 = (np.int64,)
COMPLEX128 = (np.complex128,)

# Checks the value at a path, and reports a violation through the validator.
type Rule = Callable[[Validator, str, Any], None]
# A size, the name of one, or None for any size. The first use of a name defines its size.
type Dimension = int | str | None


class Validator:
    """Applies rules to the attributes of ``owner``, and raises ``ValueError`` for a violation."""

    def __init__(self, owner: str, attributes: Mapping[str, Any]) -> None:
        self.sizes: dict[str, int] = {}
        self._owner = owner
        self._attributes = attributes
        self._unchecked = set(attributes)

    def __contains__(self, name: str) -> bool:
        return name in self._attributes

    def __getitem__(self, name: str) -> Any:
        self.require(name in self, name, "be present")
        return self._attributes[name]

    def check_attributes(self, **rules: Rule) -> None:
        """Require each attribute to be present and to obey its rule."""
        for name, rule in rules.items():
            rule(self, name, self[name])
            self._unchecked.discard(name)

    def check_optional(self, **rules: Rule) -> None:
        """Like ``check_attributes``, but skip the attributes that are absent."""
        self.check_attributes(**{name: rule for name, rule in rules.items() if name in self})

    def check_input_features(self, dimension: str) -> None:
        """Check scikit-learn's two attributes, whose size is ``dimension``."""
        self.check_attributes(n_features_in_=Size(dimension))
        self.check_optional(feature_names_in_=Labels(dimension, are_names=True))

    def check_complete(self) -> None:
        """Reject any attribute that no rule has checked."""
        for name in sorted(self._unchecked):
            self.require(False, name, "be absent, because no fit sets it")

    def require(self, condition: object, path: str, rule: str, *actual: object) -> None:
        """Raise "owner.path must rule, got actual" unless ``condition`` is true."""
        if not condition:
            suffix = "".join(f", got {_describe_value(value)}" for value in actual)
            raise ValueError(f"{self._owner}.{path} must {rule}{suffix}")

    def check_shape(
        self, path: str, shape: tuple[int, ...], dimensions: tuple[Dimension, ...]
    ) -> None:
        matches = map(self._match_size, dimensions, shape, strict=True)
        if len(shape) != len(dimensions) or not all(matches):
            names = ", ".join(map(self._describe_dimension, dimensions))
            self.require(False, path, f"have shape ({names})", shape)

    def _match_size(self, dimension: Dimension, size: int) -> bool:
        if isinstance(dimension, str):
            return self.sizes.setdefault(dimension, size) == size
        return dimension in (None, size)

    def _describe_dimension(self, dimension: Dimension) -> str:
        if isinstance(dimension, str) and dimension in self.sizes:
            return f"{dimension}={self.sizes[dimension]}"
        return "any" if dimension is None else str(dimension)


@dataclass(frozen=True)
class Number:
    """A real number in [``low``, ``high``]. Only an infinite limit admits infinity."""

    low: float = -MAX_MAGNITUDE
    high: float = MAX_MAGNITUDE
    allow_nan: bool = False

    def __call__(self, validator: Validator, path: str, value: Any) -> None:
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        # NumPy converts a larger integer to an object.
        is_number = is_number and not (isinstance(value, int) and abs(value) >= 2**63)
        validator.require(is_number, path, "be a number", value)
        number = float(value)
        is_valid = self.low <= number <= self.high or (self.allow_nan and math.isnan(number))
        validator.require(is_valid, path, f"lie in [{self.low:g}, {self.high:g}]", number)


@dataclass(frozen=True)
class Integer:
    """An integer in [``low``, ``high``]."""

    low: int = 0
    high: float = 2**53

    def __call__(self, validator: Validator, path: str, value: Any) -> None:
        is_integer = isinstance(value, Integral) and not isinstance(value, bool)
        rule = f"be an integer in [{self.low}, {self.high:g}]"
        validator.require(is_integer and self.low <= int(value) <= self.high, path, rule, value)


@dataclass(frozen=True)
class Size:
    """An integer that is the size of ``dimension``."""

    dimension: str
    low: int = 1
    high: float = 2**31

    def __call__(self, validator: Validator, path: str, value: Any) -> None:
        Integer(self.low, self.high)(validator, path, value)
        size = validator.sizes.setdefault(self.dimension, int(value))
        validator.require(value == size, path, f"equal {self.dimension}={size}", value)


class Array:
    """An array of this shape, whose entries lie in [``low``, ``high``].

    The limits apply to both parts of a complex entry.
    """

    def __init__(
        self,
        *shape: Dimension,
        dtypes: Collection[type] = FLOATS,
        low: float = -MAX_MAGNITUDE,
        high: float = MAX_MAGNITUDE,
        allow_nan: bool = False,
        allow_empty: bool = False,
    ) -> None:
        self._shape = shape
        self._dtypes = [np.dtype(dtype) for dtype in dtypes]
        self._entry_rule = Number(low, high, allow_nan)
        self._allow_empty = allow_empty

    def __call__(self, validator: Validator, path: str, value: Any) -> None:
        if not isinstance(value, np.ndarray) or value.dtype not in self._dtypes:
            names = " or ".join(dtype.name for dtype in self._dtypes)
            validator.require(False, path, f"be an array of {names}", value)
        validator.check_shape(path, value.shape, self._shape)
        validator.require(value.size or self._allow_empty, path, "not be empty")
        if value.size:
            for part in (value.real, value.imag) if value.dtype.kind == "c" else (value,):
                self._entry_rule(validator, path, part.min())
                self._entry_rule(validator, path, part.max())


class Probabilities(Array):
    """An array whose last axis holds a distribution."""

    def __init__(self, *shape: Dimension) -> None:
        super().__init__(*shape, dtypes=FLOAT64, low=0, high=1 + TOLERANCE)

    def __call__(self, validator: Validator, path: str, value: Any) -> None:
        super().__call__(validator, path, value)
        error = np.abs(value.sum(axis=-1) - 1).max()
        validator.require(error <= TOLERANCE, path, "sum to 1 along its last axis")


class Diagnostics(Array):
    """Losses or scores that no result is computed from. Real ones can be infinite or NaN."""

    def __init__(self, *shape: Dimension) -> None:
        super().__init__(*shape, low=-math.inf, high=math.inf, allow_nan=True, allow_empty=True)


@dataclass(frozen=True)
class Labels:
    """A vector of distinct labels of any type, or of column names, which may repeat."""

    dimension: str
    min_count: int = 1
    are_names: bool = False

    def __call__(self, validator: Validator, path: str, value: Any) -> None:
        is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biufmMOSU"
        validator.require(is_array, path, "be an array of labels", value)
        validator.check_shape(path, value.shape, (self.dimension,))
        labels = value.tolist()
        if self.are_names:
            are_strings = all(isinstance(label, str) for label in labels)
            validator.require(are_strings, path, "hold strings", labels)
            return
        try:
            count = len({label for label in labels if label is not None and label == label})
        except TypeError, ValueError:  # a label is unhashable, or an array
            count = 0
        rule = f"hold at least {self.min_count} label(s), all distinct and none missing"
        validator.require(self.min_count <= count == len(labels), path, rule, labels)


class Instance:
    """A value of one of these types."""

    def __init__(self, *types: type) -> None:
        self._types = types

    def __call__(self, validator: Validator, path: str, value: Any) -> None:
        rule = f"be a {self._types[0].__name__}"
        validator.require(isinstance(value, self._types), path, rule, value)


class Choice:
    """One of these strings or numbers."""

    def __init__(self, *options: str | float) -> None:
        self._options = options

    def __call__(self, validator: Validator, path: str, value: Any) -> None:
        is_valid = isinstance(value, str | int | float) and value in self._options
        validator.require(is_valid, path, f"be one of {self._options}", value)


@dataclass(frozen=True)
class Nullable:
    """None, or a value that obeys ``rule``."""

    rule: Rule

    def __call__(self, validator: Validator, path: str, value: Any) -> None:
        if value is not None:
            self.rule(validator, path, value)


@dataclass(frozen=True)
class ListOf:
    """A list or tuple whose items obey ``rule``, and whose length is ``dimension``."""

    rule: Rule
    dimension: Dimension = None
    allow_empty: bool = False

    def __call__(self, validator: Validator, path: str, value: Any) -> None:
        Instance(list, tuple)(validator, path, value)
        validator.require(value or self.allow_empty, path, "not be empty")
        validator.check_shape(path, (len(value),), (self.dimension,))
        for index, item in enumerate(value):
            self.rule(validator, f"{path}[{index}]", item)


@dataclass(frozen=True)
class DictOf:
    """A dictionary with any strings as keys, whose values obey ``rule``."""

    rule: Rule

    def __call__(self, validator: Validator, path: str, value: Any) -> None:
        Instance(Mapping)(validator, path, value)
        for key, item in value.items():
            validator.require(isinstance(key, str), path, "have strings as keys", key)
            self.rule(validator, f"{path}[{key!r}]", item)


@dataclass(frozen=True)
class Record:
    """A dictionary with the keys of ``rules`` and no others. ``optional`` ones may be absent."""

    rules: Mapping[str, Rule]
    optional: Collection[str] = ()

    def __call__(self, validator: Validator, path: str, value: Any) -> None:
        Instance(Mapping)(validator, path, value)
        for key in value:
            validator.require(key in self.rules, path, f"not have the key {key!r:.40}")
        for key, rule in self.rules.items():
            if key in value:
                rule(validator, f"{path}[{key!r}]", value[key])
            else:
                validator.require(key in self.optional, f"{path}[{key!r}]", "be present")


BOOLEAN = Instance(bool, np.bool_)
STRING = Instance(str)
SEED = Integer(0, math.inf)
# A loss or score that no result is computed from.
DIAGNOSTIC = Number(-math.inf, math.inf, allow_nan=True)


def _describe_value(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with shape {value.shape}"
    return reprlib.repr(value)
