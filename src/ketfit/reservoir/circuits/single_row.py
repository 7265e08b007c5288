"""The circuits that measure a ``QuantumFeatureMap`` for one row."""

from dataclasses import replace

import numpy as np
lazy from qiskit import QuantumCircuit
lazy from qiskit.quantum_info import Statevector

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import NoCircuitError
from ketfit._core.estimator import CircuitExport
from ketfit._core.validation import check_integer
from ketfit.reservoir.circuits.approximation import (
    DEFAULT_TOLERANCE,
    TROTTER_STEPS,
    apply_trotter_steps,
)
from ketfit.reservoir.circuits.construction import CircuitBuilder
from ketfit.reservoir.core.config import Realization, ReservoirConfig
from ketfit.reservoir.core.extreme_learning.encoding import compute_bloch_angles
from ketfit.reservoir.core.extreme_learning.simulator import RowSimulator
from ketfit.reservoir.core.hamiltonians import Hamiltonian

_NOISELESS = {"dephasing": 0.0, "damping": 0.0, "depolarising": 0.0, "readout_error": 0.0}


def export_row_circuits(
    config: ReservoirConfig,
    encoding: str,
    hamiltonians: list[Hamiltonian],
    inputs: FloatArray,
    trotter_steps: int | None,
    measure: bool,
) -> CircuitExport:
    """``inputs`` has one row. None selects the fewest Trotter steps within the tolerance."""
    if config.jump_operators:
        raise NoCircuitError(
            "jump_operators have no circuit. Use dephasing, damping and depolarising, which "
            "ancillas implement."
        )
    preparation = QuantumCircuit(config.n_qubits)
    angles = np.vstack(compute_bloch_angles(encoding, inputs, config.n_qubits))
    for qubit, (polar, azimuth) in enumerate(angles.T):
        if polar:
            preparation.u(polar, azimuth, 0, qubit)
    # One step of a reservoir with this row's H(u), whose own input of 1 leaves every qubit in |0>.
    driven = [config.encoder.add_drive(hamiltonian, inputs[0]) for hamiltonian in hamiltonians]
    realization = Realization(0, driven, None, None, np.array([[-1.0], [1.0]]))
    undriven = replace(config, encoding="angle", drive="one", n_channels=1)

    def build_circuits(
        config: ReservoirConfig, n_steps: int, measure: bool
    ) -> list[QuantumCircuit]:
        builder = apply_trotter_steps(CircuitBuilder(config, realization, None), n_steps)
        return [
            circuit.compose(preparation, range(config.n_qubits), front=True)
            for circuit in builder.build_circuits(np.ones((1, 1)), measure)
        ]

    noiseless = replace(undriven, shots=None, **_NOISELESS)  # type: ignore[arg-type]
    specs = CircuitBuilder(noiseless, realization, None).list_specs()
    (exact,) = RowSimulator(noiseless, encoding, driven, 0).compute_features(inputs, inputs)
    candidates = TROTTER_STEPS if trotter_steps is None else [check_integer("steps", trotter_steps)]
    for n_steps in candidates:
        differences = [
            spec.outcome_values @ Statevector(circuit).probabilities() - exact[spec.columns]
            for spec, circuit in zip(specs, build_circuits(noiseless, n_steps, False), strict=True)
        ]
        if (error := np.sqrt(np.mean(np.concatenate(differences) ** 2))) <= DEFAULT_TOLERANCE:
            break
    names = [f"copy{spec.copy}-node{spec.node}-{spec.basis}" for spec in specs]
    note = (
        f"{n_steps} Trotter step(s) per node change this row's noiseless features by {error:.2g} "
        "(root mean square)."
    )
    circuits = build_circuits(undriven, n_steps, measure)
    return CircuitExport(dict(zip(names, circuits, strict=True)), [note])
