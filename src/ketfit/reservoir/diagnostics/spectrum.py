"""The spectral statistics of a quantum reservoir."""

import numpy as np

from ketfit._core.memory import check_memory
from ketfit._core.rng import RandomState, create_rng, resolve_seed
from ketfit.reservoir.core.diagnostics.level_spacing import (
    compute_spacing_ratios,
    list_energy_sectors,
    list_phase_sectors,
)
from ketfit.reservoir.estimators.base import clone_with_seed
from ketfit.reservoir.estimators.quantum import QuantumReservoir


def compute_level_spacing_ratio(
    reservoir: QuantumReservoir, *, random_state: RandomState = None
) -> float:
    """Return the mean ratio of consecutive level spacings, over all copies and symmetry sectors.

    It is 0.386 for localized or integrable dynamics, and for ergodic dynamics 0.531, or 0.600
    without time-reversal symmetry. The levels are those of H at zero input, or the eigenphases of
    ``circuit``. Sectors are found from Pauli terms in any basis, and from a matrix or a circuit by
    its blocks. ``random_state`` seeds an unfitted reservoir whose own is None.
    """
    if not isinstance(reservoir, QuantumReservoir):
        raise TypeError(f"reservoir must be a QuantumReservoir, got {type(reservoir).__name__}.")
    if hasattr(reservoir, "n_features_out_"):
        config, realization = reservoir._config, reservoir._realization
    else:
        reservoir = clone_with_seed(reservoir, resolve_seed(random_state))
        config, realization = reservoir._sample_without_data()
    subject = f"The spectrum of n_qubits={config.n_qubits}"
    check_memory(subject, 80 * 4.0**config.n_qubits, "Use fewer qubits.")
    sectors = [] if realization.unitary is None else list(list_phase_sectors(realization.unitary))
    for hamiltonian in realization.hamiltonians:
        driven = config.encoder.add_drive(hamiltonian, np.zeros(config.n_channels))
        sectors += list_energy_sectors(driven, create_rng(realization.seed))
    ratios = np.concatenate(list(map(compute_spacing_ratios, sectors)))
    if not ratios.size:
        raise ValueError(
            "No symmetry sector has three distinct levels, so there is no spacing ratio. Use more "
            "qubits, or terms that do not commute."
        )
    return float(ratios.mean())
