"""Reservoirs, their readouts and their classical baselines."""

from copy import copy

import numpy as np
import pandas as pd
lazy import qutip
lazy import torch
lazy from reservoirpy.nodes import Reservoir
lazy from scipy.signal import lfilter
lazy from scipy.sparse import csr_array
lazy from sklearn.base import clone
lazy from sklearn.linear_model import Ridge
lazy from sklearn.metrics import r2_score
lazy from statsmodels.tsa.exponential_smoothing.ets import ETSModel
lazy from statsmodels.tsa.statespace.sarimax import SARIMAX

import ketfit
from benchmarks.harness.jobs import Benchmark, create_accessor_benchmarks, register_job
from benchmarks.reservoir.feature_map.speed import run_expm_multiply
from benchmarks.reservoir.peers import build_aer_circuit_run, build_qutip_loop
from ketfit.reservoir.circuit_forecaster import DEFAULT_NOISE

EIGENVALUE_LIMIT = "Both sides spend their time in one LAPACK decomposition."
VALIDATION_LIMIT = "Checking the input and the state takes some tens of microseconds per call."


def create_closeness_check(tolerance=1e-9):
    return lambda actual, expected: np.allclose(actual, expected, atol=tolerance, rtol=0)


def create_reservoir(n_qubits=5, **parameters):
    defaults = {"virtual_nodes": 4, "disorder": 0.5, "input_range": (-1, 1), "random_state": 1}
    return ketfit.QuantumReservoir(n_qubits, **defaults | parameters)


def compute_delayed_product(u):
    return np.roll(u, 1) * np.roll(u, 2) + np.roll(u, 3)


@register_job("one read-only series, 5 qubits", "steps", small=50, large=5_000)
def benchmark_series(size, rng):
    u = rng.uniform(-1, 1, size)
    u.flags.writeable = False
    model = create_reservoir()
    loop = build_qutip_loop(create_reservoir().fit(u))
    yield Benchmark(
        "QuantumReservoir.fit",
        lambda: model.fit(u),
        baselines={"QuTiP's set-up": lambda: build_qutip_loop(model)},
    )
    peer = {"QuTiP": lambda: loop(u)}
    yield Benchmark(
        "QuantumReservoir.transform", lambda: model.transform(u), peer, create_closeness_check()
    )
    yield Benchmark(
        "QuantumReservoir.stream", lambda: model.stream(u)[0], peer, create_closeness_check()
    )
    yield Benchmark(
        "QuantumReservoir.transform_with_errors",
        lambda: model.transform_with_errors(u)[0],
        peer,
        create_closeness_check(),
    )
    yield Benchmark(
        "QuantumReservoir.fit_transform",
        lambda: model.fit_transform(u),
        {"QuTiP": lambda: build_qutip_loop(model)(u)},
        create_closeness_check(),
    )
    yield Benchmark(
        "QuantumReservoir.forgetting_curve",
        lambda: model.forgetting_curve(u),
        baselines={"QuTiP, one start": peer["QuTiP"]},
    )
    yield from create_accessor_benchmarks(
        model,
        draw_settings=lambda: model.draw_settings(rng),
        get_feature_names_out=model.get_feature_names_out,
        hamiltonian_matrix=model.hamiltonian_matrix,
        without_entanglement=model.without_entanglement,
    )


@register_job("sequences of 2 to 8 steps", "sequences", small=10, large=1_000)
def benchmark_short_sequences(size, rng):
    sequences = [rng.uniform(-1, 1, n) for n in rng.integers(2, 9, size)]
    model = create_reservoir().fit(sequences)
    loop = build_qutip_loop(model)
    yield Benchmark(
        "QuantumReservoir.transform",
        lambda: model.transform(sequences),
        {"QuTiP": lambda: [loop(item) for item in sequences]},
        lambda actual, expected: create_closeness_check()(np.vstack(actual), np.vstack(expected)),
    )


