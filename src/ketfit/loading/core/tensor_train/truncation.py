"""The truncation of a tensor train that is predicted to lose least at each number of CZ gates."""

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.loading.core.tensor_train.distribution import TrainDistribution
from ketfit.loading.core.tensor_train.synthesis import count_core_gates
from ketfit.loading.core.tensor_train.train import Cores, split_into_bits

MAX_TRAIN_GATES = 50_000
_MAX_BOND_WIDTH = 6
# The choice to leave a qubit in |+>. The other choices are the width of the previous bond.
_UNIFORM = -1
# A smaller predicted gain is not worth any gate.
_MIN_GAIN = 1e-14


def compute_uniform_losses(cores: Cores) -> FloatArray:
    """Return the squared norm that is lost by projecting each core's qubit on |+>."""
    losses = []
    environment: FloatArray = np.ones((1, 1))
    for core in cores:
        difference = core[:, 0] - core[:, 1]
        losses.append(np.vdot(difference, environment @ difference) / 2)
        environment = np.tensordot(core, np.tensordot(environment, core, 1), ([0, 1], [0, 1]))
    return np.array(losses)


class TruncationPlanner:
    """Selects each bond's width, and the qubits to leave in |+>, by dynamic programming.

    It minimizes the sum of the discarded weights. A qubit in |+> costs no gate however wide the
    bond across it is, which is how the low bits of fine grids stay cheap.

    Attributes
    ----------
    gate_counts : array of int
        The increasing gate counts at which the predicted loss falls.
    """

    def __init__(self, train: TrainDistribution, max_gates: int) -> None:
        self._train = train
        spectra = split_into_bits(train.cores)[1]
        max_width = min((max(map(len, spectra)) - 1).bit_length(), _MAX_BOND_WIDTH)
        max_cost = len(spectra) * count_core_gates(max_width, max_width)
        size = min(max_gates, max_cost, MAX_TRAIN_GATES) + 1
        # The least loss so far, for each width of the current bond and each gate count.
        losses = np.full((max_width + 1, size), np.inf)
        losses[0, 0] = 0
        self._choices = np.full((len(spectra), *losses.shape), _UNIFORM, np.int8)
        uniform_losses = compute_uniform_losses(train.cores)
        for site, values in enumerate(spectra):
            previous_losses = losses
            losses = losses + uniform_losses[site] + _MIN_GAIN
            for width in range(max_width + 1):
                discarded = np.sum(values[2**width :] ** 2)
                for previous in range(max(width - 1, 0), min(width + 1, max_width) + 1):
                    if (cost := count_core_gates(previous, width)) < size:
                        trial = previous_losses[previous, : size - cost] + discarded
                        self._choices[site, width, cost:][trial < losses[width, cost:]] = previous
                        np.minimum(losses[width, cost:], trial, out=losses[width, cost:])
        least_losses = np.minimum.accumulate(losses[0])
        self.gate_counts: IntArray = np.flatnonzero(
            np.diff(least_losses, prepend=np.inf) < -_MIN_GAIN
        )

    def truncate_train(self, gate_count: int) -> TrainDistribution:
        """Return the truncation for one of ``gate_counts``. Its circuit may be shorter."""
        cores: Cores = []
        kept_indices: list[int] = []
        max_ranks: list[int] = []
        width = 0
        # The product of the projected cores since the last kept one.
        projection = np.ones((1, 1))
        for index in reversed(range(len(self._choices))):
            core = self._train.cores[index] @ projection
            previous = int(self._choices[index, width, gate_count])
            if previous == _UNIFORM and (index or cores):
                projection = core.sum(axis=1) / np.sqrt(2)
                continue
            cores.insert(0, core)
            kept_indices.insert(0, index)
            max_ranks.insert(0, 2**width)
            projection = np.eye(len(core))
            gate_count -= count_core_gates(previous, width)
            width = previous
        cores[0] = np.tensordot(projection, cores[0], 1)
        truncated = split_into_bits(cores, max_ranks)[0]
        return TrainDistribution(self._train.qubits, self._train.sites[kept_indices], truncated)
