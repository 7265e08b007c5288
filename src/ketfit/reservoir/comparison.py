"""Backtest the quantum forecaster against classical baselines, and forecast with it."""

from collections.abc import Sequence

from numpy.typing import ArrayLike
from sklearn.base import clone

from ketfit._core.errors import ParameterError
from ketfit._core.progress import ProgressCallback, ignore_progress
from ketfit._core.rng import RandomState, check_random_state, resolve_seed
from ketfit._core.validation import check_choice, check_integer
from ketfit.evaluation.baselines import UserBaselines, check_user_baselines
from ketfit.evaluation.repeats import list_repeat_seeds
from ketfit.hardware.fake_backends import load_backend
from ketfit.hardware.noise import DeviceNoise
from ketfit.reservoir.backtesting.execution import ComparisonPlan, run_comparison
from ketfit.reservoir.backtesting.inputs import read_inputs
from ketfit.reservoir.backtesting.quantum_rows import (
    QUANTUM,
    UserReservoir,
    check_user_reservoir,
    count_features,
    list_default_rows,
    list_user_rows,
)
from ketfit.reservoir.backtesting.result import ForecastComparison
from ketfit.reservoir.backtesting.split import BacktestSplit, split_series
from ketfit.reservoir.baselines.table import BASELINES, check_requested_baselines
from ketfit.reservoir.circuit_forecaster import OptionalBackend
from ketfit.reservoir.estimators.circuit import CircuitReservoir
from ketfit.reservoir.estimators.forecaster import (
    DEFAULT_MAX_UPDATES,
    MAX_HORIZON,
    STATISTICS,
    ReservoirForecaster,
    check_level,
    check_series_shape,
    suggest_seasons,
)
from ketfit.reservoir.estimators.forecaster_engine import (
    MIN_TRAINING_STEPS,
    Seasons,
    create_default_reservoir,
)

__all__ = ["QUANTUM", "ForecastComparison", "compare", "prepare_comparison"]

# Tuning simulates about fifty density matrices over the full series.
MAX_QUBITS = 14

_DEFAULT_SHOTS = 10_000
_DEFAULT_QUBITS = 4
# With more training values, there are two repeats by default and no circuit is trained again.
_MAX_SHORT_SERIES_VALUES = 500


def compare(
    series: ArrayLike,
    horizon: int = 1,
    *,
    observed: ArrayLike | None = None,
    exog: ArrayLike | None = None,
    season: Seasons = None,
    usual_season: Seasons = None,
    level: float = 0.9,
    statistic: str = "median",
    shots: int = _DEFAULT_SHOTS,
    noise: DeviceNoise | None = None,
    backend: OptionalBackend | str = None,
    max_updates: int = DEFAULT_MAX_UPDATES,
    model: str | None = None,
    reservoir: UserReservoir | None = None,
    rivals: Sequence[str] = (),
    baselines: UserBaselines = (),
    n_qubits: int = _DEFAULT_QUBITS,
    device: str = "cpu",
    repeats: int | None = None,
    random_state: RandomState = None,
    progress: ProgressCallback = ignore_progress,
) -> ForecastComparison:
    """Score forecasts 1 to ``horizon`` steps ahead on the last quarter of ``series``.

    Every model is tuned and fitted on the earlier steps, and is not refitted as the origin moves.
    The verdict rests on the rows with finite shots, or on the noisy ones if ``noise`` or
    ``backend`` is given.

    Parameters
    ----------
    series : array, Series or DataFrame
        As for ``ReservoirForecaster.fit``. The baselines receive a missing value as the one before
        it, and it is not scored.
    observed : array or None
        Has the shape of ``series``, and is False at imputed values, which are not scored. Impute
        from earlier values only, or the future leaks into the backtest.
    exog : array, DataFrame or None
        Covariates that are known in advance, with a row for each step of ``series`` and then for
        each of the ``horizon`` steps. Every model that can use them receives them.
    season, usual_season : as for ``ReservoirForecaster``
    level : float
        Of the forecast's interval, and of those whose coverage is measured.
    statistic : {"median", "mean"}
        Which one ``forecast`` is. The backtest scores medians, which minimize its metric.
    shots : int
    noise : DeviceNoise or None
        What the circuit is trained and scored under. None is the calibration of ``backend``, or
        without it 0.5% two-qubit error, 1.5% readout error, T1 = 150 µs, T2 = 100 µs and 4 µs to
        measure and reset.
    backend : Qiskit backend, the name of one of IBM's fake backends, or None
        The circuits are also priced on it.
    max_updates : int
        The limit on the circuit's training. 0 omits that row and its baseline, a GRU.
    model : {"exact", "circuit"} or None
        Which quantum model forecasts. None is "circuit" if one is trained for a given ``noise`` or
        ``backend``, and else "exact".
    reservoir : QuantumReservoir, CircuitReservoir or None
        Replaces the default reservoirs in every quantum row. Its parameters are kept, including
        its shots and noise, except ``input_range``: the forecaster scales the inputs. A
        ``CircuitReservoir`` without ``weights`` is also trained. The echo state network has as
        many features.
    rivals : sequence of {"rnn", "lstm", "gru"}
        Further recurrent baselines.
    baselines : list of estimators, or a mapping from row names to them
        Each is a scikit-learn regressor, which is run on lags, or has ``fit(train)`` and
        ``backtest(later, horizon, origins)``, as ``ReservoirForecaster`` does. Both also receive
        ``exog``, as numbers, if ``fit`` has that parameter.
    n_qubits, device : of the default untrained reservoir
    repeats : int or None
        The seeds of every row that can decide the verdict. None is 3, or 2 above 500 training
        values.
    progress : callable
        Called from worker threads with a description, the tasks started and their total.
    """
    plan = prepare_comparison(
        series,
        horizon,
        observed=observed,
        exog=exog,
        season=season,
        usual_season=usual_season,
        level=level,
        statistic=statistic,
        shots=shots,
        noise=noise,
        backend=backend,
        max_updates=max_updates,
        model=model,
        reservoir=reservoir,
        rivals=rivals,
        baselines=baselines,
        n_qubits=n_qubits,
        device=device,
        repeats=repeats,
        random_state=random_state,
    )
    return run_comparison(plan, progress)


