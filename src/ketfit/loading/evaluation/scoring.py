"""The fits and held-out scores of one repeat of ``compare``."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from sklearn.base import clone
lazy from qiskit.providers import BackendV2

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.rng import create_rng
from ketfit.evaluation.baselines import (
    Baseline,
    select_baselines,
)
from ketfit.evaluation.scores import Score
from ketfit.loading.baselines import (
    BaselineContext,
    resample_rows,
)
from ketfit.loading.core.measurement import sample_frequencies
from ketfit.loading.estimators.dense import DenseLoader
from ketfit.loading.estimators.loader import DistributionLoader
from ketfit.loading.evaluation.holdout import SampleSplit, split_samples
from ketfit.loading.evaluation.quantum_rows import (
    ABLATION_NAME,
    QuantumRow,
    create_ablation,
)
lazy from ketfit.hardware import Device

# Aliases are evaluated lazily. An annotation that named these classes would import Qiskit.
type OptionalBackend = BackendV2 | None
type OptionalDevice = Device | None

# These differ from the loaders' streams, which derive from the same seed.
_SPLIT_STREAM = 50
_BASELINE_STREAM = 51
_SHOT_STREAM = 52
_SUBSAMPLE_STREAM = 53


@dataclass(frozen=True)
class Repeat:
    """One split, and by row name the distributions on its grid and their scores."""

    seed: int
    split: SampleSplit
    probabilities: dict[str, FloatArray] = field(default_factory=dict)
    scores: list[Score] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def measure_frequencies(self, probabilities: FloatArray, shots: int) -> FloatArray:
        return sample_frequencies(probabilities, shots, create_rng(self.seed, _SHOT_STREAM))


@dataclass(frozen=True)
class PreparedComparison:
    """The validated samples, with ``groups`` that copies share, and the unfitted models."""

    samples: FloatArray
    weights: FloatArray
    groups: IntArray | None
    loader: DistributionLoader
    quantum_rows: Sequence[QuantumRow]
    baselines: Sequence[Baseline[BaselineContext, FloatArray]]
    shots: int
    backend: OptionalBackend
    seeds: Sequence[int]
    notes: Sequence[str]

    def create_split(self, seed: int) -> SampleSplit:
        rng = create_rng(seed, _SPLIT_STREAM)
        return split_samples(
            self.samples, self.weights, self.groups, self.loader.n_qubits, self.loader.bounds, rng
        )


def _fit_loader(model: DenseLoader, repeat: Repeat) -> DenseLoader:
    grid = repeat.split.grid
    counts = repeat.split.train_counts
    occupied_mask = counts > 0
    copy: DenseLoader = clone(model)
    copy.set_params(n_qubits=grid.qubits, bounds=grid.bounds, random_state=repeat.seed)
    return copy.fit(grid.compute_points()[occupied_mask], sample_weight=counts[occupied_mask])


def score_quantum_rows(
    prepared: PreparedComparison,
    repeat: Repeat,
    noisy_device: OptionalDevice,
    report_fit: Callable[[str], None],
) -> None:
    # Only the shallow loader has several rows, so the other models' arrays are freed at once.
    loader = None
    for row in prepared.quantum_rows:
        report_fit(row.name)
        if row.model is prepared.loader:
            model = loader = loader or _fit_loader(row.model, repeat)
        else:
            model = _fit_loader(row.model, repeat)
        probabilities = model.probabilities_
        if row.is_noisy and noisy_device is not None:
            probabilities = model.measure(noisy_device, prepared.shots)
        elif row.is_measured:
            probabilities = repeat.measure_frequencies(probabilities, prepared.shots)
        shots = prepared.shots if row.is_measured else None
        n_gates = model.n_two_qubit_gates_
        del model
        repeat.probabilities[row.name] = probabilities
        score = replace(
            repeat.split.score_probabilities(row.name, probabilities, n_gates, shots),
            ideal=not (row.is_measured if noisy_device is None else row.is_noisy),
            ablation=ABLATION_NAME,
            unused=n_gates == 0,
            stable_name=row.stable_name,
        )
        repeat.scores.append(score)


def score_baselines(
    prepared: PreparedComparison, repeat: Repeat, report_fit: Callable[[str], None]
) -> None:
    split = repeat.split
    subsample_rng = create_rng(repeat.seed, _SUBSAMPLE_STREAM)
    samples = resample_rows(prepared.samples, split.train_weights, subsample_rng)
    rng = create_rng(repeat.seed, _BASELINE_STREAM)
    context = BaselineContext(split.grid, split.train_counts, samples, rng)
    ablation: Baseline[BaselineContext, FloatArray] = Baseline(
        ABLATION_NAME,
        lambda _: _fit_loader(create_ablation(prepared.loader), repeat).probabilities_,
    )
    for baseline in [*select_baselines(prepared.baselines, context), ablation]:
        report_fit(baseline.name)
        try:
            probabilities = baseline.create(context)
        except Exception as error:
            repeat.scores.append(Score(baseline.name, False, math.nan))
            repeat.notes.append(f"{baseline.name} failed: {type(error).__name__}: {error}")
            continue
        repeat.probabilities[baseline.name] = probabilities
        repeat.scores.append(split.score_probabilities(baseline.name, probabilities))
