"""Encodings of inputs in [-1, 1]. To add one, subclass ``Encoding`` and list it in ``ENCODINGS``.

A step is linear in a few numbers that depend on the input, its *amplitudes*. Any linear function
of the state can be tabulated on a few fixed amplitude vectors, the *frame*, and is then a weighted
sum of the table's entries.

Training differentiates an encoding by a complex step, so its functions must accept complex inputs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import ClassVar

import numpy as np
from scipy.special import jv

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import ParameterError
from ketfit._core.validation import check_choice, check_number
from ketfit.reservoir.core.hamiltonians import (
    Hamiltonian,
    add_hamiltonians,
    bound_norm,
    scale_hamiltonian,
)
from ketfit.reservoir.core.paulis import build_pauli_label

# |0>, |1> and |+>. Every real one-qubit density matrix is a weighted sum of their projectors.
_QUBIT_FRAME = np.array([[1.0, 0.0], [0.0, 1.0], [np.sqrt(0.5), np.sqrt(0.5)]])
# The weights of those projectors in the angle encoding, as mean + amplitude sin(pi u / 2 + phase).
_ANGLE_MEANS = np.array([0.5, 0.5, 0.0])
_ANGLE_AMPLITUDES = np.sqrt([0.5, 0.5, 1.0])
_ANGLE_PHASES = np.pi * np.array([-0.25, -0.75, 0.5])
_MAX_DRIVE_PHASE = 500


@dataclass(frozen=True)
class Encoding(ABC):
    """How the simulators and the circuits inject inputs, whose shape is (..., channels).

    The fields are the reservoir's parameters that an encoding may depend on. Amplitudes describe
    the ``replaced_qubits``, the first of which is the least significant.
    """

    n_qubits: int
    n_channels: int
    time: float
    drive_strength: float
    drive_bias: float
    drive: str | list[Hamiltonian]
    input_qubits: Sequence[int]  # the k-th receives channel k % n_channels
    reset_qubits: Sequence[int]

    # The largest magnitude of an input, after the gain and the offset.
    input_limit: ClassVar[float] = 1.0
    # Whether the input state is diagonal, in which case the amplitudes are probabilities.
    is_mixed: ClassVar[bool] = False
    # Whether the input is a coefficient of the Hamiltonian, so that each input has its own U.
    drives_hamiltonian: ClassVar[bool] = False

    @property
    def prepared_qubits(self) -> Sequence[int]:
        """The qubits that each step prepares in a state that depends on the input."""
        return () if self.drives_hamiltonian else self.input_qubits

    @property
    def replaced_qubits(self) -> list[int]:
        """The qubits that each step discards and prepares again."""
        return [*self.prepared_qubits, *self.reset_qubits]

    @property
    def n_replaced(self) -> int:
        return len(self.prepared_qubits) + len(self.reset_qubits)

    @property
    @abstractmethod
    def frame_size(self) -> float:
        """The number of rows of ``frame``, known without building it."""

    @property
    @abstractmethod
    def frame(self) -> FloatArray:
        """The fixed amplitude vectors, of shape (components, amplitudes)."""

    @abstractmethod
    def compute_amplitudes(self, inputs: FloatArray) -> FloatArray:
        """Return the amplitudes, of shape (..., amplitudes)."""

    @abstractmethod
    def compute_weights(self, inputs: FloatArray) -> FloatArray:
        """Return the weight of each frame component, of shape (..., components)."""

    @abstractmethod
    def compute_circuit_parameters(self, inputs: FloatArray) -> FloatArray:
        """Return the value that a circuit binds for each input."""

    @abstractmethod
    def compute_states(self, inputs: FloatArray) -> FloatArray:
        """Return the density matrix of the replaced qubits, which is real."""

    @property
    def drive_operators(self) -> list[Hamiltonian]:
        """If ``drives_hamiltonian``, the operator H_c of each channel."""
        return []

    @property
    def interpolation_nodes(self) -> FloatArray:
        """If ``drives_hamiltonian``, the inputs at which U is computed: (components, channels)."""
        return np.empty((0, self.n_channels))

    def add_drive(self, hamiltonian: Hamiltonian, inputs: FloatArray) -> Hamiltonian:
        """Return H(u) for one step's inputs. The drive's terms follow those of ``hamiltonian``."""
        if not self.drives_hamiltonian:
            return hamiltonian
        coefficients = (inputs + self.drive_bias).tolist()
        drives = map(scale_hamiltonian, self.drive_operators, coefficients, strict=True)
        return add_hamiltonians(hamiltonian, *drives)

    def _append_reset_qubits(self, amplitudes: FloatArray) -> FloatArray:
        """Return the product with |0> on each of ``reset_qubits``."""
        if not self.reset_qubits:
            return amplitudes
        size = amplitudes.shape[-1]
        shape = (*amplitudes.shape[:-1], size << len(self.reset_qubits))
        padded = np.zeros(shape, amplitudes.dtype)
        padded[..., :size] = amplitudes
        return padded


class ReplacementEncoding(Encoding):
    """An input qubit is replaced by Ry(angle) |0>, where a subclass computes the angle."""

    # The amplitudes of one qubit in each frame component.
    qubit_frame: ClassVar[FloatArray] = _QUBIT_FRAME

    @property
    def frame_size(self) -> float:
        return float(len(self.qubit_frame)) ** len(self.input_qubits)

    @cached_property
    def frame(self) -> FloatArray:
        return self._append_reset_qubits(
            reduce(np.kron, [self.qubit_frame] * len(self.input_qubits))
        )

    def compute_states(self, inputs: FloatArray) -> FloatArray:
        amplitudes = self.compute_amplitudes(inputs)
        if self.is_mixed:
            return amplitudes[..., None] * np.eye(amplitudes.shape[-1])
        return amplitudes[..., :, None] * amplitudes[..., None, :]

    def _combine_qubits(self, factors: FloatArray) -> FloatArray:
        """Map (..., channels, size) to the tensor product over the input qubits."""
        if len(self.input_qubits) > self.n_channels:
            factors = factors[..., np.arange(len(self.input_qubits)) % self.n_channels, :]
        return compute_tensor_product(factors)

    def compute_qubit_amplitudes(self, inputs: FloatArray) -> FloatArray:
        """Return each input qubit's state, of shape (..., channels, 2)."""
        half_angles = self.compute_circuit_parameters(inputs) / 2
        amplitudes = np.empty((*inputs.shape, 2), np.result_type(inputs, float))
        amplitudes[..., 0] = np.cos(half_angles)
        amplitudes[..., 1] = np.sin(half_angles)
        return amplitudes

    def compute_amplitudes(self, inputs: FloatArray) -> FloatArray:
        return self._append_reset_qubits(
            self._combine_qubits(self.compute_qubit_amplitudes(inputs))
        )

    def compute_weights(self, inputs: FloatArray) -> FloatArray:
        amplitudes = self.compute_qubit_amplitudes(inputs)
        coherence = amplitudes[..., 0] * amplitudes[..., 1]
        weights = np.empty((*inputs.shape, 3), amplitudes.dtype)
        weights[..., 0] = amplitudes[..., 0] ** 2 - coherence
        weights[..., 1] = amplitudes[..., 1] ** 2 - coherence
        weights[..., 2] = 2 * coherence
        return self._combine_qubits(weights)