def prepare_comparison(
    series: ArrayLike,
    horizon: int,
    *,
    observed: ArrayLike | None,
    season: Seasons,
    usual_season: Seasons,
    level: float,
    shots: int,
    noise: DeviceNoise | None,
    backend: OptionalBackend | str,
    max_updates: int,
    model: str | None,
    reservoir: UserReservoir | None,
    rivals: Sequence[str],
    baselines: UserBaselines,
    n_qubits: int,
    device: str,
    repeats: int | None,
    random_state: RandomState,
    exog: ArrayLike | None = None,
    statistic: str = "median",
) -> ComparisonPlan:
    """Validate the arguments of :func:`compare` and split the series. Nothing is fitted."""
    check_integer("horizon", horizon, maximum=MAX_HORIZON)
    check_integer("shots", shots)
    check_integer("max_updates", max_updates, minimum=0)
    check_level(level)
    check_choice("statistic", statistic, STATISTICS)
    check_random_state(random_state)
    if model is not None:
        check_choice("model", model, ("exact", "circuit"))
    if check_integer("n_qubits", n_qubits, minimum=2) > MAX_QUBITS:
        raise ParameterError(
            f"A comparison tunes exact reservoirs of at most {MAX_QUBITS} qubits, got "
            f"n_qubits={n_qubits}. For more, set method='trajectories' in a study (ketfit sweep) "
            "or a QuantumReservoir.",
            "n_qubits",
        )
    requested_baselines = check_requested_baselines(rivals)
    inputs = read_inputs(series, observed, exog, horizon)
    split = split_series(inputs.values, inputs.observed, horizon, inputs.exog)
    if usual_season is None:
        usual_season = suggest_seasons(inputs.timeline.grid) or None
    is_short = split.train.size <= _MAX_SHORT_SERIES_VALUES
    seeds = list_repeat_seeds(resolve_seed(random_state), repeats, 3 if is_short else 2)
    default_reservoir = create_default_reservoir().set_params(n_qubits=n_qubits, device=device)
    template = ReservoirForecaster(
        default_reservoir,
        max_updates=max_updates or DEFAULT_MAX_UPDATES,
        season=season,
        usual_season=usual_season,
        horizon=horizon,
        random_state=seeds[0],
    )
    template.validate_parameters()
    check_series_shape(split.train[-template.max_steps :], season)

    backend = load_backend(backend)
    has_device = noise is not None or backend is not None
    if reservoir is not None:
        _check_reservoir_arguments(reservoir, shots, noise, backend, n_qubits, device)
        shots = reservoir.shots or shots
    if backend is not None and noise is None and getattr(reservoir, "noise", None) is None:
        noise = DeviceNoise.from_backend(backend)
    obstacle = _find_training_obstacle(reservoir, max_updates, len(split.train))
    if obstacle and (model == "circuit" or (has_device and reservoir is None)):
        raise ParameterError(
            f"The noise, backend or model that was given is for the trained circuit, but "
            f"{obstacle}, or omit that option.",
            "model",
        )
    if reservoir is None:
        rows = list_default_rows(template, shots, noise, not obstacle)
    else:
        rows = list_user_rows(template, reservoir, shots, noise, not obstacle)
    for row in rows:
        row.forecaster.validate_parameters()
    if not obstacle:
        requested_baselines.append("gru")
    is_circuit = model == "circuit" or (model is None and has_device and not obstacle)
    is_refitted = is_short or not is_circuit
    row_names = [row.name for row in rows] + [baseline.name for baseline in BASELINES]
    return ComparisonPlan(
        inputs=inputs,
        split=split,
        horizon=horizon,
        level=level,
        statistic=statistic,
        seeds=seeds,
        ablation=clone(template).set_params(n_candidates=0),
        quantum_rows=rows,
        forecasting_row=rows[-1 if is_circuit else 0],
        is_refitted=is_refitted,
        backend=backend,
        n_features=count_features(default_reservoir if reservoir is None else reservoir),
        requested_baselines=requested_baselines,
        user_baselines=check_user_baselines(baselines, row_names, ("backtest", "predict")),
        notes=_list_notes(split, horizon, is_refitted),
    )


