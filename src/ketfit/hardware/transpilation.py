"""What a circuit requires of a backend, and its transpilation for one."""

import hashlib
import io
from collections.abc import Sequence
from typing import Any

from qiskit import ClassicalRegister, QuantumCircuit, qpy, transpile
from qiskit.circuit import Instruction, Qubit
from qiskit.circuit.library import UnitaryGate
from qiskit.providers import BackendV2
from qiskit.transpiler import Target

from ketfit._core.optional_dependencies import import_optional
from ketfit.hardware.calibration import select_mid_circuit_instruction
from ketfit.hardware.placement import PLACEMENT_KEY, transpile_placed_circuit

REGISTER = "meas"
PORTABLE_GATES = ("rx", "ry", "rz", "h", "cz")
_NOISE_SCALE_KEY = "ketfit_noise_scale"
# The fourth power of each is the identity.
_REPEATABLE_GATES = ("cz", "cx", "ecr", "x", "sx", "h")
_NON_GATE_OPERATIONS = ("measure", "reset", "barrier", "delay")
_DYNAMIC_OPERATIONS = ("reset", "measure_2", "if_else")


def decompose_circuit(
    circuit: QuantumCircuit, gates: Sequence[str] = PORTABLE_GATES
) -> QuantumCircuit:
    """Return the same operation in ``gates``, on the same qubits, for any initial state."""
    return transpile(
        circuit,
        basis_gates=list(gates),
        optimization_level=1,
        qubits_initially_zero=False,
        seed_transpiler=0,
    )


