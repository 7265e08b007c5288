"""Loaders and classical baselines, scored on the same held-out samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import ParameterError
from ketfit._core.progress import ProgressCallback, ignore_progress
from ketfit._core.rng import RandomState, resolve_seed
from ketfit._core.validation import check_integer
from ketfit.evaluation.baselines import (
    Baseline,
    UserBaselines,
    check_user_baselines,
)
from ketfit.evaluation.comparison import Comparison, ComparisonResult
from ketfit.evaluation.repeats import list_repeat_seeds
from ketfit.hardware.fake_backends import load_backend, normalize_backend_name
from ketfit.loading.baselines import (
    BASELINES,
    fit_user_density,
)
from ketfit.loading.circuits.device import create_noisy_device
from ketfit.loading.core.discretization.grid_parameters import Bounds, QubitCounts, check_qubits
from ketfit.loading.core.validation import check_samples
from ketfit.loading.estimators.gan import MAX_SHOTS
from ketfit.loading.estimators.loader import DistributionLoader
from ketfit.loading.evaluation.copies import find_copies
from ketfit.loading.evaluation.quantum_rows import (
    ABLATION_NAME,
    LOADER_NAME,
    create_quantum_rows,
)
from ketfit.loading.evaluation.scoring import (
    OptionalBackend,
    PreparedComparison,
    Repeat,
    score_baselines,
    score_quantum_rows,
)
from ketfit.loading.evaluation.summary import average_errors, build_comparison

_DEFAULT_REPEATS = 3
_MAX_REPEATED_QUBITS = 10
_MAX_REPEATED_ROWS = 500_000
# Aer simulates noise one shot at a time.
_MAX_NOISY_QUBITS = 16
_MAX_NOISY_SHOTS = 10**6
_CURVE_SHOTS = (100, 300, 1000, 3000, 10_000, 100_000)


@dataclass(frozen=True, repr=False)
class DistributionComparison(ComparisonResult):
    """The result of :func:`compare`.

    Attributes
    ----------
    comparison : Comparison
    loader : DistributionLoader
        Refitted on all the samples.
    models : mapping
        Each row's probabilities in the first repeat, transferred to ``loader.grid_``.
    statistic_errors : mapping
        For each row, the absolute errors of its moments, tail quantiles and correlations against
        the held-out samples on the grid, averaged over variables and repeats. Those of means,
        standard deviations and quantiles are in standard deviations.
    repeats : sequence
        Each repeat's ``split``, and the ``probabilities`` of each row on ``split.grid``.
    """

    comparison: Comparison
    loader: DistributionLoader
    models: Mapping[str, FloatArray]
    statistic_errors: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    repeats: Sequence[Repeat] = ()

    def compute_shot_curves(self) -> dict[str, dict[int, float]]:
        """Return the noiseless loader's log loss at several numbers of shots."""

        def compute_loss(repeat: Repeat, shots: int) -> float:
            frequencies = repeat.measure_frequencies(repeat.probabilities[LOADER_NAME], shots)
            return repeat.split.compute_log_loss(frequencies, shots)

        curve = {
            shots: float(np.mean([compute_loss(repeat, shots) for repeat in self.repeats]))
            for shots in _CURVE_SHOTS
        }
        return {f"{LOADER_NAME}, noiseless shots": curve}


