"""A signed or complex state as a search target.

Each unentangled qubit takes its dominant eigenvector, and the target is projected onto it, so

    fidelity = fidelity with the projection on the first m qubits * (1 - residual(m))
"""

import cmath
from collections.abc import Sequence

import numpy as np

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit.loading.core.circuit import RZ, Circuit
from ketfit.loading.core.search.leading import LeadingTarget
from ketfit.loading.core.statevector.embedding import embed_state
from ketfit.loading.core.statevector.losses import OVERLAP_WEIGHT, Loss
from ketfit.loading.core.synthesis.euler import apply_global_phase

# A state is searched with real circuits if its imaginary part has a smaller squared norm.
_MAX_IMAGINARY_WEIGHT = 1e-13


class LeadingAmplitudes(LeadingTarget):
    """The error is 1 - fidelity, and the loss also fixes the global phase.

    A final RZ on each qubit takes a complex state's linear phase, which often leaves it real.
    """

    loss = Loss.OVERLAP

    def __init__(
        self, amplitudes: GenericArray, qubits_per_variable: Sequence[int], on_line: bool
    ) -> None:
        super().__init__(qubits_per_variable, on_line)
        n = self.n_qubits
        self._final_phases: FloatArray | None = None
        self._global_phase: complex = 1.0
        state = amplitudes
        if np.iscomplexobj(state):
            state = self._remove_linear_phase(state)
        self._bit_angles = [0.0] * n
        self._bit_phases = [0.0] * n
        self._states = [self._relabel_vector(state)]
        fidelities = [1.0]
        for qubit in reversed(range(n)):
            halves = self._states[0].reshape(2, -1)
            self._orient_qubit(qubit, np.linalg.eigh(halves @ halves.conj().T)[1][:, 1])
            projection = self._compute_bit_state(qubit).conj() @ halves
            norm = float(np.linalg.norm(projection))
            self._states.insert(0, projection / norm)
            fidelities.insert(0, fidelities[0] * norm**2)
        # The phase of the projection on no qubits moves to the full circuit.
        phase = self._states[0].item()
        self._states = [state / phase for state in self._states]
        self._global_phase *= phase
        self.residuals = [max(1 - fidelity, 0.0) for fidelity in fidelities]

    def get_state(self, m: int) -> GenericArray:
        return self._states[m]

    def get_weights(self, m: int) -> FloatArray:
        state = self._states[m]
        return OVERLAP_WEIGHT * (embed_state(state) if self.is_complex else state)

    def convert_loss(self, value: float, m: int) -> float:
        overlap = min(value / OVERLAP_WEIGHT, 1.0)
        return 1 - overlap * abs(overlap) * (1 - self.residuals[m])

    def compute_error(self, state: GenericArray) -> float:
        m = len(state).bit_length() - 1
        return self.convert_loss(OVERLAP_WEIGHT * float(abs(np.vdot(self._states[m], state))), m)

    def to_full_circuit(self, circuit: Circuit) -> Circuit:
        circuit = super().to_full_circuit(circuit)
        if self._final_phases is not None:
            gates = [(qubit, RZ, angle) for qubit, angle in enumerate(self._final_phases)]
            circuit = circuit.append_circuit(Circuit.from_gates(self.n_qubits, gates))
        return apply_global_phase(circuit, self._global_phase).merge_rotations()

    def to_full_state(self, state: GenericArray) -> GenericArray:
        state = super().to_full_state(self._global_phase * state)
        if self._final_phases is not None:
            state = state * _compute_diagonal(self._final_phases)
        return state

    def _orient_qubit(self, qubit: int, vector: GenericArray) -> None:
        zero, one = vector.tolist()
        if self.is_complex:
            self._bit_phases[qubit] = cmath.phase(one) - cmath.phase(zero)
            zero, one = np.abs(vector)
        self._bit_angles[qubit] = 2 * np.arctan2(one, zero)

    def _remove_linear_phase(self, state: GenericArray) -> GenericArray:
        """Return the state before the final RZ gates, as real numbers if it has no other phase."""
        # The square hides changes of sign, and a second fit resolves the ambiguity of its root.
        phases = _fit_linear_phase(state * state) / 2
        phases += _fit_linear_phase(state / _compute_diagonal(phases))
        state = state / _compute_diagonal(phases)
        self._final_phases = phases
        self._global_phase = cmath.exp(0.5j * cmath.phase(state @ state))
        state = state / self._global_phase
        self.is_complex = bool(state.imag @ state.imag > _MAX_IMAGINARY_WEIGHT)
        return state if self.is_complex else state.real / np.linalg.norm(state.real)


def _fit_linear_phase(state: GenericArray) -> FloatArray:
    """Return each qubit's RZ angle. It is exact if the phase is linear in the bits modulo 2 pi."""
    angles = []
    while len(state) > 1:
        angles.append(np.angle(np.vdot(state[::2], state[1::2])))
        state = state[::2] + np.exp(-1j * angles[-1]) * state[1::2]
    return np.array(angles)


def _compute_diagonal(angles: FloatArray) -> GenericArray:
    """Return the diagonal of an RZ on each qubit."""
    diagonal = np.ones(1, complex)
    for angle in angles:
        diagonal = np.outer(np.exp([-0.5j * angle, 0.5j * angle]), diagonal).ravel()
    return diagonal
