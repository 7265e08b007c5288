"""One step, sigma <- Tr_inputs[U (sigma x r(u)) U†], on packed states in the array API."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import HOST, Array, Backend, ComplexArray, FloatArray, IntArray
from ketfit._core.simd import SIMD_WIDTH
from ketfit.reservoir.core.density_matrix.kernels import apply_kraus_steps, apply_transfer_steps
from ketfit.reservoir.core.density_matrix.layout import Layout
from ketfit.reservoir.core.density_matrix.noise_layer import NoiseLayer, build_noise_layer
from ketfit.reservoir.core.noise import Noise
from ketfit.reservoir.core.paulis import compute_parity

# Fills states (steps + 1, batch, state size) from their first row, given the encoded inputs.
type Evolver = Callable[[Array, Array], None]

# Up to this size, one product with the transfer matrix is faster than the Kraus representation.
MAX_TRANSFER_ENTRIES = 50_000
# Up to this block dimension, a compiled loop is faster than BLAS.
MAX_COMPILED_DIMENSION = 32


class KrausTerms(NamedTuple):
    """Operator k is the sum over j of ``matrices[k, j]`` times amplitude ``amplitudes[k, j]``."""

    matrices: ComplexArray
    amplitudes: IntArray
    blocks: IntArray  # (operators, 2): the source, in increasing order, and the target


def _split_kraus_operators(kraus: ComplexArray) -> FloatArray:
    """Return P, Q and Q - P of operators K = P + iQ, along a new first axis."""
    return np.stack([kraus.real, kraus.imag, kraus.imag - kraus.real])


class KrausSum:
    """sum_k K_k sigma K_k† on a packed sigma, for several groups of operators K = P + iQ.

    With ' the transpose, the packed result is X P' + Y Q', where::

        X = P M + Q M' = P (M + M') + (Q - P) M'
        Y = Q M - P M' = Q (M - M') + (Q - P) M'

    The shared last term, as in Gauss's complex product, leaves five real products per operator.
    Buffers and views are created once, because at 6 qubits creating them doubles a step's time.

    ``shape`` is (..., h, h), that of M. ``left`` is P, Q and Q - P as (3, ..., groups * h * k, h),
    with k the fastest row index, and ``right`` is P' and Q' as (2, ..., groups, k * h, h).
    """

    def __init__(self, backend: Backend, shape: tuple[int, ...], left: Array, right: Array) -> None:
        *batch, dimension, _ = shape
        n_groups, width = right.shape[-3:-1]
        xp = backend.xp
        self._add, self._subtract, self._matmul = backend.get_inplace_functions(
            "add", "subtract", "matmul"
        )
        self._left = left
        self._right = right
        self._operands = backend.empty(3, *shape)
        self._sum, self._difference, self._transpose = xp.unstack(self._operands)
        self._products = backend.empty(3, *batch, n_groups * width, dimension)
        self._x_and_y = self._products[:2, ...]
        self._shared_term = self._products[2, ...]
        self._x_and_y_by_group = xp.reshape(self._x_and_y, (2, *batch, n_groups, dimension, width))
        self._terms = backend.empty(2, *batch, n_groups, dimension, dimension)
        self._x_term, self._y_term = xp.unstack(self._terms)

    def __call__(self, packed: Array, out: Array) -> None:
        """Write the result, of shape (..., groups, h, h), into ``out``."""
        self._transpose[...] = packed.mT
        self._add(packed, self._transpose, self._sum)
        self._subtract(packed, self._transpose, self._difference)
        self._matmul(self._left, self._operands, self._products)
        self._x_and_y += self._shared_term
        self._matmul(self._x_and_y_by_group, self._right, self._terms)
        self._add(self._x_term, self._y_term, out)


class Step(ABC):
    """One representation of the step, noise included."""

    working_set: int  # the entries that one batch element touches, which decide the batch size
    n_array_calls = 8

    @property
    def transfer(self) -> TransferStep | None:
        """The same step as one matrix, if that is small."""
        return None

    @abstractmethod
    def encode_inputs(self, inputs: FloatArray) -> FloatArray:
        """Map inputs (steps, batch, channels) to the second argument of an ``Evolver``."""

    @abstractmethod
    def create_evolver(self, batch_size: int) -> Evolver:
        """Allocate the buffers for one batch, and return the function that uses them."""


class KrausStep(Step):
    """Kraus operators that are linear in the input's amplitudes, and then the layer of noise."""

    def __init__(self, layout: Layout, backend: Backend, noise: NoiseLayer | None) -> None:
        self._layout = layout
        self._backend = backend
        self._noise = noise

    @abstractmethod
    def list_terms(self) -> KrausTerms:
        """Return the operators on the host. A mixed input's amplitudes are square roots here."""

    def arrange_amplitudes(self, amplitudes: FloatArray) -> FloatArray:
        """Reshape amplitudes (steps, batch, amplitudes) for an ``Evolver``."""
        return amplitudes

    def encode_inputs(self, inputs: FloatArray) -> FloatArray:
        return self.arrange_amplitudes(self._layout.encoding.compute_amplitudes(inputs))

    def tabulate(self) -> FloatArray:
        """Return the image of each basis state for each frame component, as rows."""
        state_size = self._layout.state_size
        frame = self._layout.encoding.frame
        basis_states = np.tile(np.eye(state_size), (2, len(frame), 1))
        amplitudes = np.repeat(frame, state_size, axis=0)[None]
        evolve_states = self.create_evolver(len(frame) * state_size)
        evolve_states(basis_states, self.arrange_amplitudes(amplitudes))
        return np.asarray(basis_states[1])


