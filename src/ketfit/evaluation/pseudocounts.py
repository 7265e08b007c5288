"""The rule that keeps the log loss of every row finite."""

from ketfit._core.arrays import FloatArray


def add_pseudocount(probabilities: FloatArray, count: float, n_outcomes: int) -> FloatArray:
    """Add one uniformly distributed observation to probabilities that rest on ``count``."""
    return (count * probabilities + 1 / n_outcomes) / (count + 1)
