"""Benchmark jobs of quantum neurons and their networks.

No library has this network, so its peer is scikit-learn's MLP with the same layers, on standardized
data, at the learning rate at which that converges soonest. ketfit must score as well on test rows.
"""

from copy import deepcopy
from functools import partial

import numpy as np
import pandas as pd
from numpy.polynomial.chebyshev import chebval
from sklearn.metrics import accuracy_score, r2_score
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler
lazy import pennylane as qml
lazy import torch
lazy from qiskit.result import sampled_expectation_value

import ketfit
from benchmarks.harness.jobs import Benchmark, create_accessor_benchmarks, register_job

PEERS_AND_METRICS = {
    ketfit.QuantumMLPRegressor: (MLPRegressor, r2_score),
    ketfit.QuantumMLPClassifier: (MLPClassifier, accuracy_score),
}
REGRESSOR, CLASSIFIER = PEERS_AND_METRICS
N_TEST_ROWS = 2000
SCORE_MARGIN = 0.05
POLYNOMIAL_LIMIT = (
    "Beside the same matrix products, in float64, each neuron takes a cosine and a polynomial of "
    "degree 13 where scikit-learn's takes a ReLU."
)
LONGER_TRAINING_LIMIT = (
    "It trains for longer than scikit-learn's early stopping does, to a higher accuracy."
)
FIRST_LAYER_LIMIT = (
    "In both libraries, most of an update is gathering rows and the first layer's products."
)
VALIDATION_LIMIT = "A call of a few microseconds is mostly the validation of its arguments."


def generate_table(n_rows, n_columns, n_classes, rng):
    """Return standardized columns, and clustered classes or a noisy nonlinear target."""
    X = rng.normal(size=(n_rows, n_columns))
    if n_classes:
        n_clusters = 2 * n_classes
        y = rng.integers(n_clusters, size=n_rows)
        X += 5 / np.sqrt(n_columns) * rng.normal(size=(n_clusters, n_columns))[y]
        return X / X.std(axis=0), y % n_classes
    a, b, c = rng.normal(size=(3, n_columns)) @ X.T / np.sqrt(n_columns)
    y = a + np.sin(b) + 0.3 * np.abs(c) + 0.3 * rng.normal(size=n_rows)
    return X, y / y.std()


