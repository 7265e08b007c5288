"""The ``shots`` parameter, and the interface through which layers simulate its noise."""

import zlib
from typing import Protocol

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit._core.rng import create_rng
from ketfit._core.validation import check_integer
from ketfit.neuron.core.approximation.polynomials import Approximation

MAX_SHOTS = 10**18
_SHOT_STREAM = 1


class MeasuredActivation(Protocol):
    """A polynomial whose values are estimated from shots. Each circuit design is one."""

    polynomial: Approximation
    # The standard deviation of the error that remains with infinitely many shots.
    residual: float

    def compute_variance(self, values: FloatArray) -> FloatArray:
        """Return the variance of the estimates of ``values``, times the number of shots."""

    def sample_values(self, values: FloatArray, shots: int, rng: np.random.Generator) -> FloatArray:
        """Return estimates of ``values`` from ``shots`` runs each."""


def check_shots(name: str, shots: object) -> int | None:
    return None if shots is None else check_integer(name, shots, maximum=MAX_SHOTS)


def create_shot_rng(seed: int, inputs: FloatArray) -> np.random.Generator:
    """Return a stream that repeats for equal seeds and inputs, and is independent otherwise."""
    return create_rng(seed, _SHOT_STREAM, zlib.crc32(np.ascontiguousarray(inputs).data))