def _check_reservoir_arguments(
    reservoir: UserReservoir,
    shots: int,
    noise: DeviceNoise | None,
    backend: OptionalBackend,
    n_qubits: int,
    device: str,
) -> None:
    """Reject an argument that ``reservoir`` contradicts, or that would have no effect on it."""
    check_user_reservoir(reservoir)
    is_circuit = isinstance(reservoir, CircuitReservoir)
    if not is_circuit and (noise is not None or backend is not None):
        raise ParameterError(
            "noise and backend need a CircuitReservoir, got a QuantumReservoir. Set its own "
            "dephasing, damping, depolarising and readout_error instead.",
            "noise" if backend is None else "backend",
            "reservoir",
        )
    arguments = [
        ("shots", shots, _DEFAULT_SHOTS, reservoir.shots or shots),
        ("noise", noise, None, getattr(reservoir, "noise", None) or noise),
        ("n_qubits", n_qubits, _DEFAULT_QUBITS, reservoir.n_qubits),
        ("device", device, "cpu", getattr(reservoir, "device", "cpu")),
    ]
    for name, value, default, reservoir_value in arguments:
        if value not in (default, reservoir_value):
            raise ParameterError(
                f"{name}={value!r} contradicts the reservoir's {reservoir_value!r}. Omit {name}.",
                name,
                "reservoir",
            )


def _find_training_obstacle(
    reservoir: UserReservoir | None, max_updates: int, n_steps: int
) -> str | None:
    """Return why no circuit is trained, and the remedy, or None if one is."""
    if reservoir is not None and not isinstance(reservoir, CircuitReservoir):
        return "reservoir is a QuantumReservoir. Pass a CircuitReservoir"
    if reservoir is not None and reservoir.weights is not None:
        return "reservoir is already trained. Set its weights to None"
    if n_steps < MIN_TRAINING_STEPS:
        return (
            f"that needs {MIN_TRAINING_STEPS} steps before the backtest, got {n_steps:,}. "
            "Use a longer series"
        )
    return None if max_updates else "its limit on updates is 0. Raise that limit"


def _list_notes(split: BacktestSplit, horizon: int, is_refitted: bool) -> list[str]:
    notes = []
    if len(split.train) < MIN_TRAINING_STEPS:
        notes.append("The series is too short to train a circuit reservoir.")
    if split.horizon < horizon:
        notes.append(f"The series is too short to backtest more than {split.horizon} steps ahead.")
    if not split.has_independent_folds:
        notes.append(
            "The backtest's forecasts overlap too much to test a difference. Use a shorter horizon."
        )
    if not is_refitted:
        notes.append(
            "The circuit that forecasts is the backtested one. It has observed the held-out "
            "steps, but was not trained on them."
        )
    return notes
