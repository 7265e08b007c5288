"""The parameters ``n_qubits`` and ``bounds``, validated and turned into a grid."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import ParameterConflictError, ParameterError
from ketfit._core.memory import check_memory
from ketfit._core.validation import as_finite, check_integer
from ketfit.loading.core.discretization.grid import Grid

# One count for all variables, or one for each.
type QubitCounts = int | Sequence[int]
# (low, high) for all variables, or one pair for each. None selects a pair or an end from the data.
type Bounds = ArrayLike | Sequence[float | Sequence[float | None] | None] | None

MAX_QUBITS = 32
# The arrays of one number per basis state that a fit holds at its peak.
_PEAK_ARRAY_COUNT = 24
# The limits without such arrays. float64 resolves no finer grid of one variable.
MAX_IMPLICIT_QUBITS = 256
_MAX_VARIABLE_QUBITS = 50


class ImplicitQubits(tuple[int, ...]):
    """Validated qubit counts of a grid that no dense vector is computed for."""


def parse_qubits(n_qubits: QubitCounts, n_variables: int | None = None) -> tuple[int, ...]:
    """Return one qubit count per variable. A single count is repeated ``n_variables`` times."""
    values = np.array(n_qubits, dtype=object)
    counts = values.tolist() if values.ndim else [values.item()] * (n_variables or 1)
    if not counts or len(counts) != (n_variables or len(counts)):
        raise ParameterError(
            f"n_qubits={n_qubits!r} is for {len(counts)} variable(s), but there are "
            f"{n_variables or 'none'}. Give one number for each variable, or one for all.",
            "n_qubits",
        )
    return tuple(check_integer("n_qubits", count) for count in counts)


def check_implicit_qubits(n_qubits: QubitCounts, n_variables: int | None = None) -> ImplicitQubits:
    qubits = parse_qubits(n_qubits, n_variables)
    if sum(qubits) > MAX_IMPLICIT_QUBITS or max(qubits) > _MAX_VARIABLE_QUBITS:
        raise ParameterError(
            f"n_qubits={n_qubits!r} is too many for {len(qubits)} variable(s): the limits are "
            f"{_MAX_VARIABLE_QUBITS} for each and {MAX_IMPLICIT_QUBITS} in all. Use fewer qubits "
            "or variables; the rows of X are samples.",
            "n_qubits",
        )
    return ImplicitQubits(qubits)


def check_qubits(n_qubits: QubitCounts, n_variables: int | None = None) -> tuple[int, ...]:
    """Like ``parse_qubits``, but require dense vectors to fit, unless none will be computed."""
    qubits = parse_qubits(n_qubits, n_variables)
    if isinstance(n_qubits, ImplicitQubits):
        return qubits
    subject = f"n_qubits={n_qubits!r}" + f" for {len(qubits)} variables" * (len(qubits) > 1)
    if sum(qubits) > MAX_QUBITS:
        raise ParameterError(
            f"{subject} is too many: {sum(qubits)} qubits in all, where at most {MAX_QUBITS} can "
            "be simulated. Use fewer qubits or variables; the rows of X are samples.",
            "n_qubits",
        )
    n_bytes = 8 * (_PEAK_ARRAY_COUNT + 2 * len(qubits)) * 2 ** sum(qubits)
    check_memory(subject, n_bytes, "Use fewer qubits: each one doubles the memory.")
    return qubits


def parse_bounds(bounds: Bounds, n_variables: int | None = None) -> FloatArray:
    """Return the bounds with shape (2,) or (variables, 2), and NaN in place of None."""
    table = np.array([None, None] if bounds is None else bounds, dtype=object)
    if table.ndim == 1 and any(np.ndim(pair) for pair in table):
        table = np.array([(None, None) if pair is None else pair for pair in table], dtype=object)
    if table.shape != (2,) and table.shape != (n_variables or table.size // 2 or 1, 2):
        variables = f"each of {n_variables} variable(s)" if n_variables else "each variable"
        raise ParameterConflictError(
            f"bounds must be (low, high), or one such pair for {variables}, got {bounds!r}.",
            "bounds",
        )
    automatic_mask = np.reshape([end is None for end in table.flat], table.shape)
    try:
        values = as_finite("bounds", np.where(automatic_mask, 0.0, table).tolist())
    except (TypeError, ValueError) as error:
        raise ParameterError(str(error), "bounds") from None
    values[automatic_mask] = np.nan
    for low, high in values.reshape(-1, 2).tolist():
        if low >= high:
            raise ParameterError(
                f"bounds must have low below high, got ({low:g}, {high:g}).", "bounds"
            )
    return values


def create_grid(
    qubits: tuple[int, ...],
    bounds: Bounds,
    select_bounds: Callable[[int, int], tuple[float, float]],
) -> Grid:
    """Create a grid. ``select_bounds(variable, n_values)`` supplies the bounds that are None."""
    pairs = np.broadcast_to(parse_bounds(bounds, len(qubits)), (len(qubits), 2)).copy()
    for variable, pair in enumerate(pairs):
        if np.isnan(pair).any():
            pair[:] = np.where(np.isnan(pair), select_bounds(variable, 2 ** qubits[variable]), pair)
    grid = Grid(qubits, parse_bounds(pairs))
    for (low, high), size in zip(grid.bounds.tolist(), grid.shape, strict=True):
        if not is_representable(low, high, size):
            raise ParameterError(
                f"float64 cannot represent {size:,} evenly spaced values from {low!r} to {high!r}. "
                "Shift or rescale the variable.",
                "bounds",
            )
    return grid


def is_representable(low: float, high: float, size: int) -> bool:
    """Return whether float64 resolves ``size`` evenly spaced values from ``low`` up to ``high``."""
    return 4 * math.ulp(max(-low, high)) < (high - low) / size < math.inf
