"""Execution of batches of circuits on any Qiskit V2 sampler."""

import hashlib
import math
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_state_path
from qiskit import QuantumCircuit
from qiskit.primitives import BaseSamplerV2
from qiskit.providers import BackendV2

from ketfit._core.arrays import FloatArray
from ketfit._core.memory import check_memory
from ketfit._core.progress import ProgressCallback, ignore_progress
from ketfit._core.validation import check_integer, check_number
from ketfit.hardware import readout_mitigation
from ketfit.hardware.batches import Batch, Circuits, as_batches
from ketfit.hardware.fidelity import has_error_rates
from ketfit.hardware.jobs.checkpoint import Checkpoint
from ketfit.hardware.jobs.compiler import CompiledCircuit, Compiler
from ketfit.hardware.jobs.outcomes import PackedBits, count_group_outcomes, unpack_bits
from ketfit.hardware.jobs.providers import Pub, create_provider
from ketfit.hardware.jobs.runner import JobRunner, Request
from ketfit.hardware.jobs.splitting import MAX_EXECUTIONS, Chunk
from ketfit.hardware.readout_mitigation import Readout

_DEFAULT_SHOTS = 1000
CALIBRATION_SHOTS = 10_000


def show_progress(description: str, completed: int, total: int) -> None:
    """Rewrite one terminal line. Training calls a device too often to start a progress bar."""
    if sys.stderr.isatty():
        line = f"{description}: {completed:,} of {total:,} shots" if completed < total else ""
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


class FidelityError(ValueError):
    """A circuit's predicted signal is lost in the device's noise. It was not submitted."""


class _CompiledBatch(NamedTuple):
    compiled: CompiledCircuit
    rows: FloatArray


