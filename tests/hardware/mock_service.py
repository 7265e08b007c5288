"""IBM's real sampler on a service that keeps its jobs in a directory, and a client to kill."""

import json
import os
import signal
import sys
import uuid
import warnings
from itertools import count
from pathlib import Path

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import BitArray, DataBin, SamplerPubResult
from qiskit.primitives.containers.sampler_pub import SamplerPub
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_ibm_runtime import SamplerV2

from ketfit.hardware import Batch, Device
from ketfit.hardware.jobs.checkpoint import Checkpoint


class MockJob:
    def __init__(self, service, job_id):
        self.service = service
        self.id = job_id

    def job_id(self):
        return self.id

    def status(self):
        return self.service.read_job(self.id).get("status", "DONE")

    def result(self):
        self.service.on_event("poll")
        if self.status() != "DONE":
            raise RuntimeError("the job failed")
        arrays = (np.uint8(bits)[..., None] for bits in self.service.read_job(self.id)["bits"])
        return [SamplerPubResult(DataBin(meas=BitArray(array, 1))) for array in arrays]


class MockService:
    """Every bit is random, so results are equal only if they are from the same job."""

    is_local = False

    def __init__(self, directory, on_event=lambda name: None):
        self.directory = directory
        self.on_event = on_event
        directory.mkdir(exist_ok=True)

    def list_ids(self):
        return sorted(path.name for path in self.directory.iterdir())

    def read_job(self, job_id):
        return json.loads((self.directory / job_id).read_text())

    def list_bits(self):
        return [self.read_job(job_id)["bits"][0] for job_id in self.list_ids()]

    def submit(self, pubs, tags):
        self.on_event("submit")
        pubs = [SamplerPub.coerce(pub) for pub in pubs]
        rng = np.random.default_rng()
        bits = [rng.integers(2, size=(*pub.shape, pub.shots)).tolist() for pub in pubs]
        job_id = f"{len(self.list_ids()):03}-{uuid.uuid4().hex}"
        (self.directory / job_id).write_text(json.dumps({"tags": tags, "bits": bits}))
        self.on_event("accepted")
        return MockJob(self, job_id)

    def job(self, job_id):
        self.on_event("retrieve")
        return MockJob(self, job_id)

    def jobs(self, job_tags):
        ids = [i for i in self.list_ids() if set(job_tags) <= set(self.read_job(i)["tags"])]
        return [MockJob(self, job_id) for job_id in ids]


class MockSampler(SamplerV2):
    def __init__(self, service, backend=None, options=None):
        super().__init__(backend or GenericBackendV2(2, seed=0), options)
        self._service = service

    def run(self, pubs):
        self._service.pubs = pubs
        return self._service.submit(pubs, self.options.environment.job_tags)


def build_batch(n_rows):
    circuit = QuantumCircuit(1, 1)
    circuit.rx(Parameter("angle"), 0)
    circuit.measure(0, 0)
    return Batch(circuit, np.arange(n_rows)[:, None])


def run_ten_jobs(service, checkpoint_directory):
    """Make the same call of five jobs twice, and return each job's bits."""
    device = Device(
        MockSampler(service), shots=64, max_circuits=1, checkpoint_directory=checkpoint_directory
    )
    return [[row[:, 0].tolist()] for _ in range(2) for row in device.bits(build_batch(5))[0]]


def run_client(directory, kill_index):
    """Run in a child process, which gets SIGKILL at that event. Return its bits, or None.

    The events are each step of the service, and each commit to the checkpoint.
    """
    output_path = directory / "output.json"
    output_path.unlink(missing_ok=True)
    if pid := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code in (0, -signal.SIGKILL)
        return None if code else json.loads(output_path.read_text())
    try:
        indices = count()

        def on_event(name):
            if next(indices) == kill_index:
                os.kill(os.getpid(), signal.SIGKILL)

        def connect(self, connect=Checkpoint._connection.func):
            connection = connect(self)
            connection.set_trace_callback(lambda text: text == "COMMIT" and on_event(text))
            return connection

        Checkpoint._connection.func = connect
        warnings.filterwarnings("ignore", "Resuming")
        service = MockService(directory / "service", on_event)
        output_path.write_text(json.dumps(run_ten_jobs(service, directory / "run.jobs")))
        os._exit(0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)


if __name__ == "__main__":
    # A new, single-threaded interpreter can fork safely. It prints the first index past the end.
    root = Path(sys.argv[1])
    MockSampler(None)  # resolves lazy imports once
    for index in count(step=int(sys.argv[2])):
        (directory := root / str(index)).mkdir()
        if run_client(directory, index) is not None:
            break
        actual = run_client(directory, None)
        expected = MockService(directory / "service").list_bits()
        assert len(expected) == 10, f"{len(expected)} jobs after a kill at event {index}"
        assert actual == expected, f"wrong results after a kill at event {index}"
    print(index)
