"""A circuit template on the qubits that a ``DeviceNoise`` describes, and its attenuation there."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
lazy from qiskit import QuantumCircuit, transpile
lazy from qiskit.transpiler import CouplingMap, TranspilerError

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import ParameterConflictError, ParameterError
from ketfit.hardware.local_noise import LocalNoise
from ketfit.hardware.noise import DeviceNoise
from ketfit.neuron.core.attenuation import MIN_FACTOR, Attenuation
from ketfit.neuron.core.pauli_simulator import PauliSimulator
lazy from ketfit.hardware.placement import PLACEMENT_KEY, Placement

# An alias is evaluated lazily. A dataclass field that named QuantumCircuit would import Qiskit.
type Circuit = QuantumCircuit

_PULSES = ("sx", "x")
_NATIVE_GATES = ("cz", "rz", *_PULSES)
# Of 4^qubits times the CZ gates. At this size, the simulation takes several seconds.
_MAX_SIMULATED_SIZE = 150_000_000


def check_noise(noise: object) -> DeviceNoise | None:
    if not isinstance(noise, DeviceNoise | None):
        raise ParameterError(
            f"noise must be a ketfit.hardware.DeviceNoise or None, got a {type(noise).__name__}. "
            "For a backend, pass DeviceNoise.from_backend(backend).",
            "noise",
        )
    return noise


@dataclass(frozen=True)
class RoutedTemplate:
    """A circuit in native gates, which a ``Device`` runs on the qubits of ``noise`` unrouted."""

    circuit: Circuit
    noise: LocalNoise

    @cached_property
    def gate_fidelity(self) -> float:
        """The product of every gate's 1 - p. The attenuation factor is usually higher."""
        return math.prod(self._get_survival(*gate) for gate in _list_gates(self.circuit))

    def select_angles(self, angles: FloatArray) -> FloatArray:
        """Drop the columns of the template's angles that affect no outcome, as routing did."""
        return angles[:, [parameter.index for parameter in self.circuit.parameters]]

    def simulate_z(self, angles: FloatArray) -> FloatArray:
        """Return each classical bit's <Z> before readout errors, with shape (bits, rows)."""
        rows = self.select_angles(angles)
        bound_data = [self.circuit.assign_parameters(row).data for row in rows]
        simulator = PauliSimulator(self.circuit.num_qubits, len(angles))
        for index, (name, qubits) in enumerate(_list_gates(self.circuit)):
            survival = self._get_survival(name, qubits)
            instruction = self.circuit.data[index]
            if name == "cz":
                simulator.apply_cz(qubits, survival)
            elif instruction.is_parameterized():
                matrices = np.array([data[index].matrix for data in bound_data])
                simulator.apply_gate(qubits[0], matrices, survival)
            elif name != "measure":
                simulator.apply_gate(qubits[0], instruction.matrix, survival)
        return np.array(list(map(simulator.measure_z, _list_measured_qubits(self.circuit))))

    def fit_attenuations(self, angles: FloatArray, exact_z: FloatArray) -> list[Attenuation]:
        """Regress each bit's noisy <Z> on ``exact_z``, of shape (bits, rows of ``angles``)."""
        size = 4**self.circuit.num_qubits * self.circuit.num_nonlocal_gates()
        noisy_z = self.gate_fidelity * exact_z
        if size <= _MAX_SIMULATED_SIZE and MIN_FACTOR**2 < self.gate_fidelity < 1:
            noisy_z = self.simulate_z(angles)
        factors = np.minimum(np.vecdot(noisy_z, exact_z) / np.vecdot(exact_z, exact_z), 1)
        readout_errors = self.noise.readout_error[_list_measured_qubits(self.circuit)]
        if (slope := np.min(factors * (1 - readout_errors.sum(axis=1)))) < MIN_FACTOR:
            raise ParameterConflictError(
                f"Under noise, a circuit of {self.circuit.num_nonlocal_gates():,} two-qubit gates "
                f"keeps {max(slope, 0):.1e} of its signal, and at least {MIN_FACTOR} is required. "
                "Use fewer columns (as by PCA), a smaller model, or a less noisy device.",
                "noise",
            )
        residuals = np.sqrt(np.mean((noisy_z / factors[:, None] - exact_z) ** 2, axis=1))
        rows = np.column_stack([factors, residuals, readout_errors])
        return [Attenuation(*row) for row in rows.tolist()]

    def _get_survival(self, name: str, qubits: list[int]) -> float:
        if name == "cz":
            return 1 - float(self.noise.two_qubit_error[*qubits])
        # one_qubit_error is that of an arbitrary one-qubit unitary, which takes two pulses.
        return math.sqrt(1 - self.noise.one_qubit_error[qubits[0]]) if name in _PULSES else 1.0


def route_template(template: QuantumCircuit, noise: DeviceNoise) -> RoutedTemplate:
    """Route a circuit that ends in measurements, and place it on the best qubits for its gates."""
    pairs = None if noise.coupling_map is None else list(map(list, noise.coupling_map))
    if pairs and noise.qubits:
        pairs = [list(map(noise.qubits.index, p)) for p in pairs if set(p) <= set(noise.qubits)]
    try:
        routed = transpile(
            template,
            basis_gates=list(_NATIVE_GATES),
            coupling_map=None if pairs is None else CouplingMap(pairs + [p[::-1] for p in pairs]),
            optimization_level=2,
            seed_transpiler=0,
        )
    except TranspilerError as error:
        raise ParameterConflictError(
            f"A circuit needs {template.num_qubits} connected qubits, which noise does not "
            "describe. Use fewer columns, a smaller model, or the noise of more qubits.",
            "noise",
        ) from error
    gates = _list_gates(routed)
    used_qubits = sorted({qubit for _, qubits in gates for qubit in qubits})
    if pairs and noise.qubits:
        noise = replace(noise, qubits=tuple(noise.qubits[qubit] for qubit in used_qubits))
    circuit = QuantumCircuit(len(used_qubits))
    circuit.add_register(*routed.cregs)
    edges = []
    for instruction, (name, qubits) in zip(routed.data, gates, strict=True):
        indices = list(map(used_qubits.index, qubits))
        circuit.append(instruction.operation, indices, instruction.clbits, copy=False)
        if name == "cz":
            edges.append((indices[0], indices[1]))
    measured_qubits = _list_measured_qubits(circuit)
    local_noise = noise.select_qubits(circuit.num_qubits, edges, measured_qubits)
    circuit.metadata[PLACEMENT_KEY] = Placement(
        edges=edges,
        measured_qubits=measured_qubits,
        physical_qubits=local_noise.physical_qubits,
        backend_name=noise.backend_name,
    )
    return RoutedTemplate(circuit, local_noise)


def _list_gates(circuit: QuantumCircuit) -> list[tuple[str, list[int]]]:
    indices = {qubit: index for index, qubit in enumerate(circuit.qubits)}
    return [(item.name, [indices[qubit] for qubit in item.qubits]) for item in circuit.data]


def _list_measured_qubits(circuit: QuantumCircuit) -> list[int]:
    """Return the qubit of each classical bit."""
    qubits = {item.clbits[0]: item.qubits[0] for item in circuit.data if item.name == "measure"}
    return [circuit.find_bit(qubits[bit]).index for bit in circuit.clbits]