@register_job("one step a call", "calls", small=10, large=1_000)
def benchmark_one_step(size, rng):
    u = rng.uniform(-1, 1, (size, 1))

    def stream_steps(model):
        state = None
        for t in range(size):
            features, state = model.stream(u[t : t + 1], state)
        return features[0]

    model = create_reservoir().fit(u)
    loop = build_qutip_loop(model)
    yield Benchmark(
        "QuantumReservoir.stream",
        lambda: stream_steps(model),
        {"QuTiP": lambda: loop(u[:, 0])[-1]},
        create_closeness_check(),
        limit=VALIDATION_LIMIT,
    )
    network = ketfit.EchoStateNetwork(100, input_range=(-1, 1), random_state=1).fit(u)
    node = Reservoir(W=network.weights_, Win=network.input_weights_, bias=network.bias_)
    node.step(u[0])

    def step_peer():
        node.reset()
        return [node.step(value) for value in u][-1]

    yield Benchmark(
        "EchoStateNetwork.stream",
        lambda: stream_steps(network),
        {"reservoirpy": step_peer},
        create_closeness_check(),
        limit=VALIDATION_LIMIT,
    )


@register_job("1,000 shots, 7 qubits", "steps", small=10, large=300)
def benchmark_shots(size, rng):
    u = rng.uniform(-1, 1, size)
    model = create_reservoir(7, shots=1000).fit(u)
    loop = build_qutip_loop(model, shots=1000)
    yield Benchmark(
        "QuantumReservoir.transform",
        lambda: model.transform(u),
        {"QuTiP": lambda: loop(u)},
        create_closeness_check(7 * np.sqrt(2 / 1000)),
    )


@register_job("feedback", "steps", small=20, large=2_000)
def benchmark_feedback(size, rng):
    u = rng.uniform(-1, 1, size)
    model = create_reservoir(feedback=0.2).fit(u)
    loop = build_qutip_loop(model)
    yield Benchmark(
        "QuantumReservoir.transform",
        lambda: model.transform(u),
        {"QuTiP": lambda: loop(u)},
        create_closeness_check(),
    )


@register_job("field encoding, damping layer", "steps", small=10, large=500)
def benchmark_field(size, rng):
    u = rng.uniform(-1, 1, size)
    model = create_reservoir(
        encoding="field", damping=0.1, noise_model="layer", drive_bias=0.0, virtual_nodes=1
    ).fit(u)
    decay = qutip.lindblad_dissipator(np.sqrt(model.damping) * qutip.destroy(2))
    loop = build_qutip_loop(model, (model.time * decay).expm())
    yield Benchmark(
        "QuantumReservoir.transform",
        lambda: model.transform(u),
        {"QuTiP": lambda: loop(u)},
        create_closeness_check(),
    )


@register_job("pandas, float32, 8 qubits", "steps", small=5, large=100)
def benchmark_single_precision(size, rng):
    frame = pd.DataFrame({"u": rng.uniform(-1, 1, size).astype(np.float32)})
    model = create_reservoir(8, dtype="float32").fit(frame)
    loop = build_qutip_loop(model)
    yield Benchmark(
        "QuantumReservoir.transform",
        lambda: model.transform(frame),
        baselines={"QuTiP, in float64": lambda: loop(frame["u"].to_numpy(float))},
    )


