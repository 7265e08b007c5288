"""Amplitudes and exact gradients of RY and CZ circuits, by the faster simulator for their size."""

from typing import Protocol

import numpy as np

from ketfit._core.arrays import HOST, Array, Backend, FloatArray
from ketfit._core.simd import SIMD_WIDTH
from ketfit.loading.core.circuit import Circuit
from ketfit.loading.core.statevector import kernels
from ketfit.loading.core.statevector.large import LargeSimulator
from ketfit.loading.core.statevector.losses import Loss, Objective
from ketfit.loading.core.statevector.workspace import Workspace

# Above this, two states exceed the last-level cache, and fused blocks save passes over memory.
# Up to it, scheduling the blocks would cost more than a GPU could save.
_MAX_SMALL_QUBITS = 20


class Simulator(Protocol):
    """One circuit's gates, at any angles."""

    backend: Backend

    def compute_amplitudes(self, angles: FloatArray) -> FloatArray:
        """Return the state, on the host."""

    def compute_probabilities(self, angles: FloatArray) -> Array:
        """Return the squared amplitudes, on the backend."""

    def compute_shifted_states(
        self, angles: FloatArray, first_angle: int, count: int
    ) -> FloatArray:
        """Return in row j the state with pi added to angle ``first_angle + j``.

        That is twice the derivative of the state by this angle.
        """

    def create_objective(self, loss: Loss, weights: Array) -> Objective:
        """Return the function from angles to the loss and its gradient, by the adjoint method.

        ``weights`` are on the host or on the backend.
        """


class SmallSimulator:
    """A ``Simulator`` that applies the gates one by one, on one CPU thread."""

    backend = HOST

    def __init__(self, circuit: Circuit) -> None:
        sizes = 2 << kernels.compute_light_cones(circuit.gates)
        self._program = kernels.build_program(circuit.gates, sizes)
        self._size = 2**circuit.n_qubits
        self._n_angles = len(circuit.angles)
        self._scratch = HOST.empty(3, max(self._size, SIMD_WIDTH))
        self._state = self._scratch[0]

    def compute_amplitudes(self, angles: FloatArray) -> FloatArray:
        kernels.prepare_state(self._program, self._check_angles(angles), self._state)
        return np.array(self._state[: self._size])

    def compute_probabilities(self, angles: FloatArray) -> FloatArray:
        kernels.prepare_state(self._program, self._check_angles(angles), self._state)
        probabilities: FloatArray = np.square(self._state[: self._size])
        return probabilities

    def compute_shifted_states(
        self, angles: FloatArray, first_angle: int, count: int
    ) -> FloatArray:
        states = np.empty((count, len(self._state)))
        angles = self._check_angles(angles)
        kernels.prepare_shifted_states(self._program, angles, first_angle, states)
        return states[:, : self._size]

    def create_objective(self, loss: Loss, weights: FloatArray) -> Objective:
        loss_code = int(loss)
        weights = np.ascontiguousarray(weights, np.float64).reshape(self._size)

        def compute_loss_and_gradient(angles: FloatArray) -> tuple[float, FloatArray]:
            gradient = np.empty(len(self._check_angles(angles)))
            value = kernels.compute_loss_and_gradient(
                self._program, angles, loss_code, weights, self._scratch, gradient
            )
            return value, gradient

        return compute_loss_and_gradient

    def _check_angles(self, angles: FloatArray) -> FloatArray:
        if len(angles) != self._n_angles:  # the kernels do not check bounds
            raise ValueError(f"The circuit has {self._n_angles} angles, got {len(angles)}.")
        return angles


def create_simulator(circuit: Circuit, workspace: Workspace | None = None) -> Simulator:
    if circuit.n_qubits <= _MAX_SMALL_QUBITS:
        return SmallSimulator(circuit)
    return LargeSimulator(circuit, workspace or Workspace())


def simulate_probabilities(circuit: Circuit, workspace: Workspace | None = None) -> FloatArray:
    simulator = create_simulator(circuit, workspace)
    return simulator.backend.to_host(simulator.compute_probabilities(circuit.angles))