class PureStep(KrausStep):
    """An input state psi gives one Kraus operator K_a = sum_b psi_b <a|U|b> for each outcome a."""

    def __init__(
        self, unitary: ComplexArray, layout: Layout, backend: Backend, noise: NoiseLayer | None
    ) -> None:
        super().__init__(layout, backend, noise)
        columns = layout.split_columns(unitary)
        kraus = columns.reshape(len(columns), -1)
        self._kraus_by_amplitude = backend.to_device(_split_kraus_operators(kraus))
        self.working_set = 8 * kraus.shape[1]

    def list_terms(self) -> KrausTerms:
        dimension = self._layout.sectors.size
        p, q, _ = self._kraus_by_amplitude
        matrices = (p + 1j * q).reshape(len(p), dimension, -1, dimension).transpose(2, 0, 1, 3)
        amplitudes = np.indices(matrices.shape[:2])[1]
        return KrausTerms(matrices, amplitudes, np.zeros((len(matrices), 2), int))

    def tabulate(self) -> FloatArray:
        """With S = sum_a K_a[i, k] conj(K_a[j, l]), M[k, l] adds Re S + Im S[l, k] to M[i, j]."""
        dimension = self._layout.sectors.size
        frame = self._layout.encoding.frame
        p, q, _ = frame @ self._kraus_by_amplitude
        kraus = (p + 1j * q).reshape(len(frame), dimension, -1, dimension)
        by_outcome = kraus.swapaxes(1, 2).reshape(len(frame), -1, dimension**2)
        products = (by_outcome.mT @ by_outcome.conj()).reshape(-1, *[dimension] * 4)
        images = products.real.transpose(0, 2, 4, 1, 3) + products.imag.transpose(0, 4, 2, 1, 3)
        matrix: FloatArray = images.reshape(-1, dimension**2)
        if self._noise is not None:
            self._noise(matrix)
        return matrix

    def create_evolver(self, batch_size: int) -> Evolver:
        backend = self._backend
        xp = backend.xp
        dimension = self._layout.sectors.size
        (matmul,) = backend.get_inplace_functions("matmul")
        kraus = backend.empty(3, batch_size, self._kraus_by_amplitude.shape[-1])
        left = xp.reshape(kraus, (3, batch_size, 1, -1, dimension))
        right = xp.reshape(kraus[:2, ...], (2, batch_size, 1, 1, dimension, -1)).mT
        apply_kraus = KrausSum(backend, (batch_size, 1, dimension, dimension), left, right)

        def evolve_states(states: Array, encoded: Array) -> None:
            sources = xp.reshape(states, (-1, batch_size, 1, dimension, dimension))
            destinations = sources[:, :, None, ...]
            for t in range(encoded.shape[0]):
                matmul(encoded[t, ...], self._kraus_by_amplitude, kraus)
                apply_kraus(sources[t, ...], destinations[t + 1, ...])
                if self._noise is not None:
                    self._noise(states[t + 1, ...])

        return evolve_states


