"""Random numbers that depend on ``random_state`` alone, never on threads or global state."""

import numpy as np

from ketfit._core.validation import check_integer

type RandomState = int | np.random.Generator | np.random.RandomState | None


def check_random_state(random_state: object) -> None:
    """Validate ``random_state`` without advancing it."""
    if not isinstance(random_state, np.random.Generator | np.random.RandomState | None):
        check_integer("random_state", random_state, minimum=0)


def resolve_seed(random_state: RandomState) -> int:
    """Reduce ``random_state`` to the one integer from which all random streams derive."""
    if random_state is None:
        random_state = np.random.default_rng()
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(8), "little")
    return check_integer("random_state", random_state, minimum=0)


def create_rng(seed: int, *stream_key: int) -> np.random.Generator:
    """Return the independent random stream that ``stream_key`` identifies under ``seed``."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=stream_key))