@register_job("one series, 200 units", "steps", small=100, large=20_000)
def benchmark_network(size, rng):
    u = rng.uniform(-1, 1, (size, 1))
    model = ketfit.EchoStateNetwork(200, input_range=(-1, 1), random_state=1)

    def initialize_peer():
        node = Reservoir(200, sr=model.spectral_radius, rc_connectivity=1 - model.sparsity, seed=1)
        node.initialize(u)
        return node.W.toarray()

    def compute_spectral_radius(weights):
        return np.abs(np.linalg.eigvals(weights)).max()

    yield Benchmark(
        "EchoStateNetwork.fit",
        lambda: model.fit(u).weights_,
        {"reservoirpy": initialize_peer},
        lambda actual, expected: np.isclose(
            compute_spectral_radius(actual), compute_spectral_radius(expected), rtol=0.05
        ),
        limit=EIGENVALUE_LIMIT,
    )
    node = Reservoir(W=csr_array(model.weights_), Win=model.input_weights_, bias=model.bias_)
    node.run(u[:1])

    def run_peer():
        node.reset()
        return node.run(u)

    peer = {"reservoirpy": run_peer}
    yield Benchmark(
        "EchoStateNetwork.transform", lambda: model.transform(u), peer, create_closeness_check()
    )
    yield Benchmark(
        "EchoStateNetwork.stream", lambda: model.stream(u)[0], peer, create_closeness_check()
    )
    yield Benchmark(
        "EchoStateNetwork.fit_transform",
        lambda: model.fit_transform(u),
        baselines={"reservoirpy": lambda: (initialize_peer(), run_peer())},
    )
    yield Benchmark(
        "EchoStateNetwork.forgetting_curve",
        lambda: model.forgetting_curve(u),
        baselines={"reservoirpy, one start": run_peer},
    )
    yield from create_accessor_benchmarks(
        model,
        draw_settings=lambda: model.draw_settings(rng),
        get_feature_names_out=model.get_feature_names_out,
    )


@register_job("one series, 5 qubits", "steps", small=100, large=3_000)
def benchmark_regressor(size, rng):
    u = rng.uniform(-1, 1, size)
    y = compute_delayed_product(u)
    model = ketfit.ReservoirRegressor(create_reservoir(), alpha=1e-3, washout=10)
    ridge = Ridge(1e-3)
    name = "QuTiP, scikit-learn"

    def fit_peer():
        return ridge.fit(build_qutip_loop(model.reservoir_)(u)[10:], y[10:]).coef_

    def fit_in_ten_chunks():
        online = ketfit.ReservoirRegressor(create_reservoir(), alpha=1e-3, washout=10)
        for inputs, targets in zip(np.split(u, 10), np.split(y, 10), strict=True):
            online.partial_fit(inputs, targets)
        return online.coef_

    yield Benchmark(
        "ReservoirRegressor.fit",
        lambda: model.fit(u, y).coef_,
        {name: fit_peer},
        create_closeness_check(1e-6),
    )
    yield Benchmark(
        "ReservoirRegressor.partial_fit",
        fit_in_ten_chunks,
        {name: fit_peer},
        create_closeness_check(1e-6),
    )
    loop = build_qutip_loop(model.reservoir_)
    fit_peer()
    peer = {name: lambda: ridge.predict(loop(u))}
    yield Benchmark(
        "ReservoirRegressor.predict", lambda: model.predict(u), peer, create_closeness_check(1e-6)
    )
    yield Benchmark(
        "ReservoirRegressor.stream", lambda: model.stream(u)[0], peer, create_closeness_check(1e-6)
    )
    yield Benchmark(
        "ReservoirRegressor.score",
        lambda: model.score(u, y),
        {name: lambda: ridge.score(loop(u)[10:], y[10:])},
        create_closeness_check(1e-6),
    )
    yield from create_accessor_benchmarks(model, reset_state=model.reset_state)


@register_job("sequences of 10 steps", "sequences", small=20, large=400)
def benchmark_classifier(size, rng):
    X = rng.uniform(-1, 1, (size, 10))
    y = X[:, -3] > np.median(X[:, -3])
    model = ketfit.ReservoirClassifier(create_reservoir())
    loop = build_qutip_loop(create_reservoir().fit(X.ravel()))
    features = {"QuTiP, features alone": lambda: [loop(row) for row in X]}
    yield Benchmark("ReservoirClassifier.fit", lambda: model.fit(X, y), baselines=features)
    yield Benchmark("ReservoirClassifier.predict", lambda: model.predict(X), baselines=features)
    yield Benchmark(
        "ReservoirClassifier.predict_proba", lambda: model.predict_proba(X), baselines=features
    )


