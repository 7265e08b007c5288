"""Classical shadows (Huang, Kueng and Preskill, 2020): any observable from the same shots."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.memory import check_memory
from ketfit._core.rng import RandomState, create_rng, resolve_seed
from ketfit._core.validation import check_integer
from ketfit.reservoir.core.diagnostics.recording import unpack_states
from ketfit.reservoir.core.diagnostics.snapshots import sample_snapshots
from ketfit.reservoir.core.paulis import list_support, resolve_observables
from ketfit.reservoir.core.sequences import SequencesLike
from ketfit.reservoir.diagnostics.models import QuantumModel, bind_input


@dataclass(frozen=True)
class Shadows:
    """Snapshots of shape (steps, copies, nodes, snapshots, qubits), as PennyLane stores them.

    ``bases`` is 0, 1 or 2 for X, Y or Z, and ``bits`` is 0 for the eigenvalue +1. The steps of
    several sequences are concatenated.
    """

    bases: IntArray
    bits: IntArray

    def estimate_features(self, observables: str | Iterable[str] = "xyz") -> FloatArray:
        """Return unbiased estimates, in the columns that ``transform`` has for these observables.

        A string of w qubits has the variance (3^w - mean²) / snapshots.
        """
        *shape, _, n_qubits = self.bases.shape
        labels = resolve_observables(observables, n_qubits)
        features = np.empty((*shape, len(labels)))
        for index, label in enumerate(labels):
            values = np.ones(self.bits.shape[:-1], np.int8)
            for qubit in (support := list_support(label)):
                is_measured = self.bases[..., qubit] == "XYZ".index(label[-1 - qubit])
                values *= is_measured * (1 - 2 * self.bits[..., qubit])
            features[..., index] = 3.0 ** len(support) * values.mean(axis=-1)
        return features.reshape(len(features), -1)


def sample_shadows(
    model: QuantumModel,
    X: SequencesLike,
    n_snapshots: int = 1000,
    *,
    random_state: RandomState = None,
) -> Shadows:
    """Measure a fitted model ``n_snapshots`` times at each node, each qubit in a random basis.

    The model's ``readout_error`` applies, and its ``shots`` do not.
    """
    check_integer("n_snapshots", n_snapshots)
    source = bind_input(model, X)
    config, sequences, _ = source
    n_bits = len(sequences.steps) * config.copies * config.virtual_nodes * config.n_qubits
    check_memory(
        f"n_snapshots={n_snapshots:,} for {len(sequences.steps):,} steps",
        4.0 * n_bits * n_snapshots,
        "Use fewer snapshots or steps.",
    )
    rng = create_rng(resolve_seed(random_state))

    def measure_states(states: FloatArray) -> IntArray:
        return sample_snapshots(unpack_states(states), n_snapshots, config.readout_error, rng)

    snapshots = source.map_states(measure_states)
    return Shadows(*np.moveaxis(snapshots, 3, 0))
