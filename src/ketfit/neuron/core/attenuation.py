"""How a device's errors change a measured <Z>, and the inverse that restores its scale."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit.neuron.core.binomial import sample_frequencies

# Below this factor, an estimate takes over 10,000 times the shots of a noiseless one.
MIN_FACTOR = 0.01


@dataclass(frozen=True)
class Attenuation:
    """Gate errors turn <Z> into ``factor`` (<Z> + r), and then the readout flips bits.

    The residual r depends on the circuit's angles. It is modelled as normal, with the standard
    deviation ``residual``. The default is no noise.
    """

    factor: float = 1.0
    residual: float = 0.0
    one_given_zero: float = 0.0
    zero_given_one: float = 0.0

    @property
    def slope(self) -> float:
        """The factor of gates and readout together."""
        return self.factor * (1 - self.one_given_zero - self.zero_given_one)

    def remove_readout_error(self) -> Self:
        return replace(self, one_given_zero=0.0, zero_given_one=0.0)

    def attenuate_values(self, values: FloatArray) -> FloatArray:
        """Return the mean measured <Z> of circuits whose noiseless <Z> are ``values``."""
        return self.slope * values + (self.zero_given_one - self.one_given_zero)

    def restore_values(self, measured: FloatArray) -> FloatArray:
        """Invert :meth:`attenuate_values`."""
        return (measured - (self.zero_given_one - self.one_given_zero)) / self.slope

    def compute_variance(self, values: FloatArray) -> FloatArray:
        """Return the shot variance of the restored estimates of ``values``, times the shots."""
        return (1 - self.attenuate_values(values) ** 2) / self.slope**2

    def sample_values(self, values: FloatArray, shots: int, rng: np.random.Generator) -> FloatArray:
        """Return restored estimates of the noiseless <Z> ``values``, from ``shots`` runs each."""
        if self.residual:
            values = values + rng.normal(scale=self.residual, size=values.shape)
        probabilities = np.clip((1 + self.attenuate_values(values)) / 2, 0, 1)
        return self.restore_values(2 * sample_frequencies(probabilities, shots, rng) - 1)