def compare(
    X: ArrayLike,
    n_qubits: QubitCounts = 6,
    *,
    bounds: Bounds = None,
    sample_weight: ArrayLike | None = None,
    max_two_qubit_gates: int | None = None,
    tol: float | None = None,
    connectivity: str = "full",
    shots: int = 2000,
    backend: OptionalBackend | str = None,
    baselines: UserBaselines = (),
    repeats: int | None = None,
    n_jobs: int | None = None,
    device: str = "cpu",
    random_state: RandomState = None,
    progress: ProgressCallback = ignore_progress,
) -> DistributionComparison:
    """Fit every model on three quarters of the samples, and score it on the rest.

    The score is the log loss, the mean of -log(probability of the sample's bin). The difference of
    two scores estimates the difference of their relative entropies from the true distribution.

    Parameters
    ----------
    shots : int
        The verdict rests on the histogram of this many measurements of a circuit.
    backend : Qiskit backend, the name of a fake one, or None
        The verdict then rests on the loader's circuit in Aer, with that backend's noise.
    baselines : list of estimators, or a mapping from names to them
        Further rows. Each has ``fit``, and ``score_samples`` that returns log densities.
    repeats : int or None
        The number of splits, each with its own seed. None is 3, or 1 above 10 qubits or 500,000
        rows.
    n_qubits, bounds, max_two_qubit_gates, tol, connectivity, n_jobs, device, random_state
        As for ``DistributionLoader``. Automatic bounds come from each split's training samples.
    """
    prepared = prepare_comparison(
        X,
        n_qubits,
        bounds=bounds,
        sample_weight=sample_weight,
        max_two_qubit_gates=max_two_qubit_gates,
        tol=tol,
        connectivity=connectivity,
        shots=shots,
        backend=backend,
        baselines=baselines,
        repeats=repeats,
        n_jobs=n_jobs,
        device=device,
        random_state=random_state,
    )
    seeds = prepared.seeds
    noisy_device = None
    if prepared.backend is not None:
        noisy_device = create_noisy_device(prepared.backend, seeds[0] % 2**31, progress=None)
    n_steps = len(seeds) * (len(prepared.quantum_rows) + len(prepared.baselines) + 1) + 1
    steps = count()

    def report_fit(name: str) -> None:
        progress(f"Fitting: {name}", next(steps), n_steps)

    results = [Repeat(seed, prepared.create_split(seed)) for seed in seeds]
    for repeat in results:
        score_quantum_rows(prepared, repeat, noisy_device, report_fit)
        score_baselines(prepared, repeat, report_fit)
    progress("Fitting the loader on all samples", n_steps - 1, n_steps)
    loader = prepared.loader.fit(X, sample_weight=sample_weight)
    models = {
        name: results[0].split.grid.transfer_probabilities(probabilities, loader._get_grid())
        for name, probabilities in results[0].probabilities.items()
    }
    comparison = build_comparison(prepared, results)
    return DistributionComparison(comparison, loader, models, average_errors(results), results)


def prepare_comparison(
    X: ArrayLike,
    n_qubits: QubitCounts,
    *,
    bounds: Bounds,
    sample_weight: ArrayLike | None,
    max_two_qubit_gates: int | None,
    tol: float | None,
    connectivity: str,
    shots: int,
    backend: OptionalBackend | str,
    baselines: UserBaselines,
    repeats: int | None,
    n_jobs: int | None,
    device: str,
    random_state: RandomState,
) -> PreparedComparison:
    """Validate the arguments of :func:`compare`, and its first split. Nothing is fitted."""
    seed = resolve_seed(random_state)
    shots = check_integer(
        "shots", shots, maximum=MAX_SHOTS if backend is None else _MAX_NOISY_SHOTS
    )
    loader = DistributionLoader(
        n_qubits,
        bounds=bounds,
        max_two_qubit_gates=max_two_qubit_gates,
        tol=tol,
        connectivity=connectivity,
        n_jobs=n_jobs,
        device=device,
        random_state=seed,
    )
    loader.validate_parameters()
    samples, weights = check_samples(X, sample_weight)
    qubits = check_qubits(n_qubits, samples.shape[1])
    total_qubits = sum(qubits)
    is_large = total_qubits > _MAX_REPEATED_QUBITS or len(samples) > _MAX_REPEATED_ROWS
    seeds = list_repeat_seeds(seed, repeats, 1 if is_large else _DEFAULT_REPEATS)
    backend = _load_noisy_backend(backend, total_qubits)
    backend_name = None if backend is None else normalize_backend_name(backend.name)
    rows, notes = create_quantum_rows(loader, qubits, shots, backend_name)
    names = [ABLATION_NAME, *(row.name for row in rows), *(entry.name for entry in BASELINES)]
    user_baselines = [
        Baseline(name, partial(fit_user_density, estimator))
        for name, estimator in check_user_baselines(baselines, names, ["score_samples"]).items()
    ]
    prepared = PreparedComparison(
        samples,
        np.ones(len(samples)) if weights is None else weights,
        find_copies(samples),
        loader,
        rows,
        [*BASELINES, *user_baselines],
        shots,
        backend,
        seeds,
        notes,
    )
    prepared.create_split(seed)
    return prepared


def _load_noisy_backend(backend: OptionalBackend | str, n_qubits: int) -> OptionalBackend:
    if backend is None or (backend := load_backend(backend)) is None:
        return None
    if n_qubits > (max_qubits := min(backend.num_qubits, _MAX_NOISY_QUBITS)):
        raise ParameterError(
            f"At most {max_qubits} qubits can be simulated with the noise of {backend.name}, got "
            f"{n_qubits}. Use fewer qubits, or omit the backend.",
            "n_qubits",
            "backend",
        )
    return backend
