"""The variance-stabilizing transforms that the classical forecasters select from."""

from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray

_MAX_EXPONENT = 600


class PowerTransform(NamedTuple):
    """(values / unit) ** power, or the logarithm for power 0, of values raised to ``floor``."""

    power: float
    unit: float
    floor: float

    def apply(self, values: FloatArray) -> FloatArray:
        scaled = np.maximum(values / self.unit, self.floor)
        return np.asarray(scaled**self.power if self.power else np.log(scaled))

    def invert(self, transformed: FloatArray) -> FloatArray:
        if not self.power:
            return np.asarray(self.unit * np.exp(np.minimum(transformed, _MAX_EXPONENT)))
        return np.asarray(self.unit * np.maximum(transformed, self.floor) ** (1 / self.power))


def list_power_transforms(values: FloatArray) -> list[PowerTransform]:
    """Return the identity, and the square root and the logarithm where ``values`` allow them."""
    unit = float(np.abs(values).max()) or 1.0
    minimum = float(values.min()) / unit
    transforms = [PowerTransform(1.0, unit, -np.inf)]
    if minimum >= 0:
        transforms.append(PowerTransform(0.5, unit, 0.0))
    if minimum > 0:
        transforms.append(PowerTransform(0.0, unit, minimum / 100))
    return transforms
