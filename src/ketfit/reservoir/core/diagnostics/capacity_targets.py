"""The targets of a capacity measurement, and the validation of its options."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple

from scipy.special import chdtri

from ketfit._core.errors import ParameterError
from ketfit._core.memory import check_memory
from ketfit._core.validation import check_choice, check_integer, check_number

# A target is identified by its delays. A delay that occurs k times is Legendre's P_k of that input.
type Delays = tuple[int, ...]

TARGETS_PER_BATCH = 256
_MAX_TARGETS = 100_000
_MAX_PARITY_DELAY = 1000


class CapacityPlan(NamedTuple):
    n_skipped: int  # the steps before the first training step
    n_steps: int
    threshold: float  # the minimum squared correlation of a target that counts


def list_memory_targets(max_delay: int) -> list[Delays]:
    return [(k,) for k in range(check_integer("max_delay", max_delay, 0, _MAX_TARGETS) + 1)]


def list_parity_targets(max_delay: int) -> list[Delays]:
    delays = range(check_integer("max_delay", max_delay, 0, _MAX_PARITY_DELAY) + 1)
    return [tuple(range(k + 1)) for k in delays]


def list_polynomial_targets(max_delays: Sequence[int]) -> list[Delays]:
    n_delays_by_degree = {
        degree: check_integer("max_delays", max_delay, 0) + 1
        for degree, max_delay in enumerate(max_delays, 1)
    }
    n_targets = sum(comb(n + degree - 1, degree) for degree, n in n_delays_by_degree.items())
    if not 1 <= n_targets <= _MAX_TARGETS:
        raise ParameterError(
            f"max_delays must give between 1 and {_MAX_TARGETS:,} targets, got {n_targets:,}.",
            "max_delays",
        )
    return [
        delays
        for degree, n_delays in n_delays_by_degree.items()
        for delays in combinations_with_replacement(range(n_delays), degree)
    ]


def plan_capacity(
    targets: Sequence[Delays],
    inputs: str,
    washout: int,
    n_train: int,
    n_test: int,
    significance: float | None,
) -> CapacityPlan:
    """Validate the options of ``capacity``, and derive its step counts and threshold."""
    check_choice("inputs", inputs, ("uniform", "binary"))
    n_skipped = max(check_integer("washout", washout, 0), *map(max, targets))
    n_steps = (
        n_skipped + check_integer("n_train", n_train, 10) + check_integer("n_test", n_test, 10)
    )
    threshold = 0.0
    if significance is not None:
        check_number("significance", significance, 1e-300, 1)
        threshold = float(chdtri(1, significance / len(targets)) / n_test)
    check_memory(
        f"A run of {n_steps:,} steps", 32 * TARGETS_PER_BATCH * n_steps, "Use fewer steps."
    )
    return CapacityPlan(n_skipped, n_steps, threshold)