class Device:
    """A sampler with its execution options. Models take it as ``device=``.

    Each circuit is transpiled once, and all circuits of a call are validated before any is sent.

    Parameters
    ----------
    sampler : any Qiskit V2 sampler
    backend : BackendV2 or None
        The transpilation target. None selects the sampler's backend, if it has one.
    shots : int or None
        Per circuit. None is the shots of the model that is run, or 1,000 if it has none.
    checkpoint_directory : path or None
        Records the ids and results of one experiment's jobs, which a rerun reuses. With None, a
        remote sampler's are kept in the user's state directory until the program succeeds.
    resubmit_lost_jobs : bool
        Submit a recorded job again if it cannot be retrieved, at the risk of paying twice.
    min_fidelity : float
        Reject circuits whose signal has a lower predicted fidelity. 0 accepts all.
    mitigate_readout : bool
        Correct frequencies by two calibration circuits on the qubits that are measured.
    max_circuits, max_shots : int or None
        Limits of one job, in addition to the provider's. Each row of values counts as a circuit,
        and ``max_shots`` is the total of all circuits.
    optimization_level, seed_transpiler : int
    progress : callable or None
        Called with a description, the completed shots and the total shots. The default writes one
        line to a terminal.

    Attributes
    ----------
    n_jobs_run, n_circuits_run, n_shots_run : int
        The totals that the sampler has completed.
    n_jobs_reused : int
        The jobs that an earlier run of the program had submitted.

    Examples
    --------
    >>> from qiskit import QuantumCircuit
    >>> from qiskit.primitives import StatevectorSampler
    >>> circuit = QuantumCircuit(2)
    >>> _ = circuit.x(0), circuit.measure_all()
    >>> Device(StatevectorSampler()).frequencies(circuit)
    [array([[0., 1., 0., 0.]])]
    """

    def __init__(
        self,
        sampler: BaseSamplerV2,
        backend: BackendV2 | None = None,
        *,
        shots: int | None = None,
        checkpoint_directory: str | os.PathLike[str] | None = None,
        resubmit_lost_jobs: bool = False,
        min_fidelity: float = 0.05,
        mitigate_readout: bool = False,
        max_circuits: int | None = None,
        max_shots: int | None = None,
        optimization_level: int = 2,
        seed_transpiler: int = 0,
        progress: ProgressCallback | None = show_progress,
    ) -> None:
        if not isinstance(sampler, BaseSamplerV2):
            raise ValueError(
                f"sampler must be a Qiskit V2 sampler, got a {type(sampler).__name__}. "
                "For a backend, pass qiskit.primitives.BackendSamplerV2(backend=backend)."
            )
        if backend is not None and not isinstance(backend, BackendV2):
            raise ValueError(
                f"backend must be a Qiskit backend or None, got {backend!r:.40}. Pass shots as "
                "shots=, and load a fake backend by name with load_fake_backend."
            )
        provider = create_provider(sampler)
        self.backend = provider.backend if backend is None else backend
        self.progress = progress
        self._shots = None if shots is None else check_integer("shots", shots)
        self.min_fidelity = check_number("min_fidelity", min_fidelity, 0, 1)
        self.mitigate_readout = mitigate_readout
        self.max_circuits = (
            None if max_circuits is None else check_integer("max_circuits", max_circuits)
        )
        self.max_shots = None if max_shots is None else check_integer("max_shots", max_shots)
        if checkpoint_directory is not None:
            checkpoint = Checkpoint(Path(checkpoint_directory).expanduser().absolute())
        elif provider.is_local:
            checkpoint = Checkpoint(None)
        else:
            checkpoint = Checkpoint(user_state_path("ketfit") / "jobs", is_cleared_on_success=True)
        self._runner = JobRunner(provider, checkpoint, resubmit_lost_jobs)
        self._compiler = Compiler(
            provider,
            checkpoint,
            self.backend,
            check_integer("optimization_level", optimization_level, 0, 3),
            check_integer("seed_transpiler", seed_transpiler, minimum=0),
        )
        self._corrections: dict[Readout, FloatArray] = {}

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # clones of an estimator share the device and its finished jobs

    @property
    def sampler(self) -> BaseSamplerV2:
        return self._runner.provider.sampler

    @property
    def checkpoint_directory(self) -> Path | None:
        return self._runner.checkpoint.directory

    @property
    def shots(self) -> int:
        return self.resolve_shots(None)

    @shots.setter
    def shots(self, value: int) -> None:
        self._shots = check_integer("shots", value)

    @property
    def n_jobs_run(self) -> int:
        return self._runner.n_jobs_run

    @property
    def n_circuits_run(self) -> int:
        return self._runner.n_circuits_run

    @property
    def n_shots_run(self) -> int:
        return self._runner.n_shots_run

    @property
    def n_jobs_reused(self) -> int:
        return self._runner.n_jobs_reused

    @property
    def is_noiseless(self) -> bool:
        """Whether the sampler is a simulator that is known to have no noise model."""
        return self._runner.provider.is_noiseless

    def resolve_shots(self, model_shots: int | None) -> int:
        """Return the shots that this device was given, or else the model's, or else 1,000."""
        return self._shots or model_shots or _DEFAULT_SHOTS

    def check(self, circuits: Circuits) -> None:
        """Transpile, and reject circuits that this device cannot run. Nothing is submitted."""
        for batch in as_batches(circuits):
            self._check_signal(self._compiler.compile_circuit(batch.circuit))

    def estimate_fidelity(self, circuit: QuantumCircuit) -> float | None:
        """Return the probability of no gate or readout error in the transpiled circuit.

        It is None if the device has no calibration. Nothing is submitted.
        """
        if self.backend is None or not has_error_rates(self.backend.target):
            return None
        return self._compiler.compile_circuit(circuit).fidelity

    def frequencies(self, circuits: Circuits, shots: int | None = None) -> list[FloatArray]:
        """Return each batch's outcome frequencies, of shape (rows, 2^bits). Bit 0 is the lowest.

        With readout mitigation they are unbiased, and so may be slightly negative.
        """
        batches = self._compile_batches(circuits)
        sizes = [batch.compiled.size.n_bits for batch in batches]
        results = self._measure_groups(batches, sizes, shots, "Use Device.bits instead.")
        return [frequencies[:, 0] for frequencies in results]

    def marginal_frequencies(
        self, circuits: Circuits, group_size: int, shots: int | None = None
    ) -> list[FloatArray]:
        """Return the outcome frequencies of each ``group_size`` consecutive classical bits.

        Each batch's shape is (rows, groups, 2^group_size), without any last, incomplete group.
        Only counts are kept, so circuits may have thousands of bits. Readout mitigation applies.
        """
        check_integer("group_size", group_size, maximum=30)
        batches = self._compile_batches(circuits)
        sizes = [group_size] * len(batches)
        return self._measure_groups(batches, sizes, shots, "Use a smaller group_size.")

    def bits(self, circuits: Circuits, shots: int | None = None) -> list[NDArray[np.uint8]]:
        """Return each batch's raw outcomes, of shape (rows, shots, bits), bit 0 first."""
        if self.mitigate_readout:
            warnings.warn(
                "mitigate_readout corrects frequencies. Single shots are returned uncorrected.",
                UserWarning,
                stacklevel=3,
            )
        shots = check_integer("shots", self.shots if shots is None else shots)
        batches = self._compile_batches(circuits)
        shapes = [(len(batch.rows), shots, batch.compiled.size.n_bits) for batch in batches]
        n_bytes = 1.25 * sum(map(math.prod, shapes))
        check_memory("Storing every shot", n_bytes, "Run fewer circuits or shots at a time.")
        outputs = [np.empty(shape, np.uint8) for shape in shapes]
        filled = [np.zeros(len(batch.rows), int) for batch in batches]
        with self.keeping_results():
            # A sampler may return more shots than requested, or fewer.
            while n_missing := shots - int(np.concatenate([[shots], *filled]).min()):
                for index, row, packed in self._iterate_outcomes(batches, n_missing):
                    start = filled[index][row]
                    bits = unpack_bits(packed[: shots - start], shapes[index][2])
                    outputs[index][row, start : start + len(bits)] = bits
                    filled[index][row] += len(bits)
        return outputs

    @contextmanager
    def keeping_results(self) -> Iterator[None]:
        """If the block raises, keep its jobs to answer the same requests next time."""
        corrections = dict(self._corrections)
        try:
            with self._runner.keeping_results():
                yield
        except BaseException:
            # So that the same calibration jobs are claimed again, also by copies of this device.
            self._corrections.clear()
            self._corrections.update(corrections)
            raise

    def _check_signal(self, compiled: CompiledCircuit) -> None:
        fidelity = compiled.signal_fidelity
        if fidelity is None or fidelity >= self.min_fidelity or self.is_noiseless:
            return
        assert self.backend is not None
        raise FidelityError(
            f"The result would be noise: a circuit of {compiled.circuit.num_nonlocal_gates():,} "
            f"two-qubit gates has a predicted fidelity of {fidelity:.2g} on {self.backend.name}, "
            f"below min_fidelity={self.min_fidelity:g}. Fit the model again for this backend "
            "(noise=, or choose_depth for a loader), or use a better backend. To run it "
            "anyway, set min_fidelity=0 (--min-fidelity 0)."
        )

    def _compile_batches(self, circuits: Circuits) -> list[_CompiledBatch]:
        return [self._compile_batch(batch) for batch in as_batches(circuits)]

    def _compile_batch(self, batch: Batch) -> _CompiledBatch:
        rows = batch.rows()
        compiled = self._compiler.compile_circuit(batch.circuit)
        self._check_signal(compiled)
        # Transpilation drops the parameters of gates that affect no outcome.
        columns = {parameter.name: i for i, parameter in enumerate(batch.circuit.parameters)}
        used_columns = [columns[parameter.name] for parameter in compiled.circuit.parameters]
        return _CompiledBatch(compiled, rows[:, used_columns])

    def _measure_groups(
        self, batches: list[_CompiledBatch], group_sizes: list[int], shots: int | None, remedy: str
    ) -> list[FloatArray]:
        """Return each batch's mitigated frequencies, of shape (rows, groups, outcomes)."""
        shots = check_integer("shots", self.shots if shots is None else shots)
        shapes = [
            (len(batch.rows), batch.compiled.size.n_bits // size, 2 ** min(size, 99))
            for batch, size in zip(batches, group_sizes, strict=True)
        ]
        check_memory("A frequency for every outcome", 16.0 * sum(map(math.prod, shapes)), remedy)
        outputs = [np.zeros(shape) for shape in shapes]
        with self.keeping_results():
            corrections = [self._calibrate_readout(b.compiled.circuit, shots) for b in batches]
            for index, row, packed in self._iterate_outcomes(batches, shots):
                n_bits = batches[index].compiled.size.n_bits
                outputs[index][row] += count_group_outcomes(packed, n_bits, group_sizes[index])
        for frequencies, size, matrices in zip(outputs, group_sizes, corrections, strict=True):
            frequencies /= frequencies.sum(axis=2, keepdims=True)
            for bit, matrix in matrices.items():
                group, index = divmod(bit, size)
                if group < frequencies.shape[1]:
                    frequencies[:, group] = readout_mitigation.apply_corrections(
                        frequencies[:, group], {index: matrix}
                    )
        return outputs

    def _calibrate_readout(self, circuit: QuantumCircuit, shots: int) -> dict[int, FloatArray]:
        """Return each classical bit's correction. A qubit is calibrated when it is first read."""
        if not self.mitigate_readout:
            return {}
        readout_by_bit = readout_mitigation.map_readouts(circuit)
        new_readouts = set(readout_by_bit.values()) - set(self._corrections)
        for name in sorted({readout.name for readout in new_readouts}):
            qubits = sorted(readout.qubit for readout in new_readouts if readout.name == name)
            circuits = readout_mitigation.build_calibration_circuits(
                circuit.num_qubits, qubits, name, self.backend
            )
            limits = self._runner.provider.get_limits()
            batches = [
                _CompiledBatch(
                    CompiledCircuit(
                        repr((name, qubits, state)).encode(), item, limits.measure_circuit(item)
                    ),
                    np.empty((1, 0)),
                )
                for state, item in enumerate(circuits)
            ]
            counts = np.zeros((2, len(qubits), 2))
            for state, _, packed in self._iterate_outcomes(batches, max(shots, CALIBRATION_SHOTS)):
                counts[state] += count_group_outcomes(packed, len(qubits), 1)
            one_rates = counts[..., 1] / counts.sum(axis=2)
            for qubit, given_zero, given_one in zip(qubits, *one_rates, strict=True):
                correction = readout_mitigation.compute_correction(qubit, given_zero, given_one)
                self._corrections[Readout(qubit, name)] = correction
        return {bit: self._corrections[readout] for bit, readout in readout_by_bit.items()}

    def _iterate_outcomes(
        self, batches: list[_CompiledBatch], shots: int
    ) -> Iterator[tuple[int, int, PackedBits]]:
        """Yield a batch's index, a row's index, and the shots of that row in one job."""
        limits = self._runner.provider.get_limits()
        limits = replace(
            limits,
            max_circuits=min(limits.max_circuits, self.max_circuits or sys.maxsize),
            max_shots=min(limits.max_shots, self.max_shots or MAX_EXECUTIONS),
        )
        row_counts = [len(batch.rows) for batch in batches]
        jobs = limits.split_into_jobs([batch.compiled.size for batch in batches], row_counts, shots)
        requests = [self._build_request(batches, job) for job in jobs]
        report_progress = self.progress or ignore_progress
        completed_shots = 0
        total_shots = shots * sum(row_counts)
        report_progress("Running circuits", completed_shots, total_shots)
        for job, outcomes in zip(jobs, self._runner.iterate_results(requests), strict=True):
            rows = [(c.batch_index, row) for c in job for row in range(c.rows.start, c.rows.stop)]
            for (index, row), packed in zip(rows, outcomes, strict=True):
                yield index, row, packed
            completed_shots += len(rows) * (job[0].shots.stop - job[0].shots.start)
            report_progress("Running circuits", completed_shots, total_shots)

    def _build_request(self, batches: list[_CompiledBatch], job: list[Chunk]) -> Request:
        shots = job[0].shots.stop - job[0].shots.start
        digest = hashlib.blake2b(f"{self._runner.provider.describe_settings()} {shots}".encode())
        pubs = []
        for chunk in job:
            compiled, rows = batches[chunk.batch_index]
            pubs.append(pub := Pub(compiled.circuit, rows[chunk.rows], shots))
            digest.update(compiled.digest + repr(pub.rows.shape).encode() + pub.rows.tobytes())
        return Request(digest.digest(), pubs)


def check_device(device: object) -> None:
    if not isinstance(device, Device):
        raise ValueError(
            f"device must be a ketfit.hardware.Device, got a {type(device).__name__}. Pass "
            "Device(sampler), with a Qiskit V2 sampler for your backend."
        )
