"""The reservoir that the timing scripts share, and its arithmetic cost. It imports no peer."""

from ketfit import QuantumReservoir


def create_reservoir(n_qubits, encoding, virtual_nodes, random_state=0, **parameters):
    """Random couplings and fields in [-1, 1] at t = 1, the most common published setting."""
    return QuantumReservoir(
        n_qubits,
        coupling=1.0,
        field=0.0,
        disorder=1.0,
        time=1.0,
        virtual_nodes=virtual_nodes,
        encoding=encoding,
        input_range=(-1, 1),
        random_state=random_state,
        **parameters,
    )


def count_flops(n_qubits, encoding, virtual_nodes):
    """Return the floating-point operations in the matrix products of one step and its features."""
    dimension = 2 ** (n_qubits - 1)
    step_flops = (10 if encoding == "mixed" else 20) * dimension**3
    table_entries = (1 if encoding == "mixed" else 1.5) * dimension**2
    return step_flops + 2 * table_entries * n_qubits * virtual_nodes
