import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Measure
from qiskit.circuit.library import CZGate, XGate
from qiskit.primitives import StatevectorSampler
from qiskit.transpiler import InstructionProperties, Target
from qiskit_aer.primitives import SamplerV2

import ketfit
from ketfit.hardware import Device, FidelityError, cost, load_fake_backend
from ketfit.hardware.fidelity import estimate_fidelity, estimate_signal_fidelity


def build_chain(n_gates):
    circuit = QuantumCircuit(2)
    for _ in range(n_gates):
        circuit.cz(0, 1)
        circuit.barrier()
    circuit.x(0)
    circuit.measure_all()
    return circuit


def test_fidelity_is_the_product_over_instructions():
    target = Target(num_qubits=2)
    target.add_instruction(CZGate(), {(0, 1): InstructionProperties(error=0.1)})
    target.add_instruction(XGate(), {(0,): None, (1,): None})
    target.add_instruction(
        Measure(), {(0,): InstructionProperties(error=0.2), (1,): InstructionProperties(error=0.5)}
    )
    assert estimate_fidelity(build_chain(3), target) == pytest.approx(0.9**3 * 0.8 * 0.5)


def test_device_estimates_the_fidelity_that_cost_reports():
    backend = load_fake_backend("manila")
    circuit = build_chain(5)
    fidelity = Device(SamplerV2.from_backend(backend)).estimate_fidelity(circuit)
    assert 0.8 < fidelity == cost(circuit, backend).fidelity < 0.99
    assert Device(SamplerV2()).estimate_fidelity(circuit) is None
    assert Device(StatevectorSampler()).estimate_fidelity(circuit) is None


def test_lost_signal_is_rejected_before_submission_unless_overridden():
    backend = load_fake_backend("manila")
    circuit = build_chain(700)
    device = Device(SamplerV2.from_backend(backend))
    with pytest.raises(
        FidelityError, match=r"700 two-qubit .* fidelity of 0.0\d+ .*min_fidelity=0"
    ):
        device.frequencies([build_chain(1), circuit])
    assert device.n_jobs_run == 0
    device.min_fidelity = 0
    assert device.frequencies(circuit)[0][0, 1] < 0.6
    assert Device(SamplerV2(), backend).frequencies(circuit)[0][0, 1] == 1  # a noiseless sampler


def test_long_dynamic_circuit_is_judged_by_one_step():
    device = Device(SamplerV2.from_backend(load_fake_backend("manila")))
    markov = ketfit.HiddenQuantumMarkovModel.from_kraus([np.diag([0.6, 0.8]), [[0, 0.6], [0.8, 0]]])
    u = np.sin(np.arange(100))
    reservoir = ketfit.CircuitReservoir(3, depth=2, copies=1, random_state=0).fit(u)
    for circuit in (markov.to_qiskit(200, measure=True), reservoir.batches(u)[0].circuit):
        assert device.estimate_fidelity(circuit) < 0.01
        device.check(circuit)


def test_signal_fidelity_is_that_of_the_best_light_cone():
    target = Target(num_qubits=4)
    errors = {(0, 1): 0.1, (1, 2): 0.2, (2, 3): 0.3}
    target.add_instruction(CZGate(), {k: InstructionProperties(error=v) for k, v in errors.items()})
    circuit = QuantumCircuit(4)
    for pair in [(1, 2), (0, 1), (2, 3)]:
        circuit.cz(*pair)
    circuit.measure_all()
    assert estimate_signal_fidelity(circuit, circuit, target) == pytest.approx(0.8 * 0.9)
