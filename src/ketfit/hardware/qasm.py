"""OpenQASM export, in the subset of the language that other tools load."""

from qiskit import QuantumCircuit, qasm2

from ketfit.hardware.transpilation import decompose_circuit

# PennyLane rejects every include, and Cirq the ctrl modifier, without which CZ has no definition.
_STDGATES_HEADER = 'OPENQASM 3.0;\ninclude "stdgates.inc";'
_HEADER = """OPENQASM 3.0;
gate rx(theta) a { U(theta, -pi / 2, pi / 2) a; }
gate ry(theta) a { U(theta, 0, 0) a; }
gate rz(theta) a { U(0, 0, theta) a; }
gate h a { U(pi / 2, 0, pi) a; }
gate cz a, b { ctrl @ U(0, 0, pi) a, b; }"""
_OMITTED_OPERATIONS = frozenset({"barrier", "delay"})


def to_qasm(circuit: QuantumCircuit, version: int = 3, *, stdgates: bool = False) -> str:
    """Return OpenQASM 3 or 2 in the gates rx, ry, rz, h and cz, up to a global phase.

    Qubit i is ``q<i>`` in version 3 and ``q[i]`` in version 2. Classical bit i is ``c[i]``.
    Version 3 defines its gates, as PennyLane requires, or with ``stdgates`` includes them from
    stdgates.inc, as Cirq requires.

    >>> circuit = QuantumCircuit(1, 1)
    >>> _ = circuit.ry(0.5, 0), circuit.measure(0, 0)
    >>> to_qasm(circuit).splitlines()[-4:]
    ['qubit q0;', 'bit[1] c;', 'ry(0.5) q0;', 'c[0] = measure q0;']
    """
    if version not in (2, 3):
        raise ValueError(f"version must be 2 or 3, got {version!r}.")
    if not isinstance(circuit, QuantumCircuit):
        raise ValueError(
            f"to_qasm takes one QuantumCircuit, got a {type(circuit).__name__}. "
            "A model returns its circuits from to_qiskit."
        )
    if circuit.num_parameters:
        raise ValueError("The circuit has unbound parameters. Bind them with assign_parameters.")
    if circuit.has_control_flow_op():
        raise ValueError("The circuit has control flow, which few parsers load. Use qiskit.qasm3.")
    empty_circuit = QuantumCircuit(circuit.num_qubits, circuit.num_clbits)
    portable = decompose_circuit(empty_circuit.compose(circuit))
    if version == 3:
        return _format_qasm3(portable, _STDGATES_HEADER if stdgates else _HEADER)
    if not _OMITTED_OPERATIONS.isdisjoint(portable.count_ops()):
        portable.data = [item for item in portable.data if item.name not in _OMITTED_OPERATIONS]
    return f"{qasm2.dumps(portable)}\n"


def _format_qasm3(circuit: QuantumCircuit, header: str) -> str:
    qubit_names = {qubit: f"q{index}" for index, qubit in enumerate(circuit.qubits)}
    lines = [header, *(f"qubit {name};" for name in qubit_names.values())]
    if circuit.num_clbits:
        lines.append(f"bit[{circuit.num_clbits}] c;")
    for instruction in circuit.data:
        if instruction.name in _OMITTED_OPERATIONS:
            continue
        clbits = instruction.clbits
        assignment = f"c[{circuit.find_bit(clbits[0]).index}] = " if clbits else ""
        angle = f"({float(instruction.params[0])!r})" if instruction.params else ""
        operands = ", ".join(qubit_names[qubit] for qubit in instruction.qubits)
        lines.append(f"{assignment}{instruction.name}{angle} {operands};")
    return "\n".join([*lines, ""])