def create_network_benchmarks(
    model_class,
    size,
    rng,
    methods,
    *,
    fit_limit="",
    n_columns=10,
    n_classes=3,
    convert=np.asarray,
    **parameters,
):
    X, y = generate_table(
        size + N_TEST_ROWS, n_columns, n_classes * (model_class is CLASSIFIER), rng
    )
    X_test = convert(X[size:])
    y_test = y[size:]
    X = convert(X[:size])
    y = y[:size]
    peer_class, metric = PEERS_AND_METRICS[model_class]
    model = model_class(random_state=0, **parameters)
    # Early stopping, and larger batches for more rows, make the peer as fast as it can be.
    peer = peer_class(
        hidden_layer_sizes=(16, 16),
        learning_rate_init=0.01,
        max_iter=1000,
        random_state=0,
        early_stopping=True,
        batch_size=min(size // 2, 200 + size // 50),
    )
    yield Benchmark(
        f"{model_class.__name__}.fit",
        partial(model.fit, X, y),
        {"scikit-learn's MLP": partial(peer.fit, X, y)},
        lambda actual, expected: (
            actual.score(X_test, y_test) > expected.score(X_test, y_test) - SCORE_MARGIN
        ),
        limit=fit_limit,
    )
    peer.fit(X, y)

    def compute_score(predictions):
        return metric(y, predictions.argmax(axis=1) if predictions.ndim == 2 else predictions)

    for method in methods:
        call = partial(getattr(model, method), X)
        peers = {"scikit-learn's MLP": partial(getattr(peer, method), X)}
        if model.shots:  # it samples a binomial count for each neuron and row
            probabilities = rng.random(size * model.cost().circuits)
            baselines = {
                "NumPy's binomial draws": partial(rng.binomial, model.shots, probabilities)
            }
            yield Benchmark(f"{model_class.__name__}.{method}", call, baselines=baselines)
        else:
            yield Benchmark(
                f"{model_class.__name__}.{method}",
                call,
                peers,
                lambda actual, expected: compute_score(actual) > compute_score(expected) - 0.1,
                limit=POLYNOMIAL_LIMIT,
            )


@register_job("10 columns", "rows", small=500, large=50_000)
def benchmark_networks(size, rng):
    yield from create_network_benchmarks(REGRESSOR, size, rng, ["predict"])
    yield from create_network_benchmarks(CLASSIFIER, size, rng, ["predict", "predict_proba"])


@register_job("1,000 shots, 10 columns", "rows", small=500, large=50_000)
def benchmark_shots(size, rng):
    yield from create_network_benchmarks(CLASSIFIER, size, rng, ["predict"], shots=1000)


@register_job("300 columns", "rows", small=2_000, large=20_000)
def benchmark_wide(size, rng):
    yield from create_network_benchmarks(
        CLASSIFIER, size, rng, ["predict"], n_columns=300, fit_limit=FIRST_LAYER_LIMIT
    )


@register_job("30 classes, 20 columns", "rows", small=2_000, large=30_000)
def benchmark_many_classes(size, rng):
    yield from create_network_benchmarks(
        CLASSIFIER,
        size,
        rng,
        ["predict_proba"],
        n_columns=20,
        n_classes=30,
        fit_limit=LONGER_TRAINING_LIMIT,
    )


def as_frame(X):
    return pd.DataFrame(X).add_prefix("x")


def as_read_only_float32(X):
    X = X.astype(np.float32)
    X.flags.writeable = False
    return X


@register_job("data frame, 10 columns", "rows", small=500, large=50_000)
def benchmark_frame(size, rng):
    yield from create_network_benchmarks(REGRESSOR, size, rng, ["predict"], convert=as_frame)


@register_job("read-only float32, 10 columns", "rows", small=500, large=50_000)
def benchmark_single(size, rng):
    yield from create_network_benchmarks(
        REGRESSOR, size, rng, ["predict"], convert=as_read_only_float32
    )


@register_job("one row", "columns", small=4, large=200)
def benchmark_one_row(size, rng):
    for model_class, convert in ((REGRESSOR, as_frame), (CLASSIFIER, np.asarray)):
        X, y = generate_table(2000, size, 3 * (model_class is CLASSIFIER), rng)
        X = convert(X)
        model = model_class(random_state=0).fit(X, y)
        peer = PEERS_AND_METRICS[model_class][0](
            hidden_layer_sizes=(16, 16), early_stopping=True, random_state=0
        ).fit(X, y)
        for method in ["predict", "predict_proba"][: 1 + (model_class is CLASSIFIER)]:
            yield Benchmark(
                f"{model_class.__name__}.{method}",
                partial(getattr(model, method), X[:1]),
                baselines={"scikit-learn's MLP": partial(getattr(peer, method), X[:1])},
            )


def create_rebuild_baseline(circuits):
    """Return a baseline that appends the same gates one by one, by Qiskit's fastest method."""

    def rebuild_circuits():
        for circuit in circuits:
            copy = circuit.copy_empty_like()
            for instruction in circuit.data:
                copy._append(instruction)

    return {"Qiskit, appending its gates": rebuild_circuits}


@register_job("two layers of 16, 100 rows", "columns", small=4, large=120)
def benchmark_network_circuits(size, rng):
    for model_class in PEERS_AND_METRICS:
        X, y = generate_table(100, size, 3 * (model_class is CLASSIFIER), rng)
        model = model_class(random_state=0).fit(X, y)
        name = model_class.__name__
        scaler = StandardScaler().fit(X)
        yield Benchmark(
            f"{name}.scale_inputs",
            partial(model.scale_inputs, X),
            {"StandardScaler": partial(scaler.transform, X)},
            lambda actual, expected: np.allclose(actual * np.sqrt(size), expected),
        )
        yield from create_accessor_benchmarks(
            model, cost=model.cost, neurons=model.neurons, portable_params=model.portable_params
        )
        layers = deepcopy(model).neurons()  # so that the model builds its own circuits
        circuits = [
            neuron.to_qiskit(np.zeros(len(neuron.weights))) for row in layers for neuron in row
        ]
        yield Benchmark(
            f"{name}.to_qiskit",
            partial(model.to_qiskit, X[0]),
            baselines=create_rebuild_baseline(circuits),
        )
        templates = [row[0].template() for row in layers]
        yield Benchmark(
            f"{name}.batches",
            partial(model.batches, X),
            baselines=create_rebuild_baseline(templates),
        )


def create_pennylane_logits(model):
    """Return a function of weights and standardized rows, which broadcasts over the rows."""
    n_layers, n_rotations, n_qubits = model.weights_.shape
    columns = np.resize(np.arange(model.n_features_in_), model.weights_.shape)

    @qml.qnode(qml.device("default.qubit", wires=n_qubits), diff_method="backprop")
    def run_circuit(angles):
        for layer in range(n_layers):
            for qubit in range(n_qubits - 1 if layer else 0):
                qml.CZ([qubit, qubit + 1])
            for k, qubit in np.ndindex(n_rotations, n_qubits):
                (qml.RZ if k % 2 else qml.RY)(angles[:, layer, k, qubit], qubit)
        return [qml.expval(qml.Z(qubit)) for qubit in range(n_qubits)]

    biases, coef, intercept = map(torch.tensor, (model.biases_, model.coef_, model.intercept_))

    def compute_logits(weights, inputs):
        z_values = torch.stack(run_circuit(inputs[:, columns] * weights + biases), 1)
        return z_values @ coef.T + intercept

    return compute_logits


@register_job("4 qubits, 8 layers, 8 columns", "rows", small=500, large=20_000)
def benchmark_variational_classifier(size, rng):
    X, y = generate_table(size, 8, 3, rng)
    model = ketfit.VariationalClassifier(random_state=0).fit(X, y)
    inputs = torch.tensor((X - model.input_mean_) / model.input_scale_)
    logits = create_pennylane_logits(model)
    weights = torch.tensor(model.weights_, requires_grad=True)

    def compute_probabilities():
        with torch.no_grad():
            return logits(weights, inputs).softmax(dim=1).numpy()

    def compute_gradients():
        for _ in range(10):
            logits(weights, inputs[: model.batch_size]).var().backward()

    yield Benchmark(
        "VariationalClassifier.fit",
        partial(model.fit, X, y),
        baselines={"PennyLane on PyTorch, the gradients of 10 updates only": compute_gradients},
    )
    yield Benchmark(
        "VariationalClassifier.predict_proba",
        partial(model.predict_proba, X),
        {"PennyLane on PyTorch": lambda: compute_probabilities()},
        np.allclose,
    )
    yield Benchmark(
        "VariationalClassifier.predict",
        partial(model.predict, X),
        {"PennyLane on PyTorch": lambda: compute_probabilities().argmax(axis=1)},
        np.array_equal,
    )
    baselines = create_rebuild_baseline([model.to_qiskit(X[0])])
    yield Benchmark(
        "VariationalClassifier.to_qiskit", partial(model.to_qiskit, X[0]), baselines=baselines
    )
    yield Benchmark("VariationalClassifier.batches", partial(model.batches, X), baselines=baselines)


def create_neuron(n_inputs, rng, **parameters):
    return ketfit.QuantumNeuron(rng.uniform(-1, 1, n_inputs), 0.1, gain=2, degree=7, **parameters)


def create_call_benchmark(neuron, x, limit):
    coefficients = neuron.polynomial.chebyshev
    weights = neuron.weights
    return Benchmark(
        "QuantumNeuron.__call__",
        partial(neuron, x),
        {"NumPy": lambda: chebval((x @ weights + neuron.bias) / (len(weights) + 1), coefficients)},
        np.allclose,
        limit=limit,
    )


@register_job("12 inputs", "rows", small=100, large=300_000)
def benchmark_neuron_rows(size, rng):
    neuron = create_neuron(12, rng)
    x = rng.uniform(-1, 1, (size, 12))
    yield create_call_benchmark(neuron, x, "Both sides read the rows from memory once.")
    states = rng.random((2, size, 15))
    yield Benchmark(
        "QuantumNeuron.angles",
        partial(neuron.angles, x),
        baselines={"as many of NumPy's arctan2": partial(np.arctan2, *states)},
    )
    yield Benchmark(
        "QuantumNeuron.shots_for",
        partial(neuron.shots_for, 0.01, x),
        baselines={"calling it": partial(neuron, x)},
    )


@register_job("1,000 shots, 12 inputs", "rows", small=100, large=300_000)
def benchmark_neuron_shots(size, rng):
    neuron = create_neuron(12, rng, shots=1000, random_state=0)
    x = rng.uniform(-1, 1, (size, 12))
    sample_binomial = partial(rng.binomial, 1000, rng.uniform(0.2, 0.8, size))
    yield Benchmark(
        "QuantumNeuron.__call__",
        partial(neuron, x),
        baselines={"NumPy's binomial draws": sample_binomial},
    )


@register_job("one input", "weights", small=4, large=1_000)
def benchmark_neuron_circuits(size, rng):
    neuron = create_neuron(size, rng)
    x = rng.uniform(-1, 1, size)
    yield create_call_benchmark(neuron, x, VALIDATION_LIMIT)
    other_neuron = create_neuron(size, rng)  # so that the first calls of neuron are cold
    for name, arguments, circuit in [
        ("to_qiskit", [x], other_neuron.to_qiskit(x)),
        ("template", [], other_neuron.template()),
        ("amplitude_circuit", [x], other_neuron.amplitude_circuit(x)[0]),
    ]:
        call = partial(getattr(neuron, name), *arguments)
        yield Benchmark(f"QuantumNeuron.{name}", call, baselines=create_rebuild_baseline([circuit]))
    width = neuron.n_qubits
    counts = {f"{k:0{width}b}": int(n) for k, n in enumerate(rng.integers(1, 99, 2**width))}
    low, high = (neuron.decode({bit: 1}) for bit in "10")
    yield Benchmark(
        "QuantumNeuron.decode",
        partial(neuron.decode, counts),
        {"Qiskit": partial(sampled_expectation_value, counts, "Z".ljust(width, "I"))},
        lambda actual, expected: np.isclose(actual, (high + low + (high - low) * expected) / 2),
        limit="It checks every key and count, from Python, where Qiskit sums them in Rust.",
    )
    yield from create_accessor_benchmarks(neuron, portable_params=neuron.portable_params)
