"""Transpilation of dynamic circuits whose noise model fixes their qubits, gates and idle times."""

from typing import TypedDict

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Delay
from qiskit.providers import BackendV2
from qiskit.transpiler import TranspilerError

from ketfit.hardware.calibration import has_calibration
from ketfit.hardware.fake_backends import normalize_backend_name
from ketfit.hardware.noise import DeviceNoise

PLACEMENT_KEY = "ketfit_placement"


class Placement(TypedDict):
    """The entry ``PLACEMENT_KEY`` of a circuit's metadata, which holds only JSON values.

    Each delay of such a circuit stands for one measurement and reset of ``measured_qubits``.
    """

    edges: list[tuple[int, int]]  # the two-qubit gates of one step
    measured_qubits: list[int]
    physical_qubits: tuple[int, ...] | None
    backend_name: str | None  # of the device that has ``physical_qubits``


def transpile_placed_circuit(circuit: QuantumCircuit, backend: BackendV2) -> QuantumCircuit:
    """Translate to the backend's gates without routing, and give delays the backend's duration.

    The qubits are the placement's if they are this backend's, and else the best calibrated ones.
    """
    placement: Placement = circuit.metadata[PLACEMENT_KEY]
    target = backend.target
    name = normalize_backend_name(placement["backend_name"] or backend.name)
    is_same_device = name == normalize_backend_name(backend.name)
    has_layout = is_same_device and target.build_coupling_map() is not None
    layout = placement["physical_qubits"] if has_layout else None
    if has_calibration(backend):
        noise = DeviceNoise.from_backend(backend, layout)
        local_noise = noise.select_qubits(
            circuit.num_qubits, placement["edges"], placement["measured_qubits"]
        )
        layout = local_noise.physical_qubits
        if seconds := local_noise.idle_time:
            delay = Delay(round(seconds / target.dt)) if target.dt else Delay(seconds, "s")
            circuit = _replace_delays(circuit, delay)
    if "delay" not in target:
        circuit = _replace_delays(circuit, None)
    try:
        # Higher levels move gates between the runs that the noise model counts.
        return transpile(
            circuit,
            backend,
            initial_layout=None if layout is None else list(layout),
            routing_method="none",
            optimization_level=1,
            seed_transpiler=0,
        )
    except TranspilerError as error:
        raise ValueError(
            f"The circuit cannot run on {backend.name} without routing ({error}). Use a sparser "
            "connectivity, such as a line."
        ) from error


def _replace_delays(circuit: QuantumCircuit, delay: Delay | None) -> QuantumCircuit:
    result = circuit.copy()
    for index, instruction in reversed(list(enumerate(circuit.data))):
        if instruction.name == "delay" and delay is None:
            del result.data[index]
        elif instruction.name == "delay":
            result.data[index] = instruction.replace(operation=delay)
    return result
