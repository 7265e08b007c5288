"""Fit a million rows from a sample, and see what that costs beside the exact solution."""

import numpy as np

from ketfit.report.terminal import print_comparison
from ketfit.sampling import compare

rng = np.random.default_rng(0)
X = rng.normal(size=(1_000_000, 30)) * rng.uniform(0.1, 100, 30) + 50
X[:, -1] = rng.random(len(X)) < 2e-5  # a rare event with a large effect
y = X[:, :-1] @ rng.normal(size=29) + 100_000 * X[:, -1] + rng.normal(0, 300, len(X))

print_comparison(compare(X, y, tol=0.01, random_state=0).comparison)
