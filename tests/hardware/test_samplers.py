"""Each provider's sampler gives right results, within its limits."""

import warnings

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import BackendSamplerV2, StatevectorSampler
from qiskit.providers.basic_provider import BasicSimulator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import TranspilerError
from qiskit_aer import AerSimulator
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_ibm_runtime import SamplerV2 as RuntimeSampler
from qiskit_ibm_runtime.executor.calculate_twirling_shots import calculate_twirling_shots

import ketfit
from ketfit.hardware import Batch, Device, DeviceNoise, cost, load_fake_backend
from ketfit.hardware.jobs.splitting import Twirling
from ketfit.hardware.transpilation import merge_classical_registers, transpile_for_backend
from tests.hardware.mock_service import MockSampler, MockService, build_batch

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from qiskit_braket_provider import BraketLocalBackend, BraketSampler

MANILA = load_fake_backend("manila")
BOSTON = load_fake_backend("boston")
LOADER = ketfit.ExactLoader(3).fit_density([1, 9, 2, 0.5, 4, 0.2, 3, 6])
TWIRLING = {"twirling": {"enable_gates": True, "enable_measure": True}}
DECOUPLING = {"dynamical_decoupling": {"enable": True}}


class MemorylessBackend(BasicSimulator):
    def run(self, circuits, **options):
        return super().run(circuits, **options | {"memory": False})


