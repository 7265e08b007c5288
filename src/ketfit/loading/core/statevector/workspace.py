"""The memory and the threads with which large states are simulated, on a CPU or a GPU."""

from collections.abc import Callable, Sequence
from itertools import batched

from ketfit._core.arrays import HOST, Array, Backend
from ketfit._core.memory import check_memory
from ketfit._core.parallel.threads import ThreadPool

# The amplitudes in a chunk on a CPU: they fit in the cache, and amortize a thread's dispatch.
_CPU_CHUNK_SIZE = 2**16
# On a GPU: they amortize a kernel launch, and bound the size of temporary arrays.
_GPU_CHUNK_SIZE = 2**24
_MIN_CHUNKS_PER_THREAD = 2
_N_STATES = 4
# The peak size, in chunks, of a chunk's 32 x 32 products and their inputs before summation.
_MAX_TEMPORARY_CHUNKS = 18


class Workspace:
    """A backend, a thread pool, and four state vectors that its simulators share."""

    def __init__(self, backend: Backend = HOST, n_threads: int = 1) -> None:
        self.backend = backend
        # Independent of the thread count and the free memory, so that the sums are too.
        self.chunk_size = _CPU_CHUNK_SIZE if backend.on_host else _GPU_CHUNK_SIZE
        # Its threads persist: a block takes less time than starting them.
        self._pool = ThreadPool(n_threads if backend.on_host else 1)
        self._capacity = 0
        self.state: Array = None
        self.adjoint: Array = None
        self.scratch_state: Array = None
        self.scratch_adjoint: Array = None
        # Identifies the circuit and the angles whose amplitudes are in ``state``, if any.
        self.state_key: object = None

    def reserve_states(self, size: int) -> None:
        if size > self._capacity:
            # The old vectors are freed before the new ones are allocated.
            self.state = self.adjoint = self.scratch_state = self.scratch_adjoint = None
            self.state, self.adjoint, self.scratch_state, self.scratch_adjoint = (
                self.backend.empty(size) for _ in range(_N_STATES)
            )
            self._capacity = size
            self.state_key = None

    def swap_state(self) -> None:
        self.state, self.scratch_state = self.scratch_state, self.state

    def swap_adjoint(self) -> None:
        self.adjoint, self.scratch_adjoint = self.scratch_adjoint, self.adjoint

    def check_gpu_memory(self, n_qubits: int, n_vectors: int) -> None:
        """Require GPU memory for the states and ``n_vectors`` more. The grid checks the host's."""
        if not self.backend.on_host:
            size = 2**n_qubits
            n_temporary_values = _MAX_TEMPORARY_CHUNKS * min(size, self.chunk_size)
            n_bytes = 8 * ((_N_STATES + n_vectors) * size + n_temporary_values)
            remedy = "Use fewer qubits, each of which doubles the memory, or device='cpu'."
            check_memory(f"A fit on {n_qubits} qubits", n_bytes, remedy, self.backend)

    def map_chunks[Chunk, Result](
        self, function: Callable[[Chunk], Result], chunks: Sequence[Chunk]
    ) -> list[Result]:
        """Apply ``function`` to each chunk, with one contiguous batch of chunks per thread."""
        n_threads = min(self._pool.n_threads, len(chunks) // _MIN_CHUNKS_PER_THREAD)
        if n_threads <= 1:
            return [function(chunk) for chunk in chunks]
        batches = list(batched(chunks, -(-len(chunks) // n_threads), strict=False))
        results = self._pool.map(lambda batch: [function(chunk) for chunk in batch], batches)
        return [result for batch_results in results for result in batch_results]
