"""A slow, direct simulation: the full density matrix, evolved to every node."""

from functools import reduce
from itertools import cycle

import numpy as np
from scipy.linalg import expm

PAULI = {
    "I": np.eye(2),
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]),
}


def build_pauli(label):
    return reduce(np.kron, [PAULI[letter] for letter in label])


def build_input_state(encoding, u):
    if encoding == "mixed":
        return (PAULI["I"] + u * PAULI["Z"]) / 2
    if encoding == "amplitude":
        psi = np.sqrt([(1 + u) / 2, (1 - u) / 2])
    else:
        psi = expm(-0.5j * np.pi * (1 - u) / 2 * PAULI["Y"])[:, 0]
    return np.outer(psi, psi.conj())


def embed_operator(operator, qubit, n_qubits):
    return np.kron(np.kron(np.eye(2 ** (n_qubits - 1 - qubit)), operator), np.eye(2**qubit))


def list_qubit_jumps(reservoir, qubit):
    damping, dephasing, depolarising = (
        np.broadcast_to(rate, reservoir.n_qubits)[qubit]
        for rate in (reservoir.damping, reservoir.dephasing, reservoir.depolarising)
    )
    jumps = [np.sqrt(damping) * np.array([[0, 1], [0, 0]]), np.sqrt(dephasing / 2) * PAULI["Z"]]
    return jumps + [np.sqrt(depolarising / 4) * PAULI[letter] for letter in "XYZ"]


def build_dissipator(jumps):
    """Return the superoperator on a density matrix that is flattened by rows."""
    identity = np.eye(len(jumps[0]))
    return sum(
        np.kron(c, c.conj())
        - (np.kron(c.conj().T @ c, identity) + np.kron(identity, c.T @ c.conj())) / 2
        for c in jumps
    )


def build_noise_kraus(reservoir, time, qubit=0):
    """Return the Kraus operators that solve one qubit's Lindblad equation, via the Choi matrix."""
    channel = expm(build_dissipator(list_qubit_jumps(reservoir, qubit)) * time)
    weights, vectors = np.linalg.eigh(channel.reshape(2, 2, 2, 2).swapaxes(1, 2).reshape(4, 4))
    return [np.sqrt(w) * v.reshape(2, 2) for w, v in zip(weights, vectors.T, strict=True) if w > 0]


def apply_locally(kraus, rho, qubits):
    for qubit in qubits:
        operators = [embed_operator(k, qubit, len(rho).bit_length() - 1) for k in kraus]
        rho = sum(k @ rho @ k.conj().T for k in operators)
    return rho


def apply_noise(reservoir, rho, time):
    if np.any(np.add(reservoir.damping, reservoir.dephasing) + reservoir.depolarising):
        for qubit in range(reservoir.n_qubits):
            rho = apply_locally(build_noise_kraus(reservoir, time, qubit), rho, [qubit])
    return rho


def replace_qubit(rho, qubit, state):
    weights, vectors = np.linalg.eigh(state)
    columns = (np.sqrt(weights.clip(0)) * vectors).T
    return apply_locally([np.outer(c, row) for c in columns for row in np.eye(2)], rho, [qubit])


def as_matrix(operator):
    return operator.to_matrix() if hasattr(operator, "paulis") else np.asarray(operator)


def list_input_qubits(reservoir, n_channels):
    return range(n_channels) if reservoir.input_qubits is None else reservoir.input_qubits


def list_drive_terms(reservoir, step):
    """Return the matrices that the inputs add to H, in the order of the Trotter formula."""
    n = reservoir.n_qubits
    if reservoir.encoding != "field":
        return []
    if not isinstance(reservoir.drive, str):
        return [
            (u + (reservoir.drive_bias or 0)) * as_matrix(term)
            for u, operator in zip(step, reservoir.drive, strict=True)
            for term in (operator if hasattr(operator, "paulis") else [operator])
        ]
    bias = 1 if reservoir.drive_bias is None else reservoir.drive_bias
    qubits = range(n) if reservoir.drive == "all" else list_input_qubits(reservoir, len(step))
    return [
        reservoir.drive_strength * (u + bias) * embed_operator(PAULI["X"], qubit, n)
        for channel, u in enumerate(step)
        for qubit in qubits[channel :: len(step)]
    ]


