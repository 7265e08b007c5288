"""Each job is submitted once, whatever happens to the client."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import StatePreparation
from qiskit.primitives import BaseSamplerV2
from qiskit.providers.fake_provider import GenericBackendV2

from ketfit.hardware import Device, JobError
from ketfit.hardware.jobs import checkpoint, runner
from ketfit.hardware.transpilation import hash_circuit
from tests.hardware.mock_service import MockSampler, MockService, build_batch, run_ten_jobs

ROOT = Path(__file__).parents[2]


class UntaggedSampler(BaseSamplerV2):
    def __init__(self, service):
        self.service = service

    def run(self, pubs):
        return self.service.submit(pubs, [])


def raise_once(error, event, index=0):
    events = []

    def on_event(name):
        events.append(name)
        if name == event and events.count(event) == index + 1:
            raise error

    return on_event


@pytest.fixture
def restart(monkeypatch):
    """Return a function after which the checkpoint takes this process for a new one."""

    def restart_process():
        process_id = f"{os.getpid()} {os.urandom(8).hex()}"
        monkeypatch.setattr(checkpoint, "_get_process_id", lambda: process_id)
        monkeypatch.setattr(checkpoint, "_is_running", lambda owner: False)
        runner._pending_jobs.clear()

    return restart_process


def run_python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )


@pytest.mark.skipif(sys.platform != "linux", reason="The client is forked.")
def test_sigkill_submits_each_job_once(tmp_path):
    """A stride of 7 meets every kind of event. Run the module with 1 to kill at all of them."""
    process = run_python("-m", "tests.hardware.mock_service", tmp_path, 7, QISKIT_PARALLEL="FALSE")
    assert process.returncode == 0, process.stderr
    assert int(process.stdout) >= 80


@pytest.mark.parametrize("event", ["submit", "accepted", "poll"])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), ConnectionError("reset")])
def test_repeated_call_submits_nothing_twice(tmp_path, event, error):
    service = MockService(tmp_path / "service", raise_once(error, event, 2))
    with pytest.raises((JobError, KeyboardInterrupt)):
        run_ten_jobs(service, tmp_path / "jobs")
    assert run_ten_jobs(service, tmp_path / "jobs") == service.list_bits()


def test_jobs_are_submitted_together_with_the_users_tags(tmp_path):
    events = []
    service = MockService(tmp_path / "service", events.append)
    sampler = MockSampler(service, options={"environment": {"job_tags": ["mine"]}})
    Device(sampler, max_circuits=1, checkpoint_directory=tmp_path).frequencies(build_batch(3))
    assert events == ["submit", "accepted"] * 3 + ["poll"] * 3
    assert {service.read_job(i)["tags"][0] for i in service.list_ids()} == {"mine"}
    assert sampler.options.environment.job_tags == ["mine"]


def test_rerun_warns_and_a_new_directory_is_a_new_experiment(tmp_path, restart):
    service = MockService(tmp_path / "service")
    first = run_ten_jobs(service, tmp_path / "a")
    assert first[:5] != first[5:]
    assert run_ten_jobs(service, tmp_path / "a") != first  # a further call of the same process
    restart()
    with pytest.warns(UserWarning, match="Resuming .* new checkpoint_directory"):
        assert run_ten_jobs(service, tmp_path / "a") == first
    assert run_ten_jobs(service, tmp_path / "b") != first
    assert len(service.list_ids()) == 30


def test_default_directory_resumes_a_crashed_program_and_not_a_finished_one(tmp_path):
    program = (
        "import sys, pathlib; from tests.hardware.mock_service import *;"
        "print(run_ten_jobs(MockService(pathlib.Path(sys.argv[1])), None)); 1 / int(sys.argv[2])"
    )
    crashed, resumed, fresh = (
        run_python("-c", program, tmp_path / "service", divisor, XDG_STATE_HOME=str(tmp_path))
        for divisor in (0, 1, 1)
    )
    assert "ZeroDivisionError" in crashed.stderr
    assert "Resuming" in resumed.stderr
    assert not fresh.stderr
    assert crashed.stdout == resumed.stdout != fresh.stdout
    assert len(MockService(tmp_path / "service").list_ids()) == 20


def test_rerun_keeps_its_qubits_after_a_new_calibration(tmp_path, restart):
    service = MockService(tmp_path / "service")

    def run(seed):
        sampler = MockSampler(service, GenericBackendV2(9, seed=seed))
        device = Device(sampler, checkpoint_directory=tmp_path)
        return device.estimate_fidelity(build_batch(1).circuit), device.bits(build_batch(1))

    expected = run(0)
    restart()
    with pytest.warns(UserWarning, match="Resuming"):
        np.testing.assert_equal(run(1), expected)


def test_only_a_failed_job_is_submitted_again(tmp_path):
    def fail_second_job(name):
        if name == "poll":
            path = service.directory / service.list_ids()[1]
            path.write_text(json.dumps(json.loads(path.read_text()) | {"status": "ERROR"}))

    service = MockService(tmp_path / "service", fail_second_job)
    device = Device(MockSampler(service), max_circuits=1, checkpoint_directory=tmp_path)
    with pytest.raises(JobError, match="the job failed"):
        device.frequencies(build_batch(3))
    device.frequencies(build_batch(3))
    assert len(service.list_ids()) == 4


@pytest.mark.parametrize(
    ("event", "message"), [("accepted", "may have been submitted"), ("poll", "submitted as 000")]
)
def test_job_that_cannot_be_retrieved_is_not_resubmitted(tmp_path, restart, event, message):
    service = MockService(tmp_path / "service", raise_once(TimeoutError(), event))

    def run(**options):
        device = Device(UntaggedSampler(service), checkpoint_directory=tmp_path, **options)
        return device.frequencies(build_batch(1))

    with pytest.raises(JobError):
        run()
    restart()
    with pytest.raises(JobError, match=f"{message}.*resubmit_lost_jobs=True"):
        run()
    assert len(service.list_ids()) == 1
    run(resubmit_lost_jobs=True)
    assert len(service.list_ids()) == 2


def test_unusable_directory_is_rejected_before_submission(tmp_path):
    service = MockService(tmp_path / "service")
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="must be a writable directory"):
        run_ten_jobs(service, tmp_path / "file")
    assert not service.list_ids()


def test_hash_depends_on_the_definition_of_a_gate_and_not_its_generated_name():
    def build_circuit(amplitudes):
        inner = QuantumCircuit(1)
        inner.append(StatePreparation(amplitudes), [0])
        circuit = QuantumCircuit(1)
        circuit.append(inner.to_gate(), [0])
        return hash_circuit(circuit)

    assert build_circuit([0.6, 0.8]) == build_circuit([0.6, 0.8]) != build_circuit([0.8, 0.6])
