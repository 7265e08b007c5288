"""One model's held-out score, and its combination over repeats."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Integral

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.evaluation.uncertainty import estimate_standard_error

type Detail = float | int | str | None
type Details = Mapping[str, Detail]


def format_number(value: float, digits: int = 4) -> str:
    """Format to ``digits`` significant digits, but keep every digit of a large integer part."""
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"


@dataclass(frozen=True)
class Score:
    """One model's row of a comparison.

    Attributes
    ----------
    model : str
    quantum : bool
    value : float
        The metric on all the held-out data, averaged over the repeats.
    parts : array or None
        The metric on nearly independent folds of the held-out data, for each repeat in turn. The
        folds are the same for every row. They give the standard error and the paired test.
    details : mapping
        Further columns of the row.
    ideal : bool
        True for a quantum row that no device could deliver, which the verdict does not rest on:
        it has exact expectation values, or lacks the noise of a backend that was named.
    ablation : str or None
        For a quantum row, the name of the classical row that is this model without its quantum
        part.
    unused : bool
        True if the fitted model makes no use of its quantum part, in any repeat.
    repeat_indices : array or None
        The repeat of each of ``parts``, in increasing order. None means one repeat.
    overlap : float
        The expected fraction of one repeat's held-out data that another holds out too: 1 for a
        fixed split, the test size for repeated random splits, and 0 for independent data.
    n_candidates : int
        The number of settings that this row was selected from on the held-out data.
    stable_name : str or None
        If ``model`` includes a parameter value, the name without it, which a study groups runs by.
    timing_keys : tuple of str
        The keys of ``details`` that hold wall-clock times, which are not reproducible.
    converged : bool
        False if training stopped at an iteration limit.
    """

    model: str
    quantum: bool
    value: float
    parts: FloatArray | None = None
    details: Details = field(default_factory=dict)
    _: KW_ONLY
    ideal: bool = False
    ablation: str | None = None
    unused: bool = False
    repeat_indices: IntArray | None = None
    overlap: float = 1.0
    n_candidates: int = 1
    stable_name: str | None = None
    timing_keys: tuple[str, ...] = ()
    converged: bool = True

    @property
    def n_repeats(self) -> int:
        return 1 if self.repeat_indices is None else int(self.repeat_indices[-1]) + 1

    @property
    def standard_error(self) -> float | None:
        """The standard error of ``value``, over the held-out data and the repeats."""
        if self.parts is None:
            return None
        error = estimate_standard_error(self.parts, self.repeat_indices, self.overlap)
        return None if error is None else error.value


def combine_repeats(repeats: Sequence[Sequence[Score]], overlap: float) -> list[Score]:
    """Average each model's scores over ``repeats``. A model that some repeat lacks is omitted.

    On a fixed split, a model without randomness can be fitted once and listed in every repeat.
    """
    tables = [{score.model: score for score in scores} for scores in repeats]
    return [
        combine_scores([table[name] for table in tables], overlap)
        for name in tables[0]
        if all(name in table for table in tables)
    ]


def combine_scores(scores: Sequence[Score], overlap: float) -> Score:
    """Average one model's scores over its repeats. A score without folds counts as one fold."""
    parts = [np.array([s.value]) if s.parts is None else s.parts for s in scores]
    details = {
        key: _combine_details([score.details.get(key) for score in scores])
        for key in scores[0].details
    }
    return replace(
        scores[0],
        value=sum(score.value / len(scores) for score in scores),
        parts=np.concatenate(parts),
        details=details,
        unused=all(score.unused for score in scores),
        repeat_indices=np.repeat(np.arange(len(parts)), list(map(len, parts))),
        overlap=overlap,
        converged=all(score.converged for score in scores),
    )


def _combine_details(values: Sequence[Detail]) -> Detail:
    """Return the mean of the numbers, rounded if they are integers, or else the first value."""
    numbers = [value for value in values if value is not None and not isinstance(value, str)]
    if not numbers or len(set(values)) == 1:
        return values[0]
    mean = sum(numbers) / len(numbers)
    return round(mean) if all(isinstance(number, Integral) for number in numbers) else mean
