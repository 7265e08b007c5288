"""What differs between samplers: seeds, limits, result formats, and how a job is found again."""

import math
import re
import sys
from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.primitives import BackendSamplerV2, BaseSamplerV2, BitArray, StatevectorSampler
from qiskit.providers import BackendV2

from ketfit._core.arrays import FloatArray
from ketfit.hardware.jobs.outcomes import PackedBits
from ketfit.hardware.jobs.splitting import MAX_EXECUTIONS, JobLimits, Twirling
from ketfit.hardware.transpilation import REGISTER, has_mid_circuit_measurement

# Of one job, for a sampler that binds every row of values in the client's memory.
_MAX_BOUND_CIRCUITS = 300
# The classes of backends that are simulated in this process, by Qiskit, Aer, IBM, Braket and IQM.
_LOCAL_BACKENDS = {
    "AerBackend",
    "BasicSimulator",
    "BraketLocalBackend",
    "FakeBackendV2",
    "GenericBackendV2",
    "IQMFakeBackend",
}
# Control instructions of RZ SX RZ SX RZ, and of an XY4 sequence with its frame changes and delays.
_TWIRLING_INSTRUCTIONS = 7
_DECOUPLING_INSTRUCTIONS = 17


class Pub(NamedTuple):
    """One entry of a job."""

    circuit: QuantumCircuit
    rows: FloatArray
    shots: int


class Provider:
    """Any V2 sampler. That interface cannot find a job again after the process has ended."""

    can_find_by_tag = False

    def __init__(self, sampler: BaseSamplerV2) -> None:
        self.sampler = sampler
        # This is a method of IBM's sampler, a property of Qiskit's, and private in Aer's, whose
        # noise model would silently skip every gate that is not native to the backend.
        backend = getattr(sampler, "backend", None) or getattr(sampler, "_backend", None)
        self.backend: BackendV2 | None = backend() if callable(backend) else backend

    @property
    def is_local(self) -> bool:
        """Whether jobs are known to be simulated in this process, and so are free to repeat."""
        return not _LOCAL_BACKENDS.isdisjoint(_list_class_names(self.backend))

    @property
    def is_noiseless(self) -> bool:
        """Whether the sampler is known to ignore the calibration of the transpilation target."""
        return False

    def describe_settings(self) -> str:
        """Return what distinguishes this sampler's results from another's, in any process."""
        options = getattr(getattr(self.sampler, "options", None), "__dict__", {})
        # IBM's environment holds tags and log levels.
        names = sorted(options.keys() - {"environment", "max_execution_time"})
        settings = [getattr(self.backend, "name", None), self.get_seed()]
        return re.sub(r" at 0x\w+", "", repr(settings + [(name, options[name]) for name in names]))

    def get_seed(self) -> int | None:
        return None

    def get_limits(self) -> JobLimits:
        validators = getattr(getattr(self.backend, "options", None), "validator", {})
        shot_range = validators.get("shots")
        return JobLimits(
            max_circuits=getattr(self.backend, "max_circuits", None) or _MAX_BOUND_CIRCUITS,
            max_shots_per_circuit=shot_range[1] if type(shot_range) is tuple else MAX_EXECUTIONS,
        )

    def check_support(self, circuit: QuantumCircuit) -> None:
        """Reject a circuit for which this sampler would return wrong results."""

    def submit_job(self, pubs: Sequence[Pub], tag: str, seed: int | None) -> Any:
        return self._configure_sampler(tag, seed).run(_list_entries(pubs))

    def find_job(self, tag: str, job_id: str | None) -> Any:
        """Return a submitted job, or None if the provider has no such job or no way to find it."""
        return None

    def read_outcomes(self, job: Any, pubs: Sequence[Pub]) -> list[PackedBits]:
        """Wait for the job, and return each row's shots, however many came back."""
        arrays = [result.data[REGISTER].array for result in job.result()]
        return [
            row
            for array in arrays
            for row in array.reshape(math.prod(array.shape[:-2]), *array.shape[-2:])
        ]

    def _configure_sampler(self, tag: str, seed: int | None) -> BaseSamplerV2:
        """Return the sampler for one job. The user's own is never modified."""
        return self.sampler


