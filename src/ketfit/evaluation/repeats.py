"""The number of repeats of a comparison, and their seeds."""

from ketfit._core.rng import create_rng
from ketfit._core.validation import check_integer

MAX_REPEATS = 100

_REPEAT_STREAM = 90


def list_repeat_seeds(seed: int, repeats: int | None, default: int) -> list[int]:
    """Return one seed per repeat. The first is ``seed``, and no other depends on the count."""
    count = default if repeats is None else check_integer("repeats", repeats, maximum=MAX_REPEATS)
    return [seed, *create_rng(seed, _REPEAT_STREAM).integers(2**32, size=count - 1).tolist()]
