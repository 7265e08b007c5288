"""Tune a reservoir for a task, at the number of shots that it will run with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from sklearn.base import clone

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import ParameterError
from ketfit._core.parallel.distributed import count_workers, map_jobs
from ketfit._core.progress import ProgressCallback, ignore_progress
from ketfit._core.rng import RandomState, create_rng, resolve_seed
from ketfit._core.validation import check_integer, check_number
from ketfit.reservoir.core.sequences import SequencesLike, as_sequences
from ketfit.reservoir.estimators.base import SimulatedReservoir
from ketfit.reservoir.estimators.regressor import ReservoirRegressor
from ketfit.reservoir.estimators.search_space import (
    SearchSpace,
    check_search_space,
    perturb_reservoir,
    sample_reservoir,
)
from ketfit.reservoir.estimators.trainable import TrainableReservoir


def tune(
    reservoir: SimulatedReservoir,
    X: SequencesLike,
    y: SequencesLike,
    *,
    n_candidates: int = 40,
    search: SearchSpace = None,
    washout: int | str = "auto",
    random_state: RandomState = None,
    progress: ProgressCallback = ignore_progress,
) -> ReservoirRegressor:
    """Return the fitted regressor with the least validation error among variants of ``reservoir``.

    The first half of the candidates are random samples, and the rest are perturbations of the best
    so far. If ``reservoir`` has ``shots``, each is trained and validated under that noise.
    ``search`` gives a list or a SciPy distribution for each parameter to tune, and None uses the
    reservoir's ``draw_settings``. The reservoir's own ``random_state`` is searched too.
    """
    check_integer("n_candidates", n_candidates)
    check_search_space(reservoir, search)
    rng = create_rng(resolve_seed(random_state))
    if washout == "auto":  # one value for all, so that every candidate is scored on the same steps
        washout = min(100, int(np.median(as_sequences("X", X).lengths)) // 5)

    def fit_candidate(candidate: SimulatedReservoir) -> ReservoirRegressor:
        return ReservoirRegressor(candidate, washout=washout).fit(X, y)

    progress("Tuning", 0, n_candidates)
    candidates = [sample_reservoir(reservoir, search, rng) for _ in range(-(-n_candidates // 2))]
    best = None
    for n_fitted, model in enumerate(map_jobs(fit_candidate, candidates), 1):
        progress("Tuning", n_fitted, n_candidates)
        best = min(best or model, model, key=_get_validation_error)
    assert best is not None

    n_workers = count_workers()
    while n_fitted < n_candidates:
        # Workers run speculatively. If the best model changes, the later candidates are discarded
        # and the generator is rewound, so the result equals that of a sequential search.
        candidates = []
        rng_states = []
        for _ in range(min(n_workers, n_candidates - n_fitted)):
            best_reservoir = cast(SimulatedReservoir, best.reservoir)
            candidates.append(perturb_reservoir(best_reservoir, search, rng))
            rng_states.append(rng.bit_generator.state)
        models = list(map_jobs(fit_candidate, candidates))
        for model, rng_state in zip(models, rng_states, strict=True):
            n_fitted += 1
            progress("Tuning", n_fitted, n_candidates)
            if _get_validation_error(model) < _get_validation_error(best):
                best = model
                rng.bit_generator.state = rng_state
                break
    return best


def _get_validation_error(model: ReservoirRegressor) -> float:
    return model.validation_error_ or 0


@dataclass(frozen=True)
class ShotCurve:
    """Test NMSE against shots: ``errors`` has shape (shot counts, repeats)."""

    shots: Sequence[int]
    errors: FloatArray
    exact_error: float

    def shots_to_match(self, error: float) -> int | None:
        """Return the shots at which the median error first reaches ``error``, such as a baseline's.

        It is interpolated on logarithmic axes. None means that no count on the curve reaches it.
        """
        check_number("error", error, low=0)
        medians = np.median(self.errors, axis=1)
        if not (medians <= error).any():
            return None
        index = int(np.argmax(medians <= error))
        if index == 0:
            return self.shots[0]
        bracket = [index, index - 1]
        log_shots = np.log(np.array(self.shots)[bracket])
        interpolated = np.interp(np.log(error), np.log(medians[bracket]), log_shots)
        return int(np.ceil(np.exp(interpolated) - 1e-6))


def shot_curve(
    reservoir: TrainableReservoir,
    train: tuple[SequencesLike, SequencesLike],
    test: tuple[SequencesLike, SequencesLike],
    shots: Sequence[int] = (10**2, 10**3, 10**4, 10**5, 10**6, 10**8, 10**10),
    *,
    n_candidates: int = 0,
    n_repeats: int = 3,
    washout: int | str = "auto",
    random_state: RandomState = None,
    progress: ProgressCallback = ignore_progress,
) -> ShotCurve:
    """Train and test a quantum reservoir's readout at each number of shots, and without shots.

    ``train`` and ``test`` are (X, y). With ``n_candidates``, the reservoir is also tuned for each
    count. Each repeat samples a new reservoir, unless ``reservoir`` has a ``random_state``.
    """
    shot_counts = sorted({check_integer("shots", count) for count in shots})
    check_integer("n_candidates", n_candidates, minimum=0)
    if not isinstance(reservoir, TrainableReservoir):
        raise ParameterError(
            f"shot_curve needs a quantum reservoir, got {type(reservoir).__name__}.", "reservoir"
        )
    is_deterministic = reservoir.random_state is not None and not n_candidates
    n_repeats = 1 if is_deterministic else check_integer("n_repeats", n_repeats)
    seeds = create_rng(resolve_seed(random_state)).integers(2**63, size=n_repeats).tolist()
    errors = np.empty((len(shot_counts) + 1, n_repeats))
    for row, count in enumerate([*shot_counts, None]):
        progress(f"{count:,} shots" if count else "Exact", row, len(errors))
        template = clone(reservoir).set_params(shots=count)
        for repeat, seed in enumerate(seeds):
            if n_candidates:
                model = tune(
                    template, *train, n_candidates=n_candidates, washout=washout, random_state=seed
                )
            else:
                model = ReservoirRegressor(template, washout=washout, random_state=seed).fit(*train)
            errors[row, repeat] = 1 - model.score(*test)
    return ShotCurve(shot_counts, errors[:-1], float(np.median(errors[-1])))
