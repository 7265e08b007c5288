"""The circuits that measure a reservoir's features.

Measurement destroys the state, so each virtual node and basis is a separate circuit, which starts
from the initial state and replays the latest inputs. Ancillas, above the reservoir's qubits,
implement mixed states and noise.
"""

import math
from dataclasses import dataclass, replace
from itertools import cycle, pairwise
from typing import NamedTuple

import numpy as np
lazy from qiskit import ClassicalRegister, QuantumCircuit
lazy from qiskit.circuit import ParameterVector
lazy from qiskit.circuit.library import XXPlusYYGate

from ketfit._core.arrays import FloatArray
from ketfit._core.memory import check_memory
from ketfit.reservoir.core.config import Realization, ReservoirConfig
from ketfit.reservoir.core.hamiltonians import PauliTerms
from ketfit.reservoir.core.noise import Noise
from ketfit.reservoir.core.paulis import compute_outcome_values, group_measurements, list_support
from ketfit.reservoir.core.runner import apply_input_weights
lazy from ketfit.hardware.transpilation import REGISTER, decompose_circuit

# Dataclasses and scikit-learn evaluate annotations, which would import Qiskit. An alias defers it.
type OptionalCircuit = QuantumCircuit | None

_BYTES_PER_GATE = 1000
_MAX_NOISE_GATES = 7  # for one qubit's channel


class CircuitSpec(NamedTuple):
    """One circuit of a step, and the features that it measures."""

    copy: int
    node: int  # from 1
    basis: str
    columns: list[int]
    outcome_values: FloatArray  # (columns, outcomes)


@dataclass(frozen=True)
class CircuitBuilder:
    """The dynamics are ``circuit``, or else Pauli terms with ``config.trotter_steps``."""

    config: ReservoirConfig
    realization: Realization
    circuit: OptionalCircuit

    def list_specs(self) -> list[CircuitSpec]:
        """Return the circuits of one step, ordered by copy, then virtual node, then basis."""
        config = self.config
        labels = config.labels
        qubit_values = [(1 - 2 * config.readout_error) * np.array([1.0, -1.0])] * config.n_qubits
        settings = group_measurements(labels)
        tables = [
            compute_outcome_values([labels[index] for index in members], qubit_values)
            for _, members in settings
        ]
        specs = []
        for index, (copy, node) in enumerate(np.ndindex(config.copies, config.virtual_nodes)):
            for (basis, members), table in zip(settings, tables, strict=True):
                columns = [index * len(labels) + member for member in members]
                specs.append(CircuitSpec(copy, node + 1, basis, columns, table))
        return specs

    def scale_inputs(self, steps: FloatArray) -> FloatArray:
        """Map the user's inputs (steps, channels) to the values that all copies share."""
        return self.config.build_scaling(self.realization)(steps)

    def encode_windows(self, windows: FloatArray, copy: int) -> FloatArray:
        """Map shared values (windows, steps * channels) to those that a copy's template binds."""
        encoder = self.config.encoder
        inputs = windows.reshape(-1, self.config.n_channels)
        if (input_weights := self.realization.input_weights) is not None:
            inputs = apply_input_weights(input_weights[copy], encoder.input_limit, inputs)
        return encoder.compute_circuit_parameters(inputs).reshape(windows.shape)

    def build_circuits(self, steps: FloatArray, measure: bool) -> list[QuantumCircuit]:
        """Return the circuits of ``list_specs`` for the last of ``steps``, replaying them all."""
        values = self.scale_inputs(steps).ravel()
        return [
            self.build_template(spec, len(steps), measure).assign_parameters(
                self.encode_windows(values, spec.copy)
            )
            for spec in self.list_specs()
        ]

    def build_template(self, spec: CircuitSpec, n_steps: int, measure: bool) -> QuantumCircuit:
        """Return a circuit for ``n_steps`` inputs, with parameters by step and then channel."""
        config = self.config
        encoder = config.encoder
        n_qubits = config.n_qubits
        ancilla = n_qubits
        memory_qubits = config.qubit_order[encoder.n_replaced :]
        n_repeats = config.trotter_steps or 1
        trotter_interval = config.node_interval / n_repeats
        dynamics = self._build_dynamics(spec.copy, trotter_interval)
        n_noise_gates = _MAX_NOISE_GATES * len(config.dissipation.rates)
        n_gates = (len(dynamics) + n_noise_gates) * n_repeats * config.virtual_nodes * n_steps
        check_memory(
            f"A circuit of {n_gates:,} gates", _BYTES_PER_GATE * n_gates, "Use a shorter window."
        )

        circuit = QuantumCircuit(n_qubits + self._count_ancillas())
        parameters = ParameterVector("input", n_steps * config.n_channels)
        if config.initial_state == "mixed":
            for qubit in memory_qubits:
                circuit.h(qubit)
                _append_full_dephasing(circuit, qubit, ancilla)
        for step in range(n_steps):
            inputs = parameters[step * config.n_channels : (step + 1) * config.n_channels]
            is_last = step == n_steps - 1
            for qubit in encoder.replaced_qubits if step else ():
                circuit.reset(qubit)
            for qubit, angle in zip(encoder.prepared_qubits, cycle(inputs)):
                circuit.ry(angle, qubit)
                if encoder.is_mixed:
                    _append_full_dephasing(circuit, qubit, ancilla)
            drive = encoder.add_drive([], np.array(inputs, object))
            assert isinstance(drive, list)
            repeated = dynamics
            if drive:
                repeated = dynamics.compose(_build_trotter_step(drive, trotter_interval, n_qubits))
            n_nodes = spec.node if is_last else config.virtual_nodes
            for _ in range(n_nodes * n_repeats):
                circuit.compose(repeated, range(n_qubits), inplace=True)
                for qubit in range(len(config.dissipation.rates)):
                    _append_noise(circuit, config.dissipation, qubit, trotter_interval, ancilla)
            # The final measurement replaces the last step's weak measurement.
            noise = replace(config.noise, measurement_strength=None) if is_last else config.noise
            for qubit in range(n_qubits) if is_last else memory_qubits:
                _append_noise(circuit, noise, qubit, n_nodes * config.node_interval, ancilla)
        circuit.compose(_build_basis_change(spec.basis), range(n_qubits), inplace=True)
        if measure:
            circuit.add_register(ClassicalRegister(n_qubits, REGISTER))
            circuit.measure(range(n_qubits), range(n_qubits))
        return circuit

    def _count_ancillas(self) -> int:
        config = self.config
        if any(rates.depolarising for rates in config.rates):
            return 2
        is_mixed = config.encoder.is_mixed or config.initial_state == "mixed"
        return int(any([is_mixed, config.back_action, config.rates]))

    def _build_dynamics(self, copy: int, interval: float) -> QuantumCircuit:
        """Return the user's circuit, or one Trotter step of length ``interval``."""
        n_qubits = self.config.n_qubits
        if self.circuit is not None:
            decomposed = decompose_circuit(self.circuit, ("u", "cx"))
            return QuantumCircuit(n_qubits).compose(decomposed, clbits=[])
        terms = self.realization.hamiltonians[copy]
        assert isinstance(terms, list)
        return _build_trotter_step(terms, interval, n_qubits)