def merge_classical_registers(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return a copy whose classical bits are all in the register ``REGISTER``."""
    merged = QuantumCircuit(circuit.num_qubits, metadata=_select_metadata(circuit))
    merged.add_register(ClassicalRegister(circuit.num_clbits, REGISTER))
    return merged.compose(circuit)


def _select_metadata(circuit: QuantumCircuit) -> dict[str, Any]:
    """Return the metadata that transpilation depends on."""
    return {
        key: value
        for key, value in circuit.metadata.items()
        if key in (PLACEMENT_KEY, _NOISE_SCALE_KEY)
    }


def hash_circuit(circuit: QuantumCircuit) -> bytes:
    """Return a digest that ignores ``Parameter`` identity, and is the same in every process."""
    bit_indices = {
        bit: index for bits in (circuit.qubits, circuit.clbits) for index, bit in enumerate(bits)
    }
    fields: list[object] = [circuit.num_qubits, circuit.num_clbits, _select_metadata(circuit)]
    for instruction in circuit.data:
        operands = [bit_indices[bit] for bit in instruction.qubits + instruction.clbits]
        if instruction.is_standard_gate() or instruction.name in _NON_GATE_OPERATIONS:
            fields.append((instruction.name, operands, list(map(str, instruction.params))))
            if instruction.name == "delay":
                fields.append(instruction.operation.unit)
        # The name of a custom gate does not identify its definition.
        elif isinstance(operation := instruction.operation, UnitaryGate):
            fields.append((operands, hashlib.blake2b(operation.to_matrix().tobytes()).digest()))
        elif isinstance(operation, Instruction) and operation.definition is not None:
            fields.append((operands, hash_circuit(operation.definition)))
        else:
            qpy.dump(circuit.copy("circuit"), stream := io.BytesIO())
            return hashlib.blake2b(stream.getvalue()).digest()
    return hashlib.blake2b(repr(fields).encode()).digest()


def has_mid_circuit_measurement(circuit: QuantumCircuit) -> bool:
    """Return whether any qubit is used after it is measured."""
    measured_qubits: set[Qubit] = set()
    for instruction in circuit.data:
        if instruction.name != "barrier" and not measured_qubits.isdisjoint(instruction.qubits):
            return True
        if instruction.name == "measure":
            measured_qubits.update(instruction.qubits)
    return False


def get_configuration_value(backend: BackendV2 | None, name: str) -> Any:
    """Return a setting that IBM's backends publish outside their target, or None."""
    get_configuration = getattr(backend, "configuration", None)
    return getattr(get_configuration(), name, None) if get_configuration else None


def check_backend_support(circuit: QuantumCircuit, backend: BackendV2) -> None:
    """Require enough qubits, and reset and mid-circuit measurement if the circuit uses them."""
    target = backend.target
    if target.num_qubits is not None and circuit.num_qubits > target.num_qubits:
        raise ValueError(
            f"The circuit needs {circuit.num_qubits} qubits, and {backend.name} has "
            f"{target.num_qubits}. Use a smaller model or a larger backend."
        )
    supports_reset = "reset" in target.operation_names
    # A target has no flag for mid-circuit measurement, but only IBM's configuration.
    supports_mid_circuit_measurement = get_configuration_value(backend, "multi_meas_enabled")
    if supports_mid_circuit_measurement is None:
        supports_mid_circuit_measurement = any(name in target for name in _DYNAMIC_OPERATIONS)
    missing_features = []
    if not supports_reset and "reset" in circuit.count_ops():
        missing_features.append("reset")
    if not supports_mid_circuit_measurement and has_mid_circuit_measurement(circuit):
        missing_features.append("mid-circuit measurement")
    if missing_features:
        raise ValueError(
            f"The circuit needs {' and '.join(missing_features)}, which {backend.name} does not "
            "support. Use another backend."
        )


def scale_noise(circuit: QuantumCircuit, scale: int) -> QuantumCircuit:
    """Return a copy whose native gates will each run ``scale`` times, which must be 1 modulo 4."""
    scaled = circuit.copy()
    scaled.metadata = circuit.metadata | ({_NOISE_SCALE_KEY: scale} if scale > 1 else {})
    return scaled


def _repeat_gates(circuit: QuantumCircuit, scale: int) -> QuantumCircuit:
    repeated = circuit.copy_empty_like()
    for instruction in circuit.data:
        repeated.append(instruction)
        for _ in range(scale - 1 if instruction.name in _REPEATABLE_GATES else 0):
            repeated.barrier(*instruction.qubits)
            repeated.append(instruction)
    return repeated


def transpile_for_backend(
    circuit: QuantumCircuit, backend: BackendV2 | None, optimization_level: int = 2, seed: int = 0
) -> QuantumCircuit:
    """Return the circuit in the backend's gates and qubits, or in standard gates without one."""
    if scale := circuit.metadata.get(_NOISE_SCALE_KEY):
        unscaled = circuit.copy()
        del unscaled.metadata[_NOISE_SCALE_KEY]
        return _repeat_gates(
            transpile_for_backend(unscaled, backend, optimization_level, seed), scale
        )
    if backend is None:
        return decompose_circuit(circuit, (*PORTABLE_GATES, "cx", "x", "z", "u", "sx"))
    check_backend_support(circuit, backend)
    if PLACEMENT_KEY in circuit.metadata:
        return transpile_placed_circuit(circuit, backend)
    return transpile(circuit, backend, optimization_level=optimization_level, seed_transpiler=seed)


def use_mid_circuit_instructions(transpiled: QuantumCircuit, target: Target) -> QuantumCircuit:
    """Replace each measurement and reset before the end by IBM's shorter one, if it has any."""
    names = [select_mid_circuit_instruction(target, name) for name in ("measure", "reset")]
    is_dynamic = "reset" in transpiled.count_ops() or has_mid_circuit_measurement(transpiled)
    if names == ["measure", "reset"] or not is_dynamic:
        return transpiled
    passes = import_optional(
        "qiskit_ibm_runtime.transpiler.passes", extra="ibm", purpose="Mid-circuit measurement"
    )
    return passes.ConvertToMidCircuitResetAndMeasure(target, *names)(transpiled)