class MixedStep(KrausStep):
    """A diagonal input weights fixed Kraus operators <a|U|b> by the probability of b.

    They are grouped by source block, b and target block, and each group sums over its outcomes a.
    """

    def __init__(
        self, unitary: ComplexArray, layout: Layout, backend: Backend, noise: NoiseLayer | None
    ) -> None:
        super().__init__(layout, backend, noise)
        n_blocks, dimension = layout.sectors.shape
        n_inputs = 2**layout.encoding.n_replaced
        columns = layout.split_columns(unitary)
        input_basis = np.arange(n_inputs)
        shape = (n_blocks, n_inputs, n_blocks, dimension, n_inputs // n_blocks, dimension)
        kraus = np.empty(shape, complex)
        for source, b, target in np.ndindex(shape[:3]):
            # Parity is conserved: source + parity(b) = target + parity(a), modulo 2.
            is_allowed = (compute_parity(input_basis ^ b) + source + target) % n_blocks == 0
            rows = layout.sectors[target][:, None] * n_inputs + input_basis[is_allowed]
            kraus[source, b, target] = columns[b, source, rows]
        components = _split_kraus_operators(kraus)
        self._left = backend.to_device(components.reshape(3, 1, n_blocks, -1, dimension))
        self._right = backend.to_device(
            components[:2].reshape(2, 1, n_blocks, n_inputs * n_blocks, dimension, -1).mT
        )
        self.working_set = 6 * kraus.size

    def list_terms(self) -> KrausTerms:
        n_blocks, dimension = self._layout.sectors.shape
        p, q, _ = self._left
        n_inputs = 2**self._layout.encoding.n_replaced
        shape = (n_blocks, n_inputs, n_blocks, dimension, -1, dimension)
        matrices = (p + 1j * q).reshape(shape).swapaxes(3, 4)
        sources, inputs, targets, _ = np.indices(matrices.shape[:4]).reshape(4, -1, 1)
        return KrausTerms(
            matrices.reshape(-1, 1, dimension, dimension), inputs, np.hstack([sources, targets])
        )

    def arrange_amplitudes(self, amplitudes: FloatArray) -> FloatArray:
        return np.tile(amplitudes, len(self._layout.sectors))[..., None, :]

    def create_evolver(self, batch_size: int) -> Evolver:
        backend = self._backend
        xp = backend.xp
        state_size = self._layout.state_size
        n_blocks, dimension = self._layout.sectors.shape
        shape = (batch_size, n_blocks, dimension, dimension)
        (matmul,) = backend.get_inplace_functions("matmul")
        apply_kraus = KrausSum(backend, shape, self._left, self._right)
        groups = backend.empty(batch_size, n_blocks, self._right.shape[-3], dimension, dimension)
        groups_by_source = xp.reshape(groups, (batch_size, -1, state_size))

        def evolve_states(states: Array, encoded: Array) -> None:
            sources = xp.reshape(states, (-1, *shape))
            destinations = states[:, :, None, :]
            for t in range(encoded.shape[0]):
                apply_kraus(sources[t, ...], groups)
                matmul(encoded[t, ...], groups_by_source, destinations[t + 1, ...])
                if self._noise is not None:
                    self._noise(states[t + 1, ...])

        return evolve_states


class TransferStep(Step):
    """A small step as one matrix (components * state size, state size).

    It is bilinear in the state and in the components' weights, which depend on the input.
    """

    n_array_calls = 3

    def __init__(
        self,
        matrix: FloatArray,
        compute_weights: Callable[[FloatArray], FloatArray],
        backend: Backend,
    ) -> None:
        self.matrix = backend.to_device(matrix)
        self.compute_weights = compute_weights
        self._backend = backend
        self.working_set = 2 * sum(matrix.shape)

    @property
    def transfer(self) -> TransferStep:
        return self

    def encode_inputs(self, inputs: FloatArray) -> FloatArray:
        return self.compute_weights(inputs)[..., None]

    def create_evolver(self, batch_size: int) -> Evolver:
        if batch_size == 1 and self._backend.on_host:
            return partial(apply_transfer_steps, matrix=self.matrix)
        n_rows, state_size = self.matrix.shape
        multiply, matmul = self._backend.get_inplace_functions("multiply", "matmul")
        weighted = self._backend.empty(batch_size, n_rows // state_size, state_size)
        weighted_rows = self._backend.xp.reshape(weighted, (batch_size, -1))

        def evolve_states(states: Array, encoded: Array) -> None:
            sources = states[:, :, None, :]
            for t in range(encoded.shape[0]):
                multiply(encoded[t, ...], sources[t, ...], weighted)
                matmul(weighted_rows, self.matrix, states[t + 1, ...])

        return evolve_states


class CompiledStep(Step):
    """Runs the Kraus operators of a small, noiseless step in a compiled loop on the host.

    It is scheduled like ``step``, the same step in array calls, and so samples the same shots.
    """

    def __init__(self, step: Step, terms: KrausTerms, layout: Layout) -> None:
        self.working_set = step.working_set
        self.n_array_calls = step.n_array_calls
        self._transfer = step.transfer
        self._layout = layout
        self._indices = (np.ascontiguousarray(terms.amplitudes), terms.blocks)
        transposes = terms.matrices.mT
        self._terms = HOST.empty(*transposes.shape[:2], 2, *transposes.shape[2:])
        np.stack([transposes.real, transposes.imag], axis=2, out=self._terms)

    @property
    def transfer(self) -> TransferStep | None:
        return self._transfer

    def encode_inputs(self, inputs: FloatArray) -> FloatArray:
        amplitudes = self._layout.encoding.compute_amplitudes(inputs)
        return np.sqrt(amplitudes) if self._layout.encoding.is_mixed else amplitudes

    def create_evolver(self, batch_size: int) -> Evolver:
        buffer = HOST.empty(9 * self._terms.shape[-1] ** 2 + self._layout.state_size)
        return lambda states, amplitudes: apply_kraus_steps(
            states, amplitudes, self._terms, *self._indices, buffer
        )


def build_step(
    unitary: ComplexArray, layout: Layout, backend: Backend, noise: Noise, time: float
) -> Step:
    """Return the fastest representation of the step at this size."""
    step_class = MixedStep if layout.encoding.is_mixed else PureStep
    is_small = layout.encoding.frame_size * layout.state_size**2 <= MAX_TRANSFER_ENTRIES
    kraus_backend = HOST if is_small else backend
    noise_layer = build_noise_layer(noise, time, layout, kraus_backend)
    kraus_step = step_class(unitary, layout, kraus_backend, noise_layer)
    step: Step = kraus_step
    if is_small:
        step = TransferStep(kraus_step.tabulate(), layout.encoding.compute_weights, backend)
    is_compilable = SIMD_WIDTH <= layout.sectors.shape[1] <= MAX_COMPILED_DIMENSION
    # With more replaced qubits, the Kraus operators are many and a transfer matrix is faster.
    has_few_operators = not is_small or layout.encoding.n_replaced == 1
    if is_compilable and has_few_operators and backend.on_host and noise_layer is None:
        return CompiledStep(step, kraus_step.list_terms(), layout)
    return step
