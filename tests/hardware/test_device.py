"""Jobs, validation, mitigation and cost."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import BackendSamplerV2, StatevectorSampler
from qiskit_aer.primitives import SamplerV2
from qiskit_ibm_runtime import SamplerV2 as RuntimeSampler
from qiskit_ibm_runtime.fake_provider import FakeManilaV2, FakeMelbourneV2, FakeOurenseV2

import ketfit
from ketfit.hardware import Batch, Device, JobError, cost
from ketfit.loading import choose_depth
from ketfit.reservoir import DeviceReservoir

LOADER = ketfit.ExactLoader(3).fit_density([1, 9, 2, 0.5, 4, 0.2, 3, 6])
MARKOV = ketfit.HiddenQuantumMarkovModel.from_kraus([np.diag([0.6, 0.8]), [[0, 0.6], [0.8, 0]]])


class RecordingSampler(StatevectorSampler):
    def __init__(self, failing_jobs=()):
        super().__init__()
        self.jobs = []
        self.failing_jobs = failing_jobs

    def run(self, pubs):
        self.jobs.append(
            [(1 if values is None else len(values), shots) for _, values, shots in pubs]
        )
        if len(self.jobs) in self.failing_jobs:
            raise OSError("lost")
        return super().run(pubs)


def create_bit_flip_batch(n_rows):
    circuit = QuantumCircuit(10)
    circuit.rx(Parameter("b"), 9)
    circuit.rx(Parameter("a"), 0)
    circuit.measure_all()
    return Batch(circuit, np.pi * (np.arange(n_rows)[:, None] >> np.arange(2) & 1))


def test_jobs_respect_limits_and_row_order():
    sampler = RecordingSampler()
    progress_calls = []
    device = Device(
        sampler,
        shots=25,
        max_circuits=3,
        max_shots=20,
        progress=lambda *a: progress_calls.append(a),
    )
    assert device.frequencies(create_bit_flip_batch(4))[0].argmax(axis=1).tolist() == [
        0,
        1,
        512,
        513,
    ]
    assert sampler.jobs == [[(1, 20)]] * 4 + [[(3, 5)], [(1, 5)]]
    assert [completed for _, completed, _ in progress_calls] == [0, 20, 40, 60, 80, 95, 100]
    assert device.bits(create_bit_flip_batch(2), 1)[0][1, 0].tolist() == [1] + [0] * 9


def test_finished_jobs_survive_a_failure_and_are_used_once():
    device = Device(RecordingSampler(failing_jobs=[3]), shots=5, max_circuits=1)
    with pytest.raises(JobError, match=r"lost.*2 finished"):
        device.frequencies(create_bit_flip_batch(4))
    assert device.frequencies(create_bit_flip_batch(4))[0].argmax(axis=1).tolist() == [
        0,
        1,
        512,
        513,
    ]
    assert device.n_jobs_run == 4
    device.frequencies(create_bit_flip_batch(4))
    assert device.n_jobs_run == 8


def test_gan_keeps_its_finished_steps():
    gan = ketfit.QuantumGAN(2, depth=1, n_steps=0, random_state=0).fit_density([1, 2, 3, 4])
    with pytest.raises(JobError):
        gan.resume(5, device=Device(RecordingSampler(failing_jobs=[3]), shots=10))
    assert gan.n_steps_ == 2


def test_unsupported_backend_is_rejected_before_submission():
    sampler = SamplerV2()
    no_mid_circuit_backend = FakeOurenseV2()
    sampler.run = lambda *_: pytest.fail("submitted")
    with pytest.raises(ValueError, match="needs 6 qubits, and fake_ourense has 5"):
        ketfit.ExactLoader(6).fit_density(np.ones(64)).sample(
            5, device=Device(sampler, no_mid_circuit_backend)
        )
    with pytest.raises(ValueError, match="needs mid-circuit measurement"):
        MARKOV.sample(3, device=Device(sampler, no_mid_circuit_backend))
    measured = DeviceReservoir(
        ketfit.QuantumReservoir(2), Device(sampler, FakeMelbourneV2()), window=2
    )
    with pytest.raises(ValueError, match="needs reset"):
        measured.fit_transform([0.0, 1.0, 0.5])
    with pytest.raises(ValueError, match="StatevectorSampler"):
        MARKOV.sample(3, device=Device(StatevectorSampler()))


@pytest.mark.parametrize(
    "create_sampler",
    [
        lambda backend: SamplerV2.from_backend(backend, seed=0),
        lambda backend: BackendSamplerV2(backend=backend, options={"seed_simulator": 0}),
        lambda backend: RuntimeSampler(backend, options={"simulator": {"seed_simulator": 0}}),
    ],
)
def test_readout_mitigation_on_each_sampler(create_sampler):
    circuit = QuantumCircuit(3)
    circuit.rx(Parameter("a"), [0, 1])
    circuit.measure_all()
    raw, corrected = (
        Device(create_sampler(FakeManilaV2()), shots=4000, mitigate_readout=flag).frequencies(
            Batch(circuit, [[np.pi]])
        )[0][0, 3]
        for flag in (False, True)
    )
    assert raw < 0.96
    assert corrected == pytest.approx(1, abs=0.025)


def test_cost_on_a_backend():
    backend = FakeManilaV2()
    circuit = LOADER.to_qiskit(measure=True)
    logical = cost(circuit)
    routed = cost([circuit, circuit], backend, shots=500)
    assert (logical.qubits, logical.two_qubit_gates, logical.seconds) == (3, 4, None)
    assert (routed.circuits, routed.shots) == (2, 1000)
    assert routed.routed_two_qubit_gates >= 4
    assert 2.25 < routed.seconds < 2.27  # one job, and the delay of 250 microseconds per shot
    assert 0.8 < routed.fidelity < 0.97
    short, long = (cost(MARKOV.to_qiskit(n, measure=True), backend) for n in (2, 8))
    assert long.fidelity < short.fidelity
    assert long.seconds > short.seconds


def test_depth_is_selected_under_noise():
    loader = ketfit.DistributionLoader(4, max_two_qubit_gates=6, random_state=0)
    choice = choose_depth(
        loader.fit_density(np.sin(np.arange(16) / 3) ** 2), FakeManilaV2(), shots=4000
    )
    best = np.argmin(choice.noisy)
    assert 0 < choice.loader.n_two_qubit_gates_ == choice.two_qubit_gates[best]
    assert choice.noisy[-1] > choice.noiseless[-1] + 0.02


def test_marginal_frequencies_add_up_jobs_and_resume_after_a_failure():
    device = Device(RecordingSampler(failing_jobs=[3]), shots=25, max_shots=20)
    with pytest.raises(JobError):
        device.marginal_frequencies(create_bit_flip_batch(4), 2)
    (frequencies,) = device.marginal_frequencies(create_bit_flip_batch(4), 2)
    assert device.n_shots_run == 100
    outcomes = [[0, 0, 0, 0, 0], [1, 0, 0, 0, 0], [0, 0, 0, 0, 2], [1, 0, 0, 0, 2]]
    np.testing.assert_allclose(frequencies, np.eye(4)[outcomes])
