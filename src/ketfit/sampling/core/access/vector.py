"""Vectors that can be queried, sampled by their squared entries, and measured."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import sparray, spmatrix

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.memory import check_memory
from ketfit._core.rng import RandomState
from ketfit._core.validation import as_finite, check_integer, check_number
from ketfit.sampling.core.access.estimation import (
    DEFAULT_ERROR,
    check_accuracy,
    compute_median_of_means,
    plan_groups,
    resolve_rng,
)
from ketfit.sampling.core.storage.sum_tree import SumTree

# Returns the entries, or the rows of entries, at the given indices.
type Query = Callable[[IntArray], FloatArray]
type Sampler = Callable[[int, np.random.Generator], ArrayLike]
type VectorLike = ArrayLike | Vector | Query

# Up to this length, norms and inner products are exact unless an error is given.
MAX_EXACT_LENGTH = 2**20
MAX_LENGTH = 2**63 - 1


def as_indices(name: str, indices: ArrayLike, length: int) -> IntArray:
    """Convert to int64, and require every index to be in ``range(length)``."""
    array = np.asarray(indices)
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integers, got {array.dtype}.")
    converted = array.astype(np.int64, copy=False)
    if converted.view(np.uint64).max(initial=0) >= length:  # a negative index is huge as unsigned
        invalid_index = array.min() if array.min() < 0 else array.max()
        raise IndexError(f"{name} must be between 0 and {length - 1:,}, got {invalid_index}.")
    return converted


def as_query(name: str, vector: VectorLike, length: int) -> Query:
    """Return the validated lookup function of an array, a ``Vector`` or a function of indices."""
    if callable(vector):
        return lambda indices: as_finite(name, vector(indices))
    values = _validate_values(name, vector, length)
    return values.query if isinstance(values, Vector) else values.__getitem__


def _validate_values(name: str, vector: ArrayLike | Vector, length: int) -> FloatArray | Vector:
    values = vector if isinstance(vector, Vector) else as_finite(name, vector)
    if values.shape[:1] != (length,):
        raise ValueError(f"{name} must have {length:,} entries, got shape {values.shape}.")
    return values


def compute_squares(values: FloatArray) -> FloatArray:
    """Square ``values``, and reject those whose squares could overflow in a sum."""
    with np.errstate(over="ignore", under="ignore"):
        squares = np.square(values)
    if squares.max(initial=0) > 1e290:
        raise ValueError("Values beyond 1e145 are too large to square and sum. Rescale them.")
    return squares


class Vector(ABC):
    """Sample-and-query access to a real vector v."""

    shape: tuple[int]

    def __len__(self) -> int:
        return self.shape[0]

    def query(self, indices: ArrayLike) -> FloatArray:
        """Return the entries v_i, in the shape of ``indices``."""
        indices = as_indices("indices", indices, len(self))
        return self._query_entries(indices.ravel()).reshape(indices.shape)[()]

    def sample(self, size: int, rng: RandomState = None) -> IntArray:
        """Return independent indices, each i with probability v_i² / |v|²."""
        return self._sample_indices(check_integer("size", size, minimum=0), resolve_rng(rng))

    def norm(
        self, *, error: float | None = None, failure: float = 0.01, rng: RandomState = None
    ) -> float:
        """Return |v|, within a relative ``error`` except with probability ``failure``.

        It is exact if it is known. With ``error=None`` it is also exact up to 2^20 entries, and
        beyond that the error is 0.1.
        """
        if error is not None:
            check_accuracy(error, failure)
        return self._estimate_norm(error, failure, rng)

    def dot(
        self,
        other: VectorLike,
        *,
        error: float | None = None,
        failure: float = 0.01,
        rng: RandomState = None,
    ) -> float:
        """Return v . other, within ``error`` |v| |other| except with probability ``failure``.

        ``other`` is an array, another vector, or a function of indices. With ``error=None`` the
        product is exact up to 2^20 entries, and beyond that the error is 0.1.
        """
        if error is None and len(self) <= MAX_EXACT_LENGTH:
            values = other(np.arange(len(self))) if callable(other) else other
            values = _validate_values("other", values, len(self))
            dense = values._get_dense() if isinstance(values, Vector) else values
            return float(self._get_dense() @ dense)
        query_other = as_query("other", other, len(self))
        error = DEFAULT_ERROR if error is None else error
        check_accuracy(error, failure)
        rng = resolve_rng(rng)
        # The squared norm gets just under half of the error, and the mean the remainder.
        squared_norm = self._estimate_norm(error / 5, failure / 2, rng) ** 2
        n_groups, group_size = plan_groups(0.55 * error / (1 + 0.45 * error), failure / 2)
        means = []
        for _ in range(n_groups):
            indices, counts = np.unique(self._sample_indices(group_size, rng), return_counts=True)
            means.append(
                counts @ (query_other(indices) / self._query_entries(indices)) / group_size
            )
        return squared_norm * float(compute_median_of_means(means))

    def to_array(self) -> FloatArray:
        """Return every entry, as a new array."""
        check_memory(f"A vector of {len(self):,} entries", 16 * len(self), "Use query or sample.")
        return self._get_dense().copy()

    def _get_dense(self) -> FloatArray:
        """Return every entry, possibly without a copy."""
        return self._query_entries(np.arange(len(self)))

    @abstractmethod
    def _query_entries(self, indices: IntArray) -> FloatArray: ...

    @abstractmethod
    def _sample_indices(self, size: int, rng: np.random.Generator) -> IntArray: ...

    @abstractmethod
    def _estimate_norm(self, error: float | None, failure: float, rng: RandomState) -> float: ...


class SQVector(Vector):
    """A vector with a sum tree of its squares: a sample or an update takes O(log n) steps.

    ``values`` is one-dimensional, or a sparse row or column. It is copied.

    Examples
    --------
    >>> v = SQVector([3.0, 0.0, -4.0])
    >>> v.norm(), v.query([2, 0]).tolist()
    (5.0, [-4.0, 3.0])
    >>> v.update(0, 0.0)
    >>> v.sample(4).tolist()
    [2, 2, 2, 2]
    """

    def __init__(self, values: ArrayLike | sparray) -> None:
        if isinstance(values, sparray | spmatrix) and math.prod(values.shape) == max(values.shape):
            check_memory("The vector", 24 * max(values.shape), "Use SQVector.from_callbacks.")
            values = values.toarray().ravel()
        self._values = as_finite("values", values).copy()
        if self._values.ndim != 1 or not self._values.size:
            raise ValueError(f"values must be a non-empty vector, got shape {self._values.shape}.")
        self.shape = (len(self._values),)
        self._tree = SumTree(len(self))
        self._tree.weights[:] = compute_squares(self._values)
        self._tree.rebuild_sums()
        self._check_not_zero()

    @staticmethod
    def from_callbacks(length: int, *, query: Query, sample: Sampler, norm: float) -> Vector:
        """Create an implicit vector from functions ``query(indices)`` and ``sample(size, rng)``."""
        return _CallbackVector(length, query, sample, norm)

    def update(self, indices: ArrayLike, values: ArrayLike) -> None:
        """Set v[indices] = values. A repeated index takes its last value."""
        arrays = np.broadcast_arrays(
            as_indices("indices", indices, len(self)), as_finite("values", values)
        )
        flat_indices, flat_values = (array.flatten() for array in arrays)
        self._tree.update_weights(flat_indices, compute_squares(flat_values))
        self._values[flat_indices] = flat_values

    def _check_not_zero(self) -> None:
        if self._tree.total == 0:
            raise ValueError(
                "The vector is all zero (or below 1e-160), so there is nothing to sample. "
                "Give it a non-zero entry."
            )

    def _get_dense(self) -> FloatArray:
        return self._values

    def _query_entries(self, indices: IntArray) -> FloatArray:
        return self._values.take(indices)

    def _sample_indices(self, size: int, rng: np.random.Generator) -> IntArray:
        self._check_not_zero()
        return self._tree.sample_indices(size, rng)

    def _estimate_norm(self, error: float | None, failure: float, rng: RandomState) -> float:
        return math.sqrt(self._tree.total)


class _CallbackVector(Vector):
    def __init__(self, length: int, query: Query, sample: Sampler, norm: float) -> None:
        self.shape = (check_integer("length", length, maximum=MAX_LENGTH),)
        self._query = as_query("query(indices)", query, length)
        self._sampler = sample
        self._norm = check_number("norm", norm, low=1e-150)

    def _query_entries(self, indices: IntArray) -> FloatArray:
        return self._query(indices)

    def _sample_indices(self, size: int, rng: np.random.Generator) -> IntArray:
        return as_indices("sample(size, rng)", self._sampler(size, rng), len(self))

    def _estimate_norm(self, error: float | None, failure: float, rng: RandomState) -> float:
        return self._norm
