"""The distributions that each ansatz can reach."""

import numpy as np
import pytest

from ketfit.loading.core.ansatz import build_ansatz
from ketfit.loading.core.statevector.simulator import SmallSimulator


@pytest.mark.parametrize(("entanglement", "rank"), [("ring", 12), ("brick", 15), ("line", 15)])
def test_only_the_ring_is_rank_deficient_on_four_qubits(entanglement, rank):
    circuit = build_ansatz([4], 8, entanglement)
    angles = np.random.default_rng(0).normal(size=len(circuit.angles))
    assert (
        np.linalg.matrix_rank(
            SmallSimulator(circuit).compute_shifted_states(angles, 0, len(angles))
        )
        == rank
    )
