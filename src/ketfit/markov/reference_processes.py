"""Known processes to learn: the three of Srinivasan, Gordon and Boots (2018), and random ones."""

import numpy as np

from ketfit._core.rng import RandomState, create_rng, resolve_seed
from ketfit._core.validation import check_choice, check_integer
from ketfit.markov.core.kraus import SINGLE_LINK
from ketfit.markov.core.training.stiefel import project_to_stiefel
from ketfit.markov.estimators.quantum import HiddenQuantumMarkovModel

PUBLISHED = ("clock", "monras", "six-symbol")

_PROCESS_STREAM = 200


def published_process(name: str) -> HiddenQuantumMarkovModel:
    """Return the probability clock, or a qubit measured along a random one of 2 or 3 axes.

    ``name`` is "clock", "monras" (two axes) or "six-symbol" (three).
    """
    if check_choice("name", name, PUBLISHED) == "clock":
        cos = np.cos(0.6)
        sin = np.sin(0.6)
        tick = [[0.6 * cos, -sin], [0.6 * sin, cos]]
        reset = [[0.8, 0], [0, 0]]
        return HiddenQuantumMarkovModel.from_kraus(np.array([tick, reset]))
    kets = np.array([[1, 0], [0, 1], [1, 1], [1, -1], [1, 1j], [1, -1j]])
    kets = kets[:4] if name == "monras" else kets
    kets /= np.linalg.norm(kets, axis=1, keepdims=True)
    projectors = kets[:, :, None] * kets[:, None, :].conj()
    return HiddenQuantumMarkovModel.from_kraus(projectors / np.sqrt(len(kets) / 2))


def random_process(
    n_states: int, n_symbols: int, n_kraus: int = 1, random_state: RandomState = None
) -> HiddenQuantumMarkovModel:
    """Return a model whose stacked operators are a Haar-random isometry."""
    d = check_integer("n_states", n_states)
    shape = check_integer("n_symbols", n_symbols), 1, check_integer("n_kraus", n_kraus), d, 2 * d
    rng = create_rng(resolve_seed(random_state), _PROCESS_STREAM)
    gaussian = rng.normal(size=shape).view(complex)
    return HiddenQuantumMarkovModel.from_kraus(project_to_stiefel(gaussian, SINGLE_LINK)[:, 0])
