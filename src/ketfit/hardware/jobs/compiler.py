"""Validation and transpilation of a device's circuits, once for each circuit and experiment."""

import hashlib
import io
from typing import NamedTuple

from qiskit import QuantumCircuit, qpy
from qiskit.providers import BackendV2

from ketfit.hardware import transpilation
from ketfit.hardware.fidelity import estimate_fidelity, estimate_signal_fidelity, has_error_rates
from ketfit.hardware.jobs.checkpoint import Checkpoint
from ketfit.hardware.jobs.providers import Provider
from ketfit.hardware.jobs.splitting import CircuitSize

_MAX_CACHED_CIRCUITS = 1024
_MAX_CACHED_INSTRUCTIONS = 2_000_000


class CompiledCircuit(NamedTuple):
    """A transpiled circuit. The fidelities are None without a calibration."""

    digest: bytes  # of the logical circuit and the transpiler's options
    circuit: QuantumCircuit
    size: CircuitSize
    fidelity: float | None = None
    signal_fidelity: float | None = None


class Compiler:
    """A checkpoint keeps each transpiled circuit and its fidelities.

    A new calibration would otherwise move a rerun to other qubits, and change its jobs.
    """

    def __init__(
        self,
        provider: Provider,
        checkpoint: Checkpoint,
        backend: BackendV2 | None,
        optimization_level: int,
        seed: int,
    ) -> None:
        self._provider = provider
        self._checkpoint = checkpoint
        self._backend = backend
        self._options = (optimization_level, seed)
        self._cache: dict[bytes, CompiledCircuit] = {}

    def compile_circuit(self, circuit: QuantumCircuit) -> CompiledCircuit:
        settings = repr((getattr(self._backend, "name", None), self._options)).encode()
        digest = hashlib.blake2b(transpilation.hash_circuit(circuit) + settings).digest()
        cache = self._cache
        if digest not in cache:
            if "measure" not in circuit.count_ops():
                raise ValueError("The circuit measures nothing. Build it with measure=True.")
            self._provider.check_support(circuit)
            while (
                len(cache) >= _MAX_CACHED_CIRCUITS
                or sum(item.size.n_operations for item in cache.values()) > _MAX_CACHED_INSTRUCTIONS
            ):
                del cache[next(iter(cache))]
            transpiled, *fidelities = self._load_circuit(digest, circuit)
            size = self._provider.get_limits().measure_circuit(transpiled)
            cache[digest] = CompiledCircuit(digest, transpiled, size, *fidelities)
        return cache[digest]

    def _load_circuit(
        self, digest: bytes, circuit: QuantumCircuit
    ) -> tuple[QuantumCircuit, float | None, float | None]:
        if self._checkpoint.directory is None:
            return self._transpile_circuit(circuit)
        key = digest + self._provider.describe_settings().encode()
        if row := self._checkpoint.read_circuit(key):
            data, fidelity, signal_fidelity = row
            return qpy.load(io.BytesIO(data))[0], fidelity, signal_fidelity
        transpiled, fidelity, signal_fidelity = self._transpile_circuit(circuit)
        qpy.dump(transpiled, stream := io.BytesIO())
        self._checkpoint.write_circuit(key, stream.getvalue(), fidelity, signal_fidelity)
        return transpiled, fidelity, signal_fidelity

    def _transpile_circuit(
        self, circuit: QuantumCircuit
    ) -> tuple[QuantumCircuit, float | None, float | None]:
        backend = self._backend
        merged = transpilation.merge_classical_registers(circuit)
        transpiled = transpilation.transpile_for_backend(merged, backend, *self._options)
        if backend is not None and not self._provider.is_local:  # Aer cannot simulate them
            transpiled = transpilation.use_mid_circuit_instructions(transpiled, backend.target)
        if backend is None or not has_error_rates(backend.target):
            return transpiled, None, None
        return (
            transpiled,
            estimate_fidelity(transpiled, backend.target),
            estimate_signal_fidelity(circuit, transpiled, backend.target),
        )
