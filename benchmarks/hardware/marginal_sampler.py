"""A sampler that gives Aer's exact distribution of each step of a dynamic circuit, in one run."""

import numpy as np
from qiskit.primitives import BaseSamplerV2, BitArray, DataBin, PrimitiveResult, SamplerPubResult
from qiskit.primitives.containers.sampler_pub import SamplerPub
from qiskit.primitives.primitive_job import PrimitiveJob

from ketfit.hardware.readout_mitigation import map_readouts


class MarginalSampler(BaseSamplerV2):
    """Runs the submitted circuits on an ``AerSimulator``'s density matrix, under its noise model.

    Each measured qubit must be reset next, so that its measurement can be replaced by saving its
    probabilities. Shots are then independent between steps; Aer otherwise simulates each shot.
    """

    def __init__(self, simulator, n_readout, seed=0):
        self.backend = simulator
        self.n_readout = n_readout
        self.rng = np.random.default_rng(seed)

    def run(self, pubs, *, shots=None):
        job = PrimitiveJob(self._run_pubs, [SamplerPub.coerce(pub, shots) for pub in pubs])
        job._submit()
        return job

    def _run_pubs(self, pubs):
        results = []
        for pub in pubs:
            template, qubits = self._replace_measurements(pub.circuit)
            circuits = list(pub.parameter_values.bind_all(template).flat)
            result = self.backend.run(circuits, shots=1, method="density_matrix").result()
            bits = [
                self._sample_bits(result.data(index), qubits, pub.shots)
                for index in range(len(circuits))
            ]
            array = BitArray.from_bool_array(np.array(bits), order="little")
            results.append(SamplerPubResult(DataBin(meas=array, shape=array.shape)))
        return PrimitiveResult(results)

    def _replace_measurements(self, circuit):
        qubit_by_bit = {bit: readout.qubit for bit, readout in map_readouts(circuit).items()}
        qubits = [qubit_by_bit[bit] for bit in range(self.n_readout)]
        template = circuit.copy_empty_like()
        n_steps = 0
        for instruction in circuit.data:
            if instruction.name == "barrier":  # one precedes each step's measurements
                template.save_probabilities(qubits, f"{n_steps}")
                n_steps += 1
            elif instruction.name != "measure":
                template.append(instruction)
        return template, qubits

    def _sample_bits(self, data, qubits, shots):
        steps = [data[key] for key in sorted(filter(str.isdigit, data), key=int)]
        thresholds = np.cumsum(steps, axis=1)[:, :-1]
        outcomes = (self.rng.random((shots, len(steps), 1)) > thresholds).sum(axis=-1)
        bits = outcomes[..., None] >> np.arange(self.n_readout) & 1
        errors = self.backend.options.noise_model._local_readout_errors
        for index, qubit in enumerate(qubits):
            if (qubit,) not in errors:
                continue
            one_probabilities = errors[(qubit,)].probabilities[:, 1]
            bits[..., index] = self.rng.random(outcomes.shape) < one_probabilities[bits[..., index]]
        return bits.reshape(shots, -1).astype(bool)