def _build_trotter_step(terms: PauliTerms, interval: float, n_qubits: int) -> QuantumCircuit:
    """Return exp(-i c P interval) for every term, in order."""
    circuit = QuantumCircuit(n_qubits)
    for label, coefficient in terms:
        qubits = list_support(label)
        if not (qubits and coefficient):
            continue
        angle = 2 * interval * coefficient
        letters = label.replace("I", "").lower()
        if letters in ("x", "y", "z", "xx", "yy", "zz"):
            getattr(circuit, f"r{letters}")(angle, *qubits)
            continue
        compute_parity = _build_basis_change(label)
        for control, target in pairwise(qubits):
            compute_parity.cx(control, target)
        circuit.compose(compute_parity, inplace=True)
        circuit.rz(angle, qubits[-1])
        circuit.compose(compute_parity.inverse(), inplace=True)
    return circuit


def _build_basis_change(label: str) -> QuantumCircuit:
    """Return the rotations after which Z measures the letters of ``label``."""
    circuit = QuantumCircuit(len(label))
    for qubit, letter in enumerate(label[::-1]):
        if letter == "X":
            circuit.h(qubit)
        elif letter == "Y":
            circuit.rx(np.pi / 2, qubit)
    return circuit


def _append_full_dephasing(circuit: QuantumCircuit, qubit: int, ancilla: int) -> None:
    circuit.cx(qubit, ancilla)
    circuit.reset(ancilla)


def _append_noise(
    circuit: QuantumCircuit, noise: Noise, qubit: int, time: float, ancilla: int
) -> None:
    """Append the model's noise: a partial swap with an ancilla as the bath, then dephasing."""
    superoperator = noise.compute_superoperator(qubit, time)
    z_scale = max(superoperator[0, 0] - superoperator[0, 3], 0.0)
    coherence = superoperator[1, 1]
    rates = noise.get_rates(qubit)
    if (rates.damping or rates.depolarising) and z_scale < 1:
        if rates.depolarising:
            bath_ground_population = min(superoperator[0, 3] / (1 - z_scale), 1)
            circuit.ry(2 * math.acos(math.sqrt(bath_ground_population)), ancilla)
            _append_full_dephasing(circuit, ancilla, ancilla + 1)
        circuit.append(XXPlusYYGate(2 * math.acos(math.sqrt(z_scale))), [qubit, ancilla])
        circuit.reset(ancilla)
    if coherence < math.sqrt(z_scale) - 1e-12:
        circuit.cry(2 * math.acos(coherence / math.sqrt(z_scale)), qubit, ancilla)
        circuit.reset(ancilla)
