"""Large tables: quantum-inspired linear algebra on samples of a matrix."""

from ketfit.sampling.comparison import compare
from ketfit.sampling.core.access.vector import SQVector
from ketfit.sampling.core.solvers.sketch import Sketch
from ketfit.sampling.core.solvers.solution import Solution
from ketfit.sampling.estimators import QuantumInspiredClassifier, QuantumInspiredRegressor
from ketfit.sampling.linear_algebra import low_rank_svd, solve
from ketfit.sampling.matrix import SQMatrix

__all__ = [
    "QuantumInspiredClassifier",
    "QuantumInspiredRegressor",
    "SQMatrix",
    "SQVector",
    "Sketch",
    "Solution",
    "compare",
    "low_rank_svd",
    "solve",
]
