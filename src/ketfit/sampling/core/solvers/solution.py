"""A least-squares solution with sample-and-query access."""

from functools import cached_property

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.rng import RandomState
from ketfit.sampling.core.access.vector import SQVector, Vector
from ketfit.sampling.core.solvers.problem import Fit


class Solution(Vector):
    """The vector x that ``solve`` returns, with ``query``, ``sample``, ``norm`` and ``dot``.

    Attributes
    ----------
    solver : {"refit", "glt", "exact"}
        The method that was used.
    n_rows_sampled : int
        The number of distinct rows that were fitted.
    excess_error : float or None
        An estimated bound on (squared error) / (the exact solution's) - 1, which holds with
        probability about 0.99. None for GLT and for a matrix of callbacks.
    converged : bool
    """

    def __init__(self, entries: FloatArray | Vector, fit: Fit) -> None:
        self.shape = (len(entries),)
        self.solver = fit.solver
        self.n_rows_sampled = fit.n_rows
        self.excess_error = fit.excess_error
        self.converged = fit.converged
        self._entries = entries

    def __repr__(self) -> str:
        return f"<Solution of {len(self):,} entries: {self.solver}, {self.n_rows_sampled:,} rows>"

    @cached_property
    def _sampler(self) -> Vector:
        """Built on first use, because an all-zero solution has entries but cannot be sampled."""
        return self._entries if isinstance(self._entries, Vector) else SQVector(self._entries)

    def _query_entries(self, indices: IntArray) -> FloatArray:
        entries = self._entries
        return entries.query(indices) if isinstance(entries, Vector) else entries[indices]

    def _get_dense(self) -> FloatArray:
        return self._entries._get_dense() if isinstance(self._entries, Vector) else self._entries

    def _sample_indices(self, size: int, rng: np.random.Generator) -> IntArray:
        return self._sampler.sample(size, rng)

    def _estimate_norm(self, error: float | None, failure: float, rng: RandomState) -> float:
        if isinstance(self._entries, Vector):
            return self._entries._estimate_norm(error, failure, rng)
        return float(np.linalg.norm(self._entries))
