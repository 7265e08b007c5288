"""The circuits of a whole network: their construction, cost and execution on a device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

lazy from qiskit import QuantumCircuit

from ketfit._core.arrays import FloatArray
from ketfit.neuron.circuits.base import MAX_CX, CircuitDesign
from ketfit.neuron.circuits.device import build_layer_batch, run_layer_on_device
from ketfit.neuron.core.encoding import count_data_qubits, encode_inputs, encode_weights
from ketfit.neuron.core.network import Network
lazy from ketfit.hardware import Batch, Device


@dataclass(frozen=True)
class PredictionCost:
    """The cost of one row's prediction on a device with every pair of qubits connected."""

    circuits: int  # one for each neuron
    rounds: int  # one for each layer, which must be measured before the next is built
    qubits: int  # of the widest circuit
    largest_cx: int  # of the longest circuit
    total_cx: int  # over one shot of every circuit
    shots: int | None  # over all circuits


@dataclass(frozen=True)
class _LayerCircuits:
    design: CircuitDesign
    # Shape (inputs + 1, neurons), with the biases as the last row.
    weights: FloatArray

    @property
    def n_neurons(self) -> int:
        return int(self.weights.shape[1])

    @property
    def n_data_qubits(self) -> int:
        return count_data_qubits(len(self.weights) - 1, "cosine")

    def encode_states(self, inputs: FloatArray) -> tuple[FloatArray, FloatArray]:
        weight_states = encode_weights(self.weights[:-1].T, self.weights[-1], "cosine")
        return encode_inputs(inputs, "cosine"), weight_states

    def build_circuits(self, inputs: FloatArray, measure: bool) -> list[QuantumCircuit]:
        return [
            self.design.bind_template(self.n_data_qubits, angles, measure)
            for angles in self.design.compute_angles(*self.encode_states(inputs))
        ]


class NetworkCircuits:
    """A network and each layer's design. ``inputs`` are the result of ``Network.scale_inputs``."""

    def __init__(self, network: Network, designs: Sequence[CircuitDesign]) -> None:
        self._network = network
        self._layers = list(map(_LayerCircuits, designs, network.weights, strict=True))

    def build_circuits(self, inputs: FloatArray, measure: bool) -> list[list[QuantumCircuit]]:
        """Return every neuron's circuit for one row, on the exact outputs of the layer before."""
        return [
            layer.build_circuits(layer_inputs, measure)
            for layer, layer_inputs in self._iterate_exact_inputs(inputs)
        ]

    def build_batches(self, inputs: FloatArray) -> list[Batch]:
        """Return each layer's batch, on the exact outputs of the layer before."""
        return [
            build_layer_batch(layer.design, *layer.encode_states(layer_inputs))
            for layer, layer_inputs in self._iterate_exact_inputs(inputs)
        ]

    def run_on_device(
        self, device: Device, inputs: FloatArray, model_shots: int | None
    ) -> FloatArray:
        """Return the last layer's values (rows, outputs). Each layer takes measured inputs."""
        device.check(
            [layer.design.get_device_template(layer.n_data_qubits) for layer in self._layers]
        )
        values = inputs
        with device.keeping_results():
            for layer in self._layers:
                values = run_layer_on_device(
                    device, layer.design, *layer.encode_states(values), model_shots
                )
        return values

    def compute_cost(self, shots: int | None) -> PredictionCost:
        """Count one circuit of each layer, whose neurons differ only in their angles."""
        costs = [layer.design.compute_cost(layer.n_data_qubits) for layer in self._layers]
        n_circuits = sum(layer.n_neurons for layer in self._layers)
        return PredictionCost(
            circuits=n_circuits,
            rounds=len(self._layers),
            qubits=max(cost.qubits for cost in costs),
            largest_cx=max(cost.two_qubit_gates for cost in costs),
            total_cx=sum(
                layer.n_neurons * cost.two_qubit_gates
                for layer, cost in zip(self._layers, costs, strict=True)
            ),
            shots=shots and shots * n_circuits,
        )

    def estimate_largest_cx_count(self) -> int:
        """Return the approximate CX count of the longest circuit, without building it."""
        return max(layer.design.estimate_cx_count(layer.n_data_qubits) for layer in self._layers)

    def check_total_size(self) -> None:
        """Reject a network whose circuits together have more than ``MAX_CX`` gates."""
        cx_count = sum(
            layer.n_neurons * layer.design.estimate_cx_count(layer.n_data_qubits)
            for layer in self._layers
        )
        if cx_count > MAX_CX:
            raise ValueError(
                f"The circuits would have about {cx_count:,} CX gates in total, and at most "
                f"{MAX_CX:,} are exported. Use neurons() to build them one at a time."
            )

    def _iterate_exact_inputs(
        self, inputs: FloatArray
    ) -> Iterator[tuple[_LayerCircuits, FloatArray]]:
        for layer_index, layer in enumerate(self._layers):
            yield layer, inputs
            inputs = self._network.apply_layer(layer_index, inputs)
