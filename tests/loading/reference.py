"""Random circuits, and Qiskit's simulation and a matrix product state as oracles."""

import numpy as np
from qiskit.quantum_info import Statevector

from ketfit.loading.circuits.conversion import convert_to_qiskit
from ketfit.loading.core.circuit import RY, Circuit


def generate_circuit(n, n_gates, rng):
    gates = []
    for _ in range(n_gates):
        qubits = rng.permutation(n)
        is_cz = n > 1 and rng.random() < 0.4
        gates.append((*qubits[:2], 0.0) if is_cz else (qubits[0], RY, rng.normal(0, 2)))
    return Circuit.from_gates(n, gates)


def simulate_in_qiskit(circuit):
    return Statevector(convert_to_qiskit(circuit)).data.real


def simulate_matrix_product(circuit, positions):
    """Return one tensor (left, bit, right) per site. Qubit i is at ``positions[i]``."""
    tensors = [np.eye(2, 1, dtype=complex)[None] for _ in positions]
    center = 0

    def move_center(stop):
        nonlocal center
        while center < stop:
            left, _, right = tensors[center].shape
            q, r = np.linalg.qr(tensors[center].reshape(-1, right))
            tensors[center] = q.reshape(left, 2, -1)
            tensors[center + 1] = np.tensordot(r, tensors[center + 1], 1)
            center += 1
        while center > stop:
            left, _, right = tensors[center].shape
            u, values, vt = np.linalg.svd(tensors[center].reshape(left, -1), full_matrices=False)
            rank = np.count_nonzero(values > 1e-12)
            tensors[center] = vt[:rank].reshape(rank, 2, right)
            tensors[center - 1] = tensors[center - 1] @ (u[:, :rank] * values[:rank])
            center -= 1

    for gate in circuit.data:
        sites = sorted(positions[circuit.find_bit(qubit).index] for qubit in gate.qubits)
        if gate.name != "cz":
            tensors[sites[0]] = gate.matrix @ tensors[sites[0]]
            continue
        move_center(sites[0])
        # A CZ is a sum of two products, over the value of its first qubit.
        for site in range(sites[0], sites[1] + 1):
            factors = np.einsum("ab,s->asb", np.eye(2), np.ones(2))
            if site in sites:
                factors = (
                    np.eye(2)[None] if site == sites[0] else np.array([[[1], [1]], [[1], [-1]]])
                )
            product = np.einsum("lsr,asb->lasrb", tensors[site], factors)
            tensors[site] = product.reshape(len(product) * len(factors), 2, -1)
        move_center(sites[1])
        move_center(sites[0])
    return tensors
