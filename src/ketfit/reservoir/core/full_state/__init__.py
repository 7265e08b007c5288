"""Simulators that evolve the density matrix of all qubits from node to node."""