class AngleEncoding(ReplacementEncoding):
    """r(u) = Ry(pi (1 - u) / 2) |0>, which is periodic in u."""

    input_limit = math.inf

    def compute_circuit_parameters(self, inputs: FloatArray) -> FloatArray:
        return np.pi / 2 * (1 - inputs)

    def compute_weights(self, inputs: FloatArray) -> FloatArray:
        """Each weight of ``ReplacementEncoding`` is one sinusoid, which takes fewer array calls."""
        sinusoids = np.sin(np.pi / 2 * inputs[..., None] + _ANGLE_PHASES)
        return self._combine_qubits(_ANGLE_AMPLITUDES * sinusoids + _ANGLE_MEANS)


class AmplitudeEncoding(ReplacementEncoding):
    """r(u) = sqrt((1 + u) / 2) |0> + sqrt((1 - u) / 2) |1>."""

    def compute_circuit_parameters(self, inputs: FloatArray) -> FloatArray:
        return np.arccos(inputs)

    def compute_qubit_amplitudes(self, inputs: FloatArray) -> FloatArray:
        return np.sqrt(_compute_populations(inputs))


class MixedEncoding(ReplacementEncoding):
    """r(u) = (I + u Z) / 2: the amplitude encoding, fully dephased. Its frame needs no |+>."""

    is_mixed = True
    qubit_frame = np.eye(2)

    def compute_circuit_parameters(self, inputs: FloatArray) -> FloatArray:
        return np.arccos(inputs)

    def compute_qubit_amplitudes(self, inputs: FloatArray) -> FloatArray:
        return _compute_populations(inputs)

    def compute_weights(self, inputs: FloatArray) -> FloatArray:
        return self._combine_qubits(_compute_populations(inputs))