@register_job("a seasonal series", "steps", small=120, large=5_000)
def benchmark_forecaster(size, rng):
    steps = np.arange(size + size // 4)
    innovations = rng.normal(size=len(steps))
    values = lfilter([1], [1, -0.7], innovations + 0.5 * np.roll(innovations, 1) ** 2)
    train, new_values = np.split(values + 3 * np.sin(steps * np.pi / 6), [size])
    model = ketfit.ReservoirForecaster(random_state=1)

    def fit_sarimax():
        return SARIMAX(train, order=(2, 0, 1), seasonal_order=(1, 0, 0, 12)).fit(disp=False)

    def create_benchmark(method, run_ketfit, run_baseline):
        return Benchmark(
            f"ReservoirForecaster.{method}",
            run_ketfit,
            baselines={"statsmodels' SARIMAX": run_baseline},
        )

    yield create_benchmark("fit", lambda: model.fit(train), fit_sarimax)
    baseline = fit_sarimax()
    yield create_benchmark("forecast", lambda: model.forecast(12), lambda: baseline.forecast(12))
    yield create_benchmark(
        "forecast_interval",
        lambda: model.forecast_interval(12),
        lambda: baseline.get_forecast(12).conf_int(0.1),
    )

    def predict_one_step():
        return baseline.extend(new_values).fittedvalues

    yield create_benchmark(
        "rolling_forecast", lambda: model.rolling_forecast(new_values), predict_one_step
    )
    yield create_benchmark("backtest", lambda: model.backtest(new_values, 1), predict_one_step)
    yield create_benchmark(
        "forecast_frame",
        lambda: model.forecast_frame(12),
        lambda: baseline.get_forecast(12).summary_frame(alpha=0.1),
    )
    yield create_benchmark(
        "backtest_interval",
        lambda: model.backtest_interval(new_values, 1),
        lambda: baseline.extend(new_values).get_prediction().conf_int(0.1),
    )
    yield create_benchmark(
        "score",
        lambda: model.score(new_values),
        lambda: np.abs(baseline.forecast(len(new_values)) - new_values).mean(),
    )
    yield create_benchmark("update", lambda: model.update(new_values), predict_one_step)


@register_job("96 months each, in long format", "series", small=3, large=100)
def benchmark_panel(size, rng):
    months = pd.period_range("2015-01", periods=108, freq="M").to_timestamp()
    season = np.sin(np.arange(108) * np.pi / 6 + rng.uniform(0, 6, (size, 1)))
    values = 100 + 10 * season + rng.normal(size=(size, 108)).cumsum(axis=1)
    table = pd.DataFrame(
        {"id": np.arange(size).repeat(108), "time": np.tile(months, size), "value": values.ravel()}
    )
    is_training = table["time"] < months[96]
    train, later = table[is_training], table[~is_training]
    model = ketfit.PanelForecaster(random_state=1)

    def fit_smoothers():
        return [
            ETSModel(pd.Series(row[:96]), trend="add", seasonal="add", seasonal_periods=12).fit(
                disp=False
            )
            for row in values
        ]

    def create_benchmark(method, run_ketfit, run_baseline):
        return Benchmark(
            f"PanelForecaster.{method}",
            run_ketfit,
            baselines={"statsmodels' ETS, one form": run_baseline},
        )

    yield create_benchmark("fit", lambda: model.fit(train), fit_smoothers)
    smoothers = fit_smoothers()
    yield create_benchmark(
        "forecast_frame",
        lambda: model.forecast_frame(12),
        lambda: [fit.get_prediction(96, 107).summary_frame(alpha=0.1) for fit in smoothers],
    )
    yield create_benchmark(
        "score",
        lambda: model.score(later),
        lambda: np.abs([fit.forecast(12) for fit in smoothers] - values[:, 96:]).mean(),
    )
    yield create_benchmark(
        "update",
        lambda: copy(model).update(later),
        lambda: [fit.model.smooth(fit.params) for fit in smoothers],
    )


@register_job("one series, an LSTM of 10 units", "steps", small=200, large=20_000)
def benchmark_recurrent(size, rng):
    u = rng.uniform(-1, 1, size)
    y = compute_delayed_product(u)
    model = ketfit.RecurrentRegressor(n_epochs=30, validation_fraction=0, random_state=1)
    cell = torch.nn.LSTM(1, 10)
    output = torch.nn.Linear(10, 1)
    batch_size = min(size // 40, 16)
    x, target = (
        torch.tensor(a, dtype=torch.float32).reshape(batch_size, -1, 1).transpose(0, 1)
        for a in (u, y)
    )

    def train_peer():
        optimizer = torch.optim.Adam([*cell.parameters(), *output.parameters()], 0.02, fused=True)
        for _ in range(30):
            state = None
            for inputs, targets in zip(x.split(100), target.split(100), strict=True):
                hidden, state = cell(inputs, state)
                state = tuple(item.detach() for item in state)
                optimizer.zero_grad()
                torch.nn.functional.mse_loss(output(hidden), targets).backward()
                optimizer.step()

    yield Benchmark(
        "RecurrentRegressor.fit",
        lambda: model.fit(u, y),
        baselines={"a bare PyTorch loop": train_peer},
    )
    network = torch.nn.ModuleDict({"cell": cell, "output": output}).double()
    network.load_state_dict({name: torch.tensor(w) for name, w in model.weights_.items()})

    @torch.inference_mode()
    def predict_peer():
        mean, scale = model.input_scaling_
        hidden = cell(torch.tensor((u[:, None] - mean) / scale))[0]
        return output(hidden).numpy()[:, 0] * model.target_scaling_[1] + model.target_scaling_[0]

    for method, run_ketfit, run_peer in [
        ("predict", lambda: model.predict(u), predict_peer),
        ("stream", lambda: model.stream(u)[0], predict_peer),
        ("score", lambda: model.score(u, y), lambda: r2_score(y, predict_peer())),
    ]:
        yield Benchmark(
            f"RecurrentRegressor.{method}",
            run_ketfit,
            {"PyTorch": run_peer},
            create_closeness_check(),
        )


@register_job("12 noisy copies of 4 qubits", "steps", small=10, large=100)
def benchmark_circuit(size, rng):
    u = rng.uniform(-1, 1, size)
    model = ketfit.CircuitReservoir(input_range=(-1, 1), noise=DEFAULT_NOISE, random_state=1)
    peer = {"Aer": build_aer_circuit_run(clone(model).fit(u), u)}
    baseline = {"Aer, one run": peer["Aer"]}
    yield Benchmark("CircuitReservoir.fit", lambda: model.fit(u), baselines=baseline)
    for name, call in {
        "transform": lambda: model.transform(u),
        "stream": lambda: model.stream(u)[0],
        "transform_with_errors": lambda: model.transform_with_errors(u)[0],
        "fit_transform": lambda: model.fit_transform(u),
    }.items():
        yield Benchmark(f"CircuitReservoir.{name}", call, peer, create_closeness_check())
    for name in ("forgetting_curve", "to_qiskit", "batches"):
        call = getattr(model, name)
        yield Benchmark(f"CircuitReservoir.{name}", lambda: call(u), baselines=baseline)
    yield from create_accessor_benchmarks(
        model,
        draw_settings=lambda: model.draw_settings(rng),
        get_feature_names_out=model.get_feature_names_out,
        to_aer=model.to_aer,
    )


@register_job("20 columns as the detunings of 8 atoms", "rows", small=20, large=500)
def benchmark_feature_map(size, rng):
    X = rng.normal(size=(size, 20))
    model = ketfit.QuantumFeatureMap(encoding="field", random_state=1)
    peer = {"SciPy": lambda: run_expm_multiply(model, X, block_size=32)}
    model.fit(X)
    yield Benchmark("QuantumFeatureMap.fit", lambda: model.fit(X), baselines=peer)
    for name in ("transform", "fit_transform"):
        call = getattr(model, name)
        yield Benchmark(
            f"QuantumFeatureMap.{name}", lambda: call(X), peer, create_closeness_check()
        )
    yield from create_accessor_benchmarks(model, get_feature_names_out=model.get_feature_names_out)
