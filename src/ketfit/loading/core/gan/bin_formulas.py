"""The per-bin formulas of a GAN step, written once for NumPy and for a GPU.

D = sigmoid(logit) is the discriminator's probability that a value is real. ``real`` and ``fake``
are the frequencies of each bin in a batch of data and of generated values.
"""

from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ketfit._core.arrays import Array
from ketfit._core.jit.decorators import kernel
from ketfit.loading.core.statevector.losses import PROBABILITY_EPSILON

_MAX_LOGIT = 30.0
_MAX_LOGIT_STEP = 1.0


class BinFormulas(NamedTuple):
    take_newton_step: Callable[[Array, Array, Array, Array, float], None]
    compute_losses: Callable[[Array, Array, Array], tuple[Array, Array, Array]]
    compute_likelihood_costs: Callable[[Array, float], Array]
    compute_divergence: Callable[[Array, Array], Array]


@cache
def get_bin_formulas(xp: ModuleType) -> BinFormulas:
    """Return the formulas for ``xp``. NumPy's are compiled, as call overhead would dominate."""

    def take_newton_step(
        logits: Array, weights: Array, real: Array, fake: Array, rate: float
    ) -> None:
        """Move ``logits`` in place by the fraction ``rate`` of a Newton step that raises L_D."""
        d = 1 / (1 + xp.exp(-logits))
        # The curvature uses a moving average, because one batch estimates a rare bin poorly.
        weights += rate * (real + fake - weights)
        step = rate * (real * (1 - d) - fake * d) / (weights * d * (1 - d) + 1e-300)
        logits += xp.clip(step, -_MAX_LOGIT_STEP, _MAX_LOGIT_STEP)
        logits[:] = xp.clip(logits, -_MAX_LOGIT, _MAX_LOGIT)

    def compute_losses(logits: Array, real: Array, fake: Array) -> tuple[Array, Array, Array]:
        """Return L_D, L_G, and each bin's cost -log D."""
        costs = (xp.abs(logits) - logits) / 2 + xp.log1p(xp.exp(-xp.abs(logits)))
        generator_loss = fake @ costs
        return -(real @ costs + generator_loss + fake @ logits), generator_loss, costs

    def compute_likelihood_costs(logits: Array, max_logit: float) -> Array:
        """Return -D / (1 - D) / 2, clipped. Its slope at D = 1/2 is that of -log D."""
        return -xp.exp(xp.clip(logits, -_MAX_LOGIT, max_logit)) / 2

    def compute_divergence(target: Array, model: Array) -> Array:
        """Return KL(target || model), which rounding may make slightly negative."""
        return target @ xp.log((target + PROBABILITY_EPSILON) / (model + PROBABILITY_EPSILON))

    formulas = BinFormulas(
        take_newton_step, compute_losses, compute_likelihood_costs, compute_divergence
    )
    return BinFormulas._make(map(kernel, list[Any](formulas))) if xp is np else formulas