class _StatevectorProvider(Provider):
    is_local = True
    is_noiseless = True

    def get_seed(self) -> int | None:
        return None if isinstance(seed := self.sampler.seed, np.random.Generator) else seed

    def check_support(self, circuit: QuantumCircuit) -> None:
        # It samples one outcome of a reset for all shots.
        if "reset" in circuit.count_ops() or has_mid_circuit_measurement(circuit):
            raise ValueError(
                "The circuit needs reset or mid-circuit measurement, which StatevectorSampler "
                "does not support. Use qiskit_aer.primitives.SamplerV2."
            )

    def _configure_sampler(self, tag: str, seed: int | None) -> BaseSamplerV2:
        if seed is None:
            return self.sampler
        sampler = copy(self.sampler)
        sampler._seed = np.random.default_rng(seed)  # an integer would restart for each circuit
        return sampler


class _AerProvider(Provider):
    @property
    def is_noiseless(self) -> bool:
        return self._get_noise_model() is None

    def submit_job(self, pubs: Sequence[Pub], tag: str, seed: int | None) -> Any:
        if (noise_model := self._get_noise_model()) is None:
            return super().submit_job(pubs, tag, seed)
        # Aer converts the whole noise model for each job, which takes 10 s for 156 qubits.
        qubits = {
            pub.circuit.find_bit(qubit).index
            for pub in pubs
            for qubit in {qubit for item in pub.circuit.data for qubit in item.qubits}
        }
        noise_model = copy(noise_model)
        noise_model._local_quantum_errors = {
            name: {key: error for key, error in errors.items() if qubits.issuperset(key)}
            for name, errors in noise_model._local_quantum_errors.items()
        }
        sampler = copy(self._configure_sampler(tag, seed))
        run_options = sampler.options.run_options | {"noise_model": noise_model}
        sampler._options = replace(sampler.options, run_options=run_options)
        return sampler.run(_list_entries(pubs))

    def _get_noise_model(self) -> Any:
        default = self.sampler._backend.options.noise_model
        return self.sampler.options.run_options.get("noise_model", default)

    def get_seed(self) -> int | None:
        return _select_seed(
            self.sampler.seed,
            self.sampler.options.run_options.get("seed_simulator"),
            self.sampler._backend.options.seed_simulator,
        )

    def _configure_sampler(self, tag: str, seed: int | None) -> BaseSamplerV2:
        if seed is None:
            return self.sampler
        sampler = copy(self.sampler)
        sampler._seed = seed
        return sampler


class _BraketProvider(Provider):
    def check_support(self, circuit: QuantumCircuit) -> None:
        # It returns one column for each measurement, whichever bit that writes.
        bits = [item.clbits[0] for item in circuit.get_instructions("measure")]
        if not len(bits) == len(set(bits)) == circuit.num_clbits:
            raise ValueError(
                f"BraketSampler needs one measurement into each classical bit, got {len(bits)} "
                f"measurements and {circuit.num_clbits} bits. Remove the unused bits."
            )

    def submit_job(self, pubs: Sequence[Pub], tag: str, seed: int | None) -> Any:
        # It rejects a parameter whose name is a keyword of OpenQASM, such as "angle".
        return self.sampler.run(_bind_circuits(pubs), shots=pubs[0].shots)


class _RuntimeProvider(Provider):
    """IBM's samplers, whose service finds a job by its id or its tag."""

    can_find_by_tag = True

    @property
    def is_local(self) -> bool:
        return bool(self.sampler._service.is_local)

    def get_seed(self) -> int | None:
        return _select_seed(self.sampler.options.simulator.seed_simulator)

    def get_limits(self) -> JobLimits:
        options = self.sampler.options
        twirling = None
        n_added = _DECOUPLING_INSTRUCTIONS if options.dynamical_decoupling.enable else 0
        if options.twirling.enable_gates or options.twirling.enable_measure:
            twirling = Twirling(
                options.twirling.num_randomizations or "auto",
                options.twirling.shots_per_randomization or "auto",
            )
            n_added += _TWIRLING_INSTRUCTIONS
        max_circuits = _MAX_BOUND_CIRCUITS if self.is_local else sys.maxsize
        return JobLimits(max_circuits, twirling=twirling, n_added_instructions=n_added)

    def check_support(self, circuit: QuantumCircuit) -> None:
        if (name := self.sampler.options.execution.meas_type or "classified") != "classified":
            raise ValueError(f"meas_type={name!r} returns no bits. Set it to 'classified'.")

    def find_job(self, tag: str, job_id: str | None) -> Any:
        service = self.sampler._service
        return service.job(job_id) if job_id else next(iter(service.jobs(job_tags=[tag])), None)

    def _configure_sampler(self, tag: str, seed: int | None) -> BaseSamplerV2:
        sampler = copy(self.sampler)
        options = deepcopy(sampler.options)
        options.environment.job_tags = [*(options.environment.job_tags or []), tag]
        if seed is not None:
            options.simulator.seed_simulator = seed
        # The server-side sampler's options are a read-only property.
        setattr(sampler, "_options" if hasattr(sampler, "_options") else "options", options)
        return sampler


