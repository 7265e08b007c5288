"""The peers of the loading simulator, each used in its fastest way."""

import numpy as np
lazy import jax
lazy import pennylane as qml
lazy import qulacs

from ketfit.loading.core.circuit import RY


def build_pennylane_operations(circuit, angles):

    remaining_angles = iter(angles)
    gates = [
        qml.RY(next(remaining_angles), a) if b == RY else qml.CZ([a, b])
        for a, b, _ in circuit.to_list()
    ]
    return gates, qml.expval(qml.prod(*[qml.Z(qubit) for qubit in range(circuit.n_qubits)]))


def create_jax_gradient(circuit):

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)

    @qml.qnode(qml.device("default.qubit", wires=circuit.n_qubits), diff_method="backprop")
    def compute_loss(angles):
        return build_pennylane_operations(circuit, [angles[i] for i in range(len(angles))])[1]

    device_angles = jax.numpy.asarray(circuit.angles)
    compiled = jax.jit(jax.value_and_grad(compute_loss)).lower(device_angles).compile()
    return lambda _: jax.block_until_ready(compiled(device_angles))


def create_lightning_gradient(circuit):
    """Call the device with a prebuilt tape, which skips the QNode and autograd."""

    device = qml.device("lightning.qubit", wires=circuit.n_qubits)
    gates, measurement = build_pennylane_operations(circuit, circuit.angles)
    tape = qml.tape.QuantumScript(gates, [measurement], trainable_params=range(len(circuit.angles)))
    config = device.setup_execution_config(qml.devices.ExecutionConfig(gradient_method="adjoint"))
    return lambda _: [
        result[0] for result in device.execute_and_compute_derivatives([tape], config)
    ]


def build_qulacs_circuit(circuit):

    peer = qulacs.ParametricQuantumCircuit(circuit.n_qubits)
    for a, b, angle in circuit.to_list():
        if b == RY:
            peer.add_parametric_RY_gate(a, -angle)  # Qulacs rotates in the opposite direction
        else:
            peer.add_CZ_gate(a, b)
    return peer, qulacs.QuantumState(circuit.n_qubits)


def create_qulacs_gradient(circuit):

    n = circuit.n_qubits
    peer, state = build_qulacs_circuit(circuit)
    parity = qulacs.Observable(n)
    parity.add_operator(1.0, " ".join(f"Z {qubit}" for qubit in range(n)))

    def compute_gradient(_):
        state.set_zero_state()
        peer.update_quantum_state(state)
        return parity.get_expectation_value(state), np.negative(peer.backprop(parity))

    return compute_gradient


def create_qulacs_shifted_counts(circuit, shots):
    """Return a sampler of one parameter-shift gradient's counts, after the initial RY layer."""
    peer, state = build_qulacs_circuit(circuit)
    rng = np.random.default_rng(0)

    def sample_counts():
        rows = []
        for index, angle in list(enumerate(circuit.angles))[circuit.n_qubits :]:
            for shift in (np.pi / 2, -np.pi / 2):
                peer.set_parameter(index, -angle - shift)
                state.set_zero_state()
                peer.update_quantum_state(state)
                rows.append(state.get_vector())
            peer.set_parameter(index, -angle)
        return rng.multinomial(shots, np.square(np.real(rows)))

    return sample_counts