@dataclass(frozen=True)
class FieldEncoding(Encoding):
    """H(u) = H + sum_c (u_c + drive_bias) H_c. A named ``drive`` has H_c = drive_strength X.

    U(u) is smooth, so it can be interpolated to rounding error from its values at Chebyshev nodes.
    The amplitudes are the Lagrange weights of those nodes.
    """

    drives_hamiltonian = True

    def __post_init__(self) -> None:
        check_number("drive_strength", self.drive_strength)
        check_number("drive_bias", self.drive_bias, -_MAX_DRIVE_PHASE, _MAX_DRIVE_PHASE)
        if self._max_phase > _MAX_DRIVE_PHASE:
            name = "drive_strength" if isinstance(self.drive, str) else "drive"
            norm = "|drive_strength| times the number of driven qubits"
            raise ParameterError(
                f"The product of time and {norm if name != 'drive' else 'the norm of a drive'} "
                f"can be at most {_MAX_DRIVE_PHASE}, got {self._max_phase:g}.",
                name,
                "time",
            )

    @cached_property
    def drive_operators(self) -> list[Hamiltonian]:
        if not isinstance(self.drive, str):
            return self.drive
        qubits = range(self.n_qubits) if self.drive == "all" else self.input_qubits
        return [
            [
                (build_pauli_label(self.n_qubits, "X", [qubit]), float(self.drive_strength))
                for qubit in qubits[channel :: self.n_channels]
            ]
            for channel in range(self.n_channels)
        ]

    def compute_states(self, inputs: FloatArray) -> FloatArray:
        ground_state = np.diag(self._append_reset_qubits(np.ones(1)))
        return np.tile(ground_state, (*inputs.shape[:-1], 1, 1))

    @property
    def frame_size(self) -> float:
        return min(float(self._n_nodes) ** min(self.n_channels, 30), 1e30)

    @cached_property
    def frame(self) -> FloatArray:
        return self._append_reset_qubits(np.eye(self._n_nodes**self.n_channels))

    @property
    def interpolation_nodes(self) -> FloatArray:
        grids = np.meshgrid(*[np.cos(self._node_angles)] * self.n_channels, indexing="ij")
        return np.stack(grids[::-1], axis=-1).reshape(-1, self.n_channels)  # channel 0 is fastest

    def compute_amplitudes(self, inputs: FloatArray) -> FloatArray:
        return self._append_reset_qubits(self.compute_weights(inputs))

    def compute_weights(self, inputs: FloatArray) -> FloatArray:
        polynomials = np.cos(np.arccos(inputs)[..., None] * np.arange(self._n_nodes))
        return compute_tensor_product(polynomials @ self._chebyshev_to_lagrange)

    def compute_circuit_parameters(self, inputs: FloatArray) -> FloatArray:
        return inputs

    @cached_property
    def _max_phase(self) -> float:
        """The largest phase that one channel adds in a step: time times the norm of its term."""
        return self.time * max(map(bound_norm, self.drive_operators))

    @cached_property
    def _n_nodes(self) -> int:
        """An expectation value has twice that frequency, and Bessel Chebyshev coefficients."""
        frequency = 2 * self._max_phase
        n_nodes = int(frequency) + 1
        while abs(jv(n_nodes, frequency)) > 1e-16:
            n_nodes += 1 + n_nodes // 50
        return n_nodes

    @property
    def _node_angles(self) -> FloatArray:
        return np.pi * (np.arange(self._n_nodes) + 0.5) / self._n_nodes

    @cached_property
    def _chebyshev_to_lagrange(self) -> FloatArray:
        angles = np.outer(np.arange(self._n_nodes), self._node_angles)
        matrix: FloatArray = 2 / self._n_nodes * np.cos(angles)
        matrix[0] /= 2
        return matrix


ENCODINGS: dict[str, type[Encoding]] = {
    "mixed": MixedEncoding,
    "amplitude": AmplitudeEncoding,
    "angle": AngleEncoding,
    "field": FieldEncoding,
}


def get_encoding_class(name: object) -> type[Encoding]:
    return ENCODINGS[check_choice("encoding", name, ENCODINGS)]


def _compute_populations(inputs: FloatArray) -> FloatArray:
    """Return (1 + u) / 2 and (1 - u) / 2 along a new last axis."""
    populations = np.empty((*inputs.shape, 2), np.result_type(inputs, float))
    populations[..., 0] = 1 + inputs
    populations[..., 1] = 1 - inputs
    populations /= 2
    return populations


def compute_tensor_product(factors: FloatArray) -> FloatArray:
    """Map (..., n, size) to (..., size^n), with factor 0 the least significant."""
    if not factors.shape[-2]:
        return np.ones((*factors.shape[:-2], 1))
    product = factors[..., 0, :]
    for index in range(1, factors.shape[-2]):
        outer = factors[..., index, :, None] * product[..., None, :]
        product = outer.reshape(*outer.shape[:-2], -1)
    return product
