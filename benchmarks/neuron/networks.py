"""Time the phase solver beside pyqsp, and the networks beside scikit-learn's.

    python -m benchmarks.neuron.networks [phases] [networks] [large]

Everything runs in float64 on one thread. ketfit and its peers are timed alternately.
"""

import argparse
import contextlib
import io
import tracemalloc
from functools import partial

import numpy as np
from sklearn import datasets
from sklearn.base import clone
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
lazy from pyqsp.sym_qsp_opt import newton_solver

from benchmarks.harness.timing import measure_best_times, time_call
from ketfit import QuantumMLPClassifier, QuantumMLPRegressor, QuantumNeuron
from ketfit._core.parallel.threads import limit_threads
from ketfit.neuron import approximate, solve_phases
from ketfit.neuron.core.approximation.series import find_series_range


def compute_phase_error(phases, coefficients):
    """Evaluate the sequence in extended precision, at random points, and return its error."""
    t = np.random.default_rng(0).uniform(0, np.pi, 2000).astype(np.longdouble)
    upper = np.ones_like(t) + 0j
    lower = np.zeros_like(t)
    w = np.exp(1j * t)
    for h in np.concatenate([phases, phases[-2::-1]]).astype(np.longdouble):
        lower = lower * w
        rotated_upper = np.cos(h) * upper - np.sin(h) * lower
        lower = np.cos(h) * lower + np.sin(h) * upper
        upper = rotated_upper
    expected = np.polynomial.chebyshev.chebval(np.cos(t), coefficients.astype(np.longdouble))
    return float(np.abs(lower * np.exp(-1j * (len(phases) - 1) * t) - expected).max())


def create_scaled_series(name, gain, degree, peak):
    coefficients = approximate(name, gain=gain, degree=degree, expansion="chebyshev").chebyshev
    return coefficients * peak / np.abs(find_series_range(coefficients)).max()


def benchmark_phases():
    solve_phases([0, 0.5])
    for peak in (0.5, 0.99):
        # pyqsp's fastest solver, called directly. It needs a definite parity, so p is odd.
        c = create_scaled_series("tanh", 20, 101, peak)
        with contextlib.redirect_stdout(io.StringIO()):
            residual = newton_solver(c[1::2], 1)[1]
            ketfit_seconds, peer_seconds = measure_best_times(
                partial(solve_phases, c), partial(newton_solver, c[1::2], 1), rounds=3
            )
        print(
            f"degree 101, peak {peak}: {1e3 * ketfit_seconds:.2f} ms to "
            f"{compute_phase_error(solve_phases(c), c):.0e}; pyqsp {1e3 * peer_seconds:.0f} ms to "
            f"{residual:.0e}; {peer_seconds / ketfit_seconds:.0f}x"
        )
    for name, gain in (("relu", 1), ("tanh", 200), ("sin", 900)):
        for peak in (0.99, 0.999999):
            c = create_scaled_series(name, gain, 1000, peak)
            seconds, phases = time_call(solve_phases, c)
            print(
                f"degree 1000, {name}({gain}z), peak {peak}: {1e3 * seconds:.1f} ms to "
                f"{compute_phase_error(phases, c):.0e}"
            )


def create_models(regression):
    model_class = QuantumMLPRegressor if regression else QuantumMLPClassifier
    peer = (MLPRegressor if regression else MLPClassifier)(
        hidden_layer_sizes=(16, 16), max_iter=2000
    )
    return {
        "ketfit, 1,000 shots": model_class((16, 16), shots=1000),
        "scikit-learn": peer,
        "scikit-learn, rate 0.01": clone(peer).set_params(learning_rate_init=0.01),
    }


def compare_models(title, X, y, models, n_splits):
    results_by_model = {name: [] for name in models}
    for seed in range(n_splits):
        X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=seed)
        for name, model in models.items():
            model = clone(model).set_params(random_state=seed)
            if isinstance(model, MLPClassifier | MLPRegressor):
                model = make_pipeline(StandardScaler(), model)
            seconds = time_call(model.fit, X_train, y_train)[0]
            results_by_model[name].append((model.score(X_test, y_test), seconds))
    ketfit_seconds = np.mean(next(iter(results_by_model.values())), axis=0)[1]
    print(title)
    for name, results in results_by_model.items():
        scores, seconds = np.transpose(results)
        print(
            f"  {name:28} {scores.mean():.4f} ± {scores.std(ddof=1):.4f}"
            f"{1e3 * seconds.mean():8.0f} ms {seconds.mean() / ketfit_seconds:6.1f}x"
        )


def generate_friedman(n_rows):
    X, y = datasets.make_friedman1(n_rows, noise=1.0, random_state=0)
    return X, scale(y)


def load_kernels():
    QuantumMLPRegressor(shots=1000).fit(*generate_friedman(100))


def benchmark_networks():
    load_kernels()
    tables = {
        "digits": datasets.load_digits(return_X_y=True),
        "breast cancer": datasets.load_breast_cancer(return_X_y=True),
        "two moons": datasets.make_moons(1000, noise=0.2, random_state=0),
    }
    for title, (X, y) in tables.items():
        compare_models(f"{title}: accuracy", X, y, create_models(False), 5)
    compare_models("Friedman #1: R²", *generate_friedman(2000), create_models(True), 5)
    X = np.random.default_rng(1).uniform(-1, 1, (2000, 2))
    waves = np.sin(6 * X[:, 0]) * np.cos(5 * X[:, 1])
    compare_models("sin(6a) cos(5b): R²", X, scale(waves), create_models(True), 5)


def benchmark_large():
    load_kernels()
    models = create_models(True)
    del models["scikit-learn"]  # the slower of the two
    compare_models("Friedman #1, 100,000 rows: R²", *generate_friedman(100_000), models, 2)
    X, y = generate_friedman(1_000_000)
    seconds, model = time_call(QuantumMLPRegressor(shots=1000, random_state=0).fit, X, y)
    print(f"a million rows: fit {seconds:.1f} s")
    for shots in (None, 1000):
        seconds = time_call(model.set_params(shots=shots).predict, X)[0]
        tracemalloc.start()
        model.predict(X)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"  predict, shots={shots}: {seconds:.2f} s and {peak:.0f} MB")
    neuron = QuantumNeuron(np.linspace(-1, 1, 10), 0.1, gain=2, degree=7)
    print(f"  one neuron: {1e3 * measure_best_times(partial(neuron, X))[0]:.0f} ms")


SECTIONS = {"phases": benchmark_phases, "networks": benchmark_networks, "large": benchmark_large}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    with limit_threads(1):
        for section in parser.parse_args().sections or SECTIONS:
            SECTIONS[section]()