def build_node_evolution(reservoir, copy, step, unitary):
    """Return the function that evolves a density matrix from one virtual node to the next."""
    n = reservoir.n_qubits
    n_repeats = reservoir.trotter_steps or 1
    interval = reservoir.time / reservoir.virtual_nodes / n_repeats
    drives = list_drive_terms(reservoir, step)
    is_lindblad = reservoir.noise_model == "lindblad"
    if unitary is None and reservoir.trotter_steps is None:
        hamiltonian = reservoir.hamiltonian_matrix(copy) + sum(drives)
        jumps = [embed_operator(c, q, n) for q in range(n) for c in list_qubit_jumps(reservoir, q)]
        jumps = [c for c in [*jumps, *map(as_matrix, reservoir.jump_operators or [])] if c.any()]
        if is_lindblad and jumps:
            identity = np.eye(2**n)
            commutator = np.kron(hamiltonian, identity) - np.kron(identity, hamiltonian.T)
            channel = expm(interval * (build_dissipator(jumps) - 1j * commutator))
            return lambda rho: (channel @ rho.ravel()).reshape(rho.shape)
        unitary = expm(-1j * interval * hamiltonian)
    elif unitary is None:
        terms = [c * build_pauli(label) for label, c in reservoir.hamiltonians_[copy]] + drives
        unitary = reduce(np.matmul, [expm(-1j * interval * term) for term in terms[::-1]])

    def evolve_state(rho):
        for _ in range(n_repeats):
            rho = unitary @ rho @ unitary.conj().T
            rho = apply_noise(reservoir, rho, interval) if is_lindblad else rho
        return rho

    return evolve_state


def compute_features(reservoir, inputs, unitary=None):
    """Return the expected features of a fitted reservoir, for one sequence in [-1, 1]."""
    return np.hstack(
        [simulate_copy(reservoir, c, inputs, unitary)[0] for c in range(reservoir.copies)]
    )


def simulate_copy(reservoir, copy, inputs, unitary=None):
    """Return the features, and the density matrices of shape (steps, nodes, 2^n, 2^n)."""
    inputs = reservoir.input_gain * np.reshape(inputs, (len(inputs), -1)) + reservoir.input_offset
    n = reservoir.n_qubits
    n_nodes = reservoir.virtual_nodes
    labels = reservoir.observables_
    dimension = 2**n
    readout_factors = [
        (1 - 2 * reservoir.readout_error) ** (n - label.count("I")) for label in labels
    ]
    observables = np.array(
        [factor * build_pauli(label) for factor, label in zip(readout_factors, labels, strict=True)]
    )
    rho = (
        np.diag(np.eye(dimension)[0])
        if reservoir.initial_state == "zero"
        else np.eye(dimension) / dimension
    )
    rows = []
    states = []
    for step in inputs:
        if reservoir.feedback_ is not None and rows:
            step = np.clip(step + reservoir.feedback_[copy] @ rows[-1], -1, 1)
        for qubit in reservoir.reset_qubits or []:
            rho = replace_qubit(rho, qubit, np.diag([1.0, 0.0]))
        if reservoir.encoding != "field":
            for qubit, u in zip(list_input_qubits(reservoir, len(step)), cycle(step)):
                rho = replace_qubit(rho, qubit, build_input_state(reservoir.encoding, u))
        if not rows or reservoir.encoding == "field":
            evolve_state = build_node_evolution(reservoir, copy, step, unitary)
        for node in range(1, n_nodes + 1):
            rho = evolve_state(rho)
            states.append(rho)
            if reservoir.noise_model == "layer":
                states[-1] = apply_noise(reservoir, rho, reservoir.time * node / n_nodes)
        rho = states[-1]
        if reservoir.back_action is not None:
            is_weak = reservoir.back_action != "projective"
            coherence = np.exp(-(reservoir.back_action**2) / 2) if is_weak else 0
            kraus = [
                np.sqrt((1 + coherence) / 2) * PAULI["I"],
                np.sqrt((1 - coherence) / 2) * PAULI["Z"],
            ]
            measured = [q for q in range(n) if any(label[-1 - q] == "Z" for label in labels)]
            rho = apply_locally(kraus, rho, measured)
        rows.append(np.einsum("oij,vji->vo", observables, states[-n_nodes:]).real.ravel())
    return np.array(rows), np.reshape(states, (len(rows), n_nodes, dimension, dimension))
