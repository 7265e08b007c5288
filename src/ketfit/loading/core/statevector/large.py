"""The simulator of states larger than the cache: fused blocks as array-API matrix products."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from types import ModuleType

import numpy as np

from ketfit._core.arrays import Array, FloatArray
from ketfit._core.simd import SIMD_WIDTH
from ketfit.loading.core.circuit import Circuit
from ketfit.loading.core.statevector import kernels
from ketfit.loading.core.statevector.fusion import Block, DistantCZ, fuse_gates
from ketfit.loading.core.statevector.losses import Loss, Objective, evaluate_loss
from ketfit.loading.core.statevector.workspace import Workspace

# An index into a state that is viewed with shape (outer, dimension, inner).
type _Chunk = tuple[slice, slice, slice]


class LargeSimulator:
    """A ``Simulator`` that uses the four state vectors of a workspace, at any depth.

    A gradient transfers the blocks' small matrices to the backend in one array, and their
    derivatives back in one. Each transfer synchronizes with a GPU, so there are no others.
    """

    def __init__(self, circuit: Circuit, workspace: Workspace) -> None:
        self.backend = workspace.backend
        self._workspace = workspace
        self._xp = workspace.backend.xp
        self._size = 2**circuit.n_qubits
        self._operations = fuse_gates(circuit)
        self._blocks = [operation for operation in self._operations if isinstance(operation, Block)]
        (self._matmul,) = self.backend.get_inplace_functions("matmul")
        self._identity = object()  # not self, which would form a reference cycle with the workspace
        workspace.reserve_states(self._size)

    def compute_amplitudes(self, angles: FloatArray) -> FloatArray:
        return self.backend.to_host(self._prepare_state(angles)).copy()

    def compute_probabilities(self, angles: FloatArray) -> Array:
        return self._xp.square(self._prepare_state(angles))

    def compute_shifted_states(
        self, angles: FloatArray, first_angle: int, count: int
    ) -> FloatArray:
        states = np.empty((count, self._size))
        for row in range(count):
            shift = np.pi * (np.arange(len(angles)) == first_angle + row)
            states[row] = self.compute_amplitudes(angles + shift)
        return states

    def create_objective(self, loss: Loss, weights: Array) -> Objective:
        workspace = self._workspace
        xp = self._xp
        if isinstance(weights, np.ndarray):
            weights = self.backend.to_device(weights)
        chunks = [
            slice(start, min(start + workspace.chunk_size, self._size))
            for start in range(0, self._size, workspace.chunk_size)
        ]

        def initialize_adjoint(chunk: slice) -> Array:
            state = workspace.state[chunk]
            value, workspace.adjoint[chunk] = evaluate_loss(xp, loss, weights[chunk], state)
            return value

        def compute_loss_and_gradient(angles: FloatArray) -> tuple[float, FloatArray]:
            self._prepare_state(angles)
            workspace.state_key = None
            value = sum(workspace.map_chunks(initialize_adjoint, chunks))
            arrays = [xp.reshape(array, (-1,)) for array in [value, *self._run_backward_pass()]]
            packed = self.backend.to_host(xp.concat(arrays))
            return float(packed[0]), self._compute_angle_gradient(angles, packed[1:])

        return compute_loss_and_gradient

    def _prepare_state(self, angles: FloatArray) -> Array:
        """Return the state. It is cached, because a GAN requests it and then its gradient."""
        workspace = self._workspace
        key = (self._identity, angles.tobytes())
        if workspace.state_key != key:
            workspace.state_key = None  # in case of an interrupt
            self._build_matrices(angles)
            self._run_forward_pass()
            workspace.state_key = key
        return workspace.state[: self._size]

    def _build_matrices(self, angles: FloatArray) -> None:
        """Store each block's flat matrix, and on the backend its used columns, also transposed."""
        self._flat_matrices: list[FloatArray] = []
        matrices: list[FloatArray] = []
        for block in self._blocks:
            flat = np.zeros(max(block.dimension**2, SIMD_WIDTH))
            flat[: block.dimension**2 : block.dimension + 1] = 1.0
            kernels.apply_program(block.program, angles[block.angle_indices], flat)
            matrix = _view_as_matrix(block, flat)[:, block.columns]
            self._flat_matrices.append(flat)
            matrices += [matrix, matrix.T]
        packed = self.backend.to_device(np.concatenate([matrix.ravel() for matrix in matrices]))
        on_device = _unpack_arrays(self._xp, packed, [matrix.shape for matrix in matrices])
        self._matrix_pairs = list(zip(on_device[::2], on_device[1::2], strict=True))

    def _run_forward_pass(self) -> None:
        self._workspace.state[:1] = 1.0  # assigning an element, not a slice, would be a transfer
        matrix_pairs = iter(self._matrix_pairs)
        for operation in self._operations:
            if isinstance(operation, DistantCZ):
                self._apply_cz(operation, self._workspace.state)
            else:
                self._apply_block(operation, *next(matrix_pairs))

    def _run_backward_pass(self) -> list[Array]:
        """Return the gradient of the loss with respect to the used columns of each block."""
        matrix_pairs = reversed(self._matrix_pairs)
        gradients = []
        for operation in reversed(self._operations):
            if isinstance(operation, DistantCZ):
                self._apply_cz(operation, self._workspace.state)
                self._apply_cz(operation, self._workspace.adjoint)
            else:
                gradients.append(self._undo_block(operation, *next(matrix_pairs)))
        return gradients[::-1]

    def _compute_angle_gradient(self, angles: FloatArray, packed: FloatArray) -> FloatArray:
        """Backpropagate the ``packed`` matrix gradients through each block's gates."""
        gradient = np.empty(len(angles))
        shapes = [(block.dimension, len(block.columns)) for block in self._blocks]
        for block, flat, matrix_gradient in zip(
            self._blocks, self._flat_matrices, _unpack_arrays(np, packed, shapes), strict=True
        ):
            adjoint = np.zeros_like(flat)
            _view_as_matrix(block, adjoint)[:, block.columns] = matrix_gradient
            block_angles = angles[block.angle_indices]
            block_gradient = np.empty(len(block_angles))
            kernels.run_adjoint_pass(block.program, block_angles, flat, adjoint, block_gradient)
            gradient[block.angle_indices] = block_gradient
        return gradient

    def _apply_block(self, block: Block, matrix: Array, transpose: Array) -> None:
        workspace = self._workspace
        before = self._view_input(block, workspace.state)
        after = self._view_output(block, workspace.scratch_state)
        multiply = self._create_multiplier(block, matrix, transpose)
        workspace.map_chunks(
            lambda chunk: multiply(before[chunk], after[chunk]), self._split_chunks(block)
        )
        workspace.swap_state()

    def _undo_block(self, block: Block, matrix: Array, transpose: Array) -> Array:
        """Undo a block on the state and its adjoint, and return d loss / d matrix."""
        workspace = self._workspace
        multiply = self._create_multiplier(block, transpose, matrix)
        state = self._view_output(block, workspace.state)
        adjoint = self._view_output(block, workspace.adjoint)
        state_before = self._view_input(block, workspace.scratch_state)
        adjoint_before = self._view_input(block, workspace.scratch_adjoint)

        def undo_chunk(chunk: _Chunk) -> Array:
            multiply(state[chunk], state_before[chunk])
            multiply(adjoint[chunk], adjoint_before[chunk])
            left = self._view_as_stack(adjoint[chunk])
            right = self._view_as_stack(state_before[chunk])
            return self._xp.sum(left @ right.mT, axis=(0, 1))

        gradients = workspace.map_chunks(undo_chunk, self._split_chunks(block))
        workspace.swap_state()
        workspace.swap_adjoint()
        return sum(gradients[1:], gradients[0])

    def _apply_cz(self, gate: DistantCZ, vector: Array) -> None:
        self._view_prefix(vector, gate.shape)[:, 1, :, 1, :] *= -1.0

    def _create_multiplier(
        self, block: Block, matrix: Array, transpose: Array
    ) -> Callable[[Array, Array], object]:
        if block.inner == 1:
            return lambda source, out: self._matmul(source[..., 0], transpose, out[..., 0])
        return lambda source, out: self._matmul(matrix, source, out)

    def _split_chunks(self, block: Block) -> list[_Chunk]:
        chunk_size = self._workspace.chunk_size
        n_inner = min(block.inner, max(1, chunk_size // block.dimension))
        n_outer = min(block.outer, max(1, chunk_size // (block.dimension * n_inner)))
        return [
            (slice(i, i + n_outer), slice(None), slice(j, j + n_inner))
            for i in range(0, block.outer, n_outer)
            for j in range(0, block.inner, n_inner)
        ]

    def _view_as_stack(self, chunk: Array) -> Array:
        """View a chunk as a stack of wide matrices. For one small product, NumPy holds the GIL."""
        xp = self._xp
        if chunk.shape[2] == 1:
            chunk = xp.permute_dims(chunk, (2, 1, 0))
        outer, dimension, inner = chunk.shape
        n_matrices = max(1, inner // 256)
        return xp.permute_dims(xp.reshape(chunk, (outer, dimension, n_matrices, -1)), (0, 2, 1, 3))

    def _view_input(self, block: Block, vector: Array) -> Array:
        return self._view_prefix(vector, (block.outer, len(block.columns), block.inner))

    def _view_output(self, block: Block, vector: Array) -> Array:
        return self._view_prefix(vector, (block.outer, block.dimension, block.inner))

    def _view_prefix(self, vector: Array, shape: tuple[int, ...]) -> Array:
        return self._xp.reshape(vector[: math.prod(shape)], shape)


def _unpack_arrays(xp: ModuleType, packed: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    spans = zip(pairwise(accumulate(map(math.prod, shapes), initial=0)), shapes, strict=True)
    return [xp.reshape(packed[start:stop], shape) for (start, stop), shape in spans]


def _view_as_matrix(block: Block, flat: FloatArray) -> FloatArray:
    return flat[: block.dimension**2].reshape(block.dimension, block.dimension)