class LossySampler(StatevectorSampler):
    def run(self, pubs):
        return super().run([(*pub[:2], max(1, pub[2] * 3 // 4)) for pub in pubs])


def create_runtime_sampler(**options):
    return RuntimeSampler(MANILA, options | {"simulator": {"seed_simulator": 0}})


SEEDED_SAMPLERS = {
    "statevector": lambda: StatevectorSampler(seed=0),
    "aer": lambda: AerSampler(seed=0),
    "aer backend": lambda: AerSampler.from_backend(AerSimulator(seed_simulator=0)),
    "runtime": create_runtime_sampler,
    "no memory": lambda: BackendSamplerV2(
        backend=MemorylessBackend(), options={"seed_simulator": 0}
    ),
}
SAMPLERS = SEEDED_SAMPLERS | {
    "twirling": lambda: create_runtime_sampler(**TWIRLING),
    "decoupling": lambda: create_runtime_sampler(**DECOUPLING),
    "both": lambda: create_runtime_sampler(**TWIRLING, **DECOUPLING),
    "braket": lambda: BraketSampler(BraketLocalBackend()),
    "braket backend": lambda: BackendSamplerV2(backend=BraketLocalBackend()),
    "fewer shots": lambda: LossySampler(seed=0),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_sampler_gives_the_right_distribution(name):
    device = Device(SAMPLERS[name]())
    assert device.checkpoint_directory is None
    circuit = QuantumCircuit(3, 2)
    circuit.rx(Parameter("angle"), 2)
    circuit.measure([0, 2], [1, 0])
    fixed = Batch(LOADER.to_qiskit(measure=True), np.empty((2, 0)))
    swept, loaded = device.frequencies([Batch(circuit, [[0], [np.pi]]), fixed])
    np.testing.assert_allclose(swept, np.eye(4)[:2], atol=0.15)
    np.testing.assert_allclose(loaded, [LOADER.probabilities_] * 2, atol=0.09)
    np.testing.assert_allclose(loaded.sum(axis=1), 1)
    shots = {"twirling": 1024, "both": 1024, "fewer shots": 750}.get(name, 1000)
    assert device.n_shots_run == 4 * shots
    (bits,) = device.bits(LOADER.to_qiskit(measure=True), 500)
    assert bits.shape == (1, 500, 3)
    # Shots that were sorted by outcome would have unequal halves.
    expected = LOADER.probabilities_[4:].sum()
    np.testing.assert_allclose(bits[0, :, 2].reshape(2, -1).mean(axis=1), expected, atol=0.17)


@pytest.mark.parametrize("name", SEEDED_SAMPLERS)
def test_seed_varies_between_jobs_and_repeats_between_devices(name):
    sampler = SEEDED_SAMPLERS[name]()
    first, second = (
        Device(sampler, max_shots=50).bits(LOADER.to_qiskit(measure=True), 150)[0].reshape(3, -1)
        for _ in range(2)
    )
    np.testing.assert_array_equal(first, second)
    assert len(np.unique(first, axis=0)) == 3


def test_noise_of_the_used_qubits_gives_aers_own_shots():
    circuit = build_dynamic_circuit()
    circuit.delay(16_000, 0)
    circuit.measure(0, 1)
    for item in (LOADER.to_qiskit(measure=True), circuit):
        sampler = AerSampler.from_backend(MANILA, seed=0)
        transpiled = transpile_for_backend(merge_classical_registers(item), MANILA)
        expected = sampler.run([transpiled], shots=1000).result()[0].data.meas
        actual = Device(sampler, MANILA).bits(item)[0][0]
        np.testing.assert_array_equal(actual, expected.to_bool_array(order="little"))


def test_sampler_without_bits_is_rejected_before_submission():
    circuit = QuantumCircuit(2, 2)
    circuit.measure(0, 1)
    for sampler, message in [
        (create_runtime_sampler(execution={"meas_type": "kerneled"}), "meas_type='kerneled'"),
        (BraketSampler(BraketLocalBackend()), "one measurement into each classical bit"),
        (
            BackendSamplerV2(backend=MANILA, options={"run_options": {"meas_level": 1}}),
            "meas_level=1",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            Device(sampler).check(circuit)


@pytest.mark.parametrize(
    "circuit",
    [
        LOADER.to_qiskit(measure=True),
        ketfit.CircuitReservoir(3, depth=1, copies=1).fit([0, 1]).batches([0, 1])[0].circuit,
    ],
)
def test_transpiler_plugins_of_the_backend_are_used(circuit):
    class PluginBackend(GenericBackendV2):
        def get_translation_stage_plugin(self):
            return "the_backends_plugin"

    with pytest.raises((TranspilerError, ValueError), match="the_backends_plugin"):
        Device(AerSampler(), PluginBackend(3)).check(circuit)


def build_dynamic_circuit():
    circuit = QuantumCircuit(1, 2)
    circuit.h(0)
    circuit.measure(0, 0)
    circuit.reset(0)
    circuit.h(0)
    circuit.measure(0, 1)
    return circuit


@pytest.mark.parametrize(("name", "reset"), [("boston", "reset_2"), ("kingston", "reset")])
def test_physical_device_gets_its_mid_circuit_instructions(tmp_path, name, reset):
    service = MockService(tmp_path / "service")
    backend = load_fake_backend(name)
    Device(MockSampler(service, backend), checkpoint_directory=tmp_path).bits(
        build_dynamic_circuit()
    )
    names = [item.name for item in service.pubs[0][0].data if item.name not in ("rz", "sx")]
    assert names == ["measure_2", reset, "measure"]
    expected = sum(backend.target[item][0,].duration for item in names[:2])
    assert DeviceNoise.from_backend(backend).measure_reset_time[0] == pytest.approx(expected)


def test_mid_circuit_measurement_needs_no_reset():
    circuit = build_dynamic_circuit()
    del circuit.data[2]
    assert cost(circuit, load_fake_backend("miami")).fidelity > 0.5


@pytest.mark.parametrize("count", ["auto", 5, 32])
@pytest.mark.parametrize("size", ["auto", 7, 100])
def test_twirled_shots_equal_ibms(count, size):
    for shots in (1, 64, 1000, 10_001):
        assert Twirling(count, size).resolve(shots) == calculate_twirling_shots(shots, count, size)


@pytest.mark.parametrize(
    ("options", "n_resets", "shots", "expected"),
    [
        ({}, 0, 1000, 10_000),  # by executions
        ({}, 0, 200_000, 50),  # above the obsolete max_shots
        (TWIRLING, 0, 1000, 10_000_000 // 1024),
        ({}, 1000, 10, 26_800_000 // (50 + 17 * 1000 + 10)),  # by control instructions
    ],
)
def test_jobs_fill_ibms_limits(tmp_path, options, n_resets, shots, expected):
    circuit = QuantumCircuit(1, 1)
    for _ in range(n_resets):
        circuit.reset(0)
    circuit.measure(0, 0)
    service = MockService(tmp_path / "service")
    service.submit = lambda *_: 1 / 0
    sampler = MockSampler(service, BOSTON, options)
    device = Device(sampler, shots=shots, optimization_level=0, checkpoint_directory=tmp_path)
    with pytest.raises(RuntimeError, match="division by zero"):
        device.frequencies(Batch(circuit, np.empty((12_000, 0))))
    assert (len(service.pubs), service.pubs[0][2]) == (expected, shots)


def test_cost_includes_each_jobs_overhead():
    one, three = (cost(build_batch(n), MANILA, shots=10**7).seconds for n in (1, 3))
    shot_seconds = cost(build_batch(1), MANILA, shots=1).seconds - 2
    assert (one, three) == pytest.approx([n * (2 + 10**7 * shot_seconds) for n in (1, 3)], abs=0.01)