class _BackendProvider(Provider):
    """``BackendSamplerV2``, whose backend is called directly.

    The sampler hides the backend's job id, and returns zeros if a result has counts but no memory.
    """

    def get_seed(self) -> int | None:
        backend_seed = getattr(self.sampler.backend.options, "seed_simulator", None)
        return _select_seed(self.sampler.options.seed_simulator, backend_seed)

    def check_support(self, circuit: QuantumCircuit) -> None:
        if (level := (self.sampler.options.run_options or {}).get("meas_level", 2)) != 2:
            raise ValueError(f"meas_level={level!r} returns no bits. Set it to 2.")

    def submit_job(self, pubs: Sequence[Pub], tag: str, seed: int | None) -> Any:
        circuits = _bind_circuits(pubs)
        options = {"memory": True} | (self.sampler.options.run_options or {})
        if seed is not None:
            options["seed_simulator"] = seed
        return self.sampler.backend.run(circuits, **options | {"shots": pubs[0].shots})

    def find_job(self, tag: str, job_id: str | None) -> Any:
        retrieve_job = getattr(self.backend, "retrieve_job", None)
        return retrieve_job(job_id) if retrieve_job and job_id else None

    def read_outcomes(self, job: Any, pubs: Sequence[Pub]) -> list[PackedBits]:
        result = job.result()
        bit_counts = [pub.circuit.num_clbits for pub in pubs for _ in pub.rows]
        return [_read_experiment(result.data(i), n_bits) for i, n_bits in enumerate(bit_counts)]


def create_provider(sampler: BaseSamplerV2) -> Provider:
    """Select by module name, since the providers' packages are optional."""
    packages = {base.__module__.partition(".")[0] for base in type(sampler).__mro__}
    if "qiskit_ibm_runtime" in packages:
        return _RuntimeProvider(sampler)
    if "qiskit_aer" in packages:
        return _AerProvider(sampler)
    if "qiskit_braket_provider" in packages:
        return _BraketProvider(sampler)
    if isinstance(sampler, StatevectorSampler):
        return _StatevectorProvider(sampler)
    return _BackendProvider(sampler) if isinstance(sampler, BackendSamplerV2) else Provider(sampler)


def _list_entries(pubs: Sequence[Pub]) -> list[tuple[QuantumCircuit, FloatArray | None, int]]:
    entries: list[tuple[QuantumCircuit, FloatArray | None, int]] = []
    for circuit, rows, shots in pubs:
        if circuit.num_parameters:
            entries.append((circuit, rows, shots))
        else:  # not every sampler accepts values of shape (rows, 0)
            entries += [(circuit, None, shots)] * len(rows)
    return entries


def _bind_circuits(pubs: Sequence[Pub]) -> list[QuantumCircuit]:
    return [pub.circuit.assign_parameters(row) for pub in pubs for row in pub.rows]


def _list_class_names(value: object) -> list[str]:
    return [base.__name__ for base in type(value).__mro__]


def _select_seed(*candidates: object) -> int | None:
    return next((int(seed) for seed in candidates if isinstance(seed, int | np.integer)), None)


def _read_experiment(data: dict[str, Any], n_bits: int) -> PackedBits:
    """Return the per-shot memory, or else the counts as shots in a random order."""
    packed: PackedBits
    if data.get("memory"):
        packed = BitArray.from_samples(data["memory"], n_bits).array
        return packed
    counts = data["counts"]
    packed = BitArray.from_counts(counts, n_bits).array
    # Seeded by the counts, so that a seeded simulator stays reproducible.
    return np.random.default_rng(list(counts.values())).permutation(packed)
