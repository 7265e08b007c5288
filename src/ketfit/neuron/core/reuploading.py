"""The data re-uploading circuit: its state-vector simulation, adjoint gradient and loss.

Each layer rotates every qubit by RY and RZ in turn, and a line of CZ gates separates the layers.
``angles`` have shape (layers, rotations, qubits, rows). A state has shape (2, 2^qubits, rows): its
real and imaginary parts, with the long axis innermost.
"""

from collections.abc import Sequence

import numpy as np

from ketfit._core.arrays import FloatArray, GenericArray, IntArray
from ketfit._core.jit.decorators import inline_kernel, summing_kernel
from ketfit.neuron.core.attenuation import Attenuation
from ketfit.neuron.core.optimizer import Optimizer, OptimizerOptions

MAX_QUBITS = 12
_MIN_ROTATIONS = 2
_INITIAL_WEIGHT_SCALE = 0.1
_INITIAL_BIAS_SCALE = 0.5


def count_rotations(n_features: int, n_qubits: int) -> int:
    """Return the rotations of each qubit in a layer, which together read every feature."""
    return max(_MIN_ROTATIONS, -(-n_features // n_qubits))


def select_features(inputs: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    """Return the feature that each rotation reads, with shape (*shape, rows).

    The rotations cycle through the columns of ``inputs``, which has shape (rows, features).
    """
    return np.ascontiguousarray(inputs.T)[np.resize(np.arange(inputs.shape[1]), shape)]


def compute_angles(features: FloatArray, weights: FloatArray, biases: FloatArray) -> FloatArray:
    angles = features * weights[..., None]
    angles += biases[..., None]
    return angles


class Simulation:
    """The circuits' <Z> of each qubit, as ``z_values`` of shape (qubits, rows)."""

    def __init__(self, angles: FloatArray) -> None:
        n_qubits, n_rows = angles.shape[2:]
        indices = np.arange(2**n_qubits)
        self._z_signs = 1.0 - 2 * (indices >> np.arange(n_qubits)[:, None] & 1)
        self._cz_signs = (-1.0) ** np.bitwise_count(indices & indices >> 1)
        self._cosines = np.cos(angles / 2)
        self._sines = np.sin(angles / 2)
        self._state = np.zeros((2, len(indices), n_rows))
        self._state[0, 0] = 1
        _run_forward(self._state, self._cosines, self._sines, self._cz_signs)
        self.z_values: FloatArray = self._z_signs @ (self._state**2).sum(axis=0)

    def backpropagate(self, z_gradient: FloatArray) -> FloatArray:
        """Return the gradient of the angles. This consumes the final state."""
        adjoint = self._state * (self._z_signs.T @ z_gradient)
        gradient = np.zeros(self._sines.shape)
        _run_backward(self._state, adjoint, self._cosines, -self._sines, self._cz_signs, gradient)
        return gradient


class ReuploadingTrainer(Optimizer):
    """The parameters are the angles' weights and biases, and the readout of the qubits' <Z>."""

    def __init__(
        self,
        X: FloatArray,
        targets: GenericArray,
        shape: tuple[int, int, int],
        attenuations: Sequence[Attenuation],
        options: OptimizerOptions,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(X, targets, options, rng, classify=True)
        self._attenuations = attenuations
        weights = rng.normal(scale=_INITIAL_WEIGHT_SCALE, size=shape)
        biases = rng.normal(scale=_INITIAL_BIAS_SCALE, size=shape)
        readout = rng.normal(scale=0.3, size=(targets.shape[1], shape[2]))
        self._initialize_state([weights, biases, readout], max_width=1)

    def compute_gradient(self, rows: IntArray) -> float:
        weights, biases, readout, _ = self.parameters
        inputs = (self._table[rows] - self.input_mean) / self.input_deviations
        features = select_features(inputs, weights.shape)
        simulation = Simulation(compute_angles(features, weights, biases))
        if self._options.shots is not None:
            for values, attenuation in zip(simulation.z_values, self._attenuations, strict=True):
                self._add_noise(values, attenuation.compute_variance(values), attenuation.residual)
        gradient = readout @ simulation.z_values
        loss = self._backward_loss(gradient, rows)
        angle_gradient = simulation.backpropagate(readout.T @ gradient)
        self._gradients[0][:] = np.vecdot(angle_gradient, features)
        self._gradients[1][:] = angle_gradient.sum(axis=-1)
        self._gradients[2][:] = gradient @ simulation.z_values.T
        return loss


@summing_kernel
def _run_forward(
    state: FloatArray, cosines: FloatArray, sines: FloatArray, cz_signs: FloatArray
) -> None:
    n_layers, n_rotations, n_qubits, _ = sines.shape
    for layer in range(n_layers):
        if layer:
            _apply_signs(state, cz_signs)
        for k in range(n_rotations):
            for qubit in range(n_qubits):
                _rotate_qubit(state, qubit, k % 2, cosines[layer, k, qubit], sines[layer, k, qubit])


@summing_kernel
def _run_backward(
    state: FloatArray,
    adjoint: FloatArray,
    cosines: FloatArray,
    inverse_sines: FloatArray,
    cz_signs: FloatArray,
    gradient: FloatArray,
) -> None:
    """Undo the gates on both states. A rotation about P has the gradient Im <adjoint|P|state>."""
    n_layers, n_rotations, n_qubits, n_rows = cosines.shape
    for layer in range(n_layers - 1, -1, -1):
        for k in range(n_rotations - 1, -1, -1):
            for qubit in range(n_qubits):
                out = gradient[layer, k, qubit]
                for index in range(len(cz_signs)):
                    sign = 1.0 - 2 * (index >> qubit & 1)
                    if k % 2:
                        for i in range(n_rows):
                            out[i] += sign * (
                                adjoint[0, index, i] * state[1, index, i]
                                - adjoint[1, index, i] * state[0, index, i]
                            )
                    else:
                        partner = index ^ 1 << qubit
                        for i in range(n_rows):
                            out[i] -= sign * (
                                adjoint[0, index, i] * state[0, partner, i]
                                + adjoint[1, index, i] * state[1, partner, i]
                            )
                cosine = cosines[layer, k, qubit]
                sine = inverse_sines[layer, k, qubit]
                _rotate_qubit(state, qubit, k % 2, cosine, sine)
                _rotate_qubit(adjoint, qubit, k % 2, cosine, sine)
        if layer:
            _apply_signs(state, cz_signs)
            _apply_signs(adjoint, cz_signs)


@inline_kernel
def _rotate_qubit(
    state: FloatArray, qubit: int, is_rz: int, cosine: FloatArray, sine: FloatArray
) -> None:
    """Apply RY or RZ. Either is two plane rotations for each pair of amplitudes."""
    for low in range(state.shape[1]):
        high = low | 1 << qubit
        if high == low:
            continue
        if is_rz:
            _rotate_plane(state[1, low], state[0, low], cosine, sine)
            _rotate_plane(state[0, high], state[1, high], cosine, sine)
        else:
            _rotate_plane(state[0, low], state[0, high], cosine, sine)
            _rotate_plane(state[1, low], state[1, high], cosine, sine)


@inline_kernel
def _rotate_plane(x: FloatArray, y: FloatArray, cosine: FloatArray, sine: FloatArray) -> None:
    for i in range(len(x)):
        x[i], y[i] = cosine[i] * x[i] - sine[i] * y[i], sine[i] * x[i] + cosine[i] * y[i]


@inline_kernel
def _apply_signs(state: FloatArray, signs: FloatArray) -> None:
    for part in range(2):
        for index in range(len(signs)):
            for i in range(state.shape[2]):
                state[part, index, i] *= signs[index]
