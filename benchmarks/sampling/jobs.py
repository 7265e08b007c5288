"""Quantum-inspired sampling.

The estimators' peers are scikit-learn's, which validate their input too. The peers of functions and
structures are bare NumPy and SciPy. A fit must come within 1% of the peer's squared error.
"""

from functools import partial
from itertools import count

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.sparse.linalg import lsqr
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.utils.extmath import randomized_svd

import ketfit
from benchmarks.harness.jobs import Benchmark, register_job

TOL = 0.01
VALIDATION_LIMIT = "A call of a few microseconds is mostly the check of its arguments."
SAME_OPERATION_LIMIT = "It is the same copy, lookup or product, after a check of its arguments."
LOOKUP_LIMIT = (
    "Both sides spend their time on a random number and a lookup in a table for each sample."
)
ROW_READ_LIMIT = (
    "It keeps a weight for each row and reads the row that is sampled, where the peer has built a "
    "table of every entry beforehand."
)
BUILD_LIMIT = (
    "Checking the input and measuring the columns take longer than a bare small solve does."
)
PREDICTION_LIMIT = "Both sides run scikit-learn's input checks and the same matrix product."
SMALL_FIT_LIMIT = "On a small table, both sides solve exactly after the same input checks."
PRODUCT_LIMIT = "Most of the time on both sides is the same matrix product."
LSQR_STEPS_LIMIT = (
    "It solves exactly, or to an error that it can bound, where LSQR is told beforehand the few "
    "steps that come within 1%."
)


def generate_table(n_rows, n_columns, rng):
    """Columns that are correlated, uncentered and in different units, and a noisy target."""
    X = rng.normal(size=(n_rows, n_columns)) + 0.5 * rng.normal(size=(n_rows, 1))
    y = X @ rng.normal(size=n_columns) + n_columns**0.5 * rng.normal(size=n_rows)
    return X * rng.uniform(0.5, 5, n_columns) + rng.normal(size=n_columns), y


def bin_into_classes(y, n_classes):
    return np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)


def create_tol_check(compute_error):
    return lambda actual, expected: compute_error(actual) <= (1 + TOL) * compute_error(expected)


def minimize_steps(solver, compute_error, min_error):
    """The solver with as few steps as get within the tolerance, found outside the timing."""
    steps = next(
        n for n in count(1) if n == 200 or compute_error(solver(n)) <= (1 + TOL) * min_error
    )
    return partial(solver, steps)


def create_linear_benchmarks(
    X, y, methods, *, alpha=0.0, limits=None, solvers=("cholesky", "lsqr")
):
    """``fit`` and other ``methods``, of the classifier if ``y`` holds integers."""
    classify = y.dtype.kind == "i"
    limits = limits or {}
    model_class = ketfit.QuantumInspiredClassifier if classify else ketfit.QuantumInspiredRegressor
    peer = partial(RidgeClassifier if classify else Ridge, alpha or 1e-9)
    model = model_class(alpha=alpha, random_state=0)
    exact = peer(solver=solvers[0]).fit(X, y)
    targets = np.asarray(y)
    if classify:
        labels = exact.classes_[len(exact.classes_) == 2 :]
        targets = np.where(targets[:, None] == labels, 1.0, -1.0).squeeze()

    def compute_error(fitted):
        values = fitted.decision_function(X) if classify else fitted.predict(X)
        return np.sum((values - targets) ** 2) + alpha * np.sum(fitted.coef_**2)

    peers = {"Ridge, Cholesky": partial(exact.fit, X, y)} if "cholesky" in solvers else {}
    if "lsqr" in solvers:
        peers["Ridge, LSQR"] = minimize_steps(
            lambda steps: peer(solver="lsqr", max_iter=steps).fit(X, y),
            compute_error,
            compute_error(exact),
        )
    name = model_class.__name__
    yield Benchmark(
        f"{name}.fit",
        partial(model.fit, X, y),
        peers,
        create_tol_check(compute_error),
        limit=limits.get("fit", SMALL_FIT_LIMIT),
    )
    yield from create_prediction_benchmarks(model, exact, X, methods, limits)


def create_prediction_benchmarks(model, peer, X, methods, limits):
    precision = peer.coef_.dtype
    peer.coef_ = model.coef_.astype(precision)
    peer.intercept_ = np.asarray(model.intercept_, precision)
    for method in methods:
        yield Benchmark(
            f"{type(model).__name__}.{method}",
            partial(getattr(model, method), X),
            {"scikit-learn": partial(getattr(peer, method), X)},
            partial(np.allclose, atol=1e-3),
            limit=limits.get(method, PREDICTION_LIMIT),
        )


@register_job("20 columns", "rows", small=1_000, large=500_000)
def benchmark_tall(size, rng):
    X, y = generate_table(size, 20, rng)
    yield from create_linear_benchmarks(X, y, ["predict"])
    yield from create_linear_benchmarks(X, bin_into_classes(y, 2), ["decision_function", "predict"])


@register_job("data frame, 30 columns", "rows", small=1_000, large=300_000)
def benchmark_frame(size, rng):
    X, y = generate_table(size, 30, rng)
    yield from create_linear_benchmarks(pd.DataFrame(X).add_prefix("x"), pd.Series(y), ["predict"])


@register_job("read-only float32, 50 columns", "rows", small=1_000, large=300_000)
def benchmark_single(size, rng):
    X, y = (array.astype(np.float32) for array in generate_table(size, 50, rng))
    X.flags.writeable = y.flags.writeable = False
    limits = {"fit": "A small table is solved in float64, and by scikit-learn in float32."}
    yield from create_linear_benchmarks(X, y, ["predict"], limits=limits)


@register_job("40 classes, 30 columns", "rows", small=1_000, large=200_000)
def benchmark_many_classes(size, rng):
    X, y = generate_table(size, 30, rng)
    yield from create_linear_benchmarks(
        X,
        bin_into_classes(y, 40),
        ["predict"],
        solvers=["cholesky"],
        limits={"predict": PRODUCT_LIMIT},
    )


@register_job("ridge, 200 rows", "columns", small=500, large=20_000)
def benchmark_wide(size, rng):
    yield from create_linear_benchmarks(
        *generate_table(200, size, rng),
        ["predict"],
        alpha=10.0,
        solvers=["cholesky"],
        limits={"fit": PRODUCT_LIMIT},
    )


def generate_sparse_table(size, n_columns, rng):
    """Ten entries per row, in columns that are as unevenly common as words are."""
    frequencies = 1 / np.arange(10, n_columns + 10)
    columns = rng.choice(n_columns, 10 * size, p=frequencies / frequencies.sum()).astype(np.int32)
    starts = np.arange(0, 10 * size + 1, 10, dtype=np.int32)
    X = sparse.csr_array((rng.exponential(size=10 * size), columns, starts), (size, n_columns))
    X.sum_duplicates()
    return X, X @ rng.normal(size=n_columns) + 3 * rng.normal(size=size)


@register_job("sparse, 500 columns", "rows", small=3_000, large=400_000)
def benchmark_sparse_tall(size, rng):
    yield from create_linear_benchmarks(
        *generate_sparse_table(size, 500, rng),
        ["predict"],
        solvers=["lsqr"],
        limits={"fit": LSQR_STEPS_LIMIT, "predict": PRODUCT_LIMIT},
    )


@register_job("sparse ridge, 20,000 columns", "rows", small=2_000, large=100_000)
def benchmark_sparse_wide(size, rng):
    yield from create_linear_benchmarks(
        *generate_sparse_table(size, 20_000, rng),
        [],
        alpha=10.0,
        solvers=["lsqr"],
        limits={"fit": LSQR_STEPS_LIMIT},
    )


@register_job("sparse and even, 1,000 columns", "rows", small=10_000, large=500_000)
def benchmark_sparse_even(size, rng):
    X = sparse.random_array(
        (size, 1000), density=0.01, format="csr", rng=rng, data_sampler=rng.standard_normal
    )
    yield create_solve_benchmark(X, X @ rng.normal(size=1000) + 3 * rng.normal(size=size))


def create_solve_benchmark(A, b, limit=LSQR_STEPS_LIMIT, rank=None, **solvers):
    def compute_error(x):
        return np.sum((A @ x - b) ** 2)

    def run_lsqr(steps):
        return lsqr(A, b, iter_lim=steps)[0]

    min_error = compute_error(next(iter(solvers.values()))() if solvers else run_lsqr(200))
    return Benchmark(
        "sampling.solve",
        lambda: ketfit.sampling.solve(A, b, rank=rank, rng=0).to_array(),
        {name.replace("_", " "): solver for name, solver in solvers.items()}
        | {"SciPy's lsqr": minimize_steps(run_lsqr, compute_error, min_error)},
        create_tol_check(compute_error),
        limit=limit,
    )


@register_job("50 columns", "rows", small=1_000, large=400_000)
def benchmark_bare_solve(size, rng):
    A, b = generate_table(size, 50, rng)
    yield create_solve_benchmark(
        A,
        b,
        BUILD_LIMIT,
        normal_equations=lambda: linalg.cho_solve(linalg.cho_factor(A.T @ A), b @ A),
    )


@register_job("rank 5 and noise, 2,000 columns", "rows", small=300, large=15_000)
def benchmark_low_rank(size, rng):
    left = rng.normal(size=(size, 5))
    A = left * [5, 4, 3, 2, 1] @ rng.normal(size=(5, 2000)) + 0.1 * rng.normal(size=(size, 2000))
    b = left.sum(axis=1) + rng.normal(size=size)
    svd = partial(randomized_svd, A, 5, n_oversamples=5, n_iter=0, random_state=0)

    def solve_truncated():
        left, values, right = svd()
        return right.T @ (b @ left / values)

    yield create_solve_benchmark(A, b, rank=5, randomized_SVD=solve_truncated)
    # A sketch's singular values are off by several percent, so it does less.
    yield Benchmark(
        "sampling.low_rank_svd",
        partial(ketfit.sampling.low_rank_svd, A, 5, rng=0),
        baselines={"randomized SVD": svd},
    )


@register_job("one row", "columns", small=10, large=2_000)
def benchmark_one_row(size, rng):
    X, y = generate_table(300, size, rng)
    X = pd.DataFrame(X).add_prefix("x")
    labels = bin_into_classes(y, 3)
    # The regressor gets a data frame and the classifier an array.
    pair = ketfit.QuantumInspiredRegressor(alpha=1.0).fit(X, y), Ridge().fit(X, y)
    yield from create_prediction_benchmarks(*pair, X[:1], ["predict"], {})
    X = X.to_numpy().copy("C")
    model_classes = ketfit.QuantumInspiredClassifier, RidgeClassifier
    pair = (model_class(alpha=1.0).fit(X, labels) for model_class in model_classes)
    yield from create_prediction_benchmarks(*pair, X[:1], ["decision_function", "predict"], {})


def create_mean_check(values):
    """Whether two samples of indices give the same mean of ``values``, within five sigma."""

    def have_equal_means(actual, expected):
        actual = values[actual]
        expected = values[expected]
        return abs(actual.mean() - expected.mean()) < 5 * expected.std() * np.sqrt(
            2 / len(expected)
        )

    return have_equal_means


def create_samplers(weights, size, rng):
    from scipy.stats.sampling import DiscreteAliasUrn, DiscreteGuideTable

    return {
        "SciPy's alias table": partial(DiscreteAliasUrn(weights, random_state=rng).rvs, size),
        "SciPy's guide table": partial(DiscreteGuideTable(weights, random_state=rng).rvs, size),
    }


@register_job("as many samples or lookups", "entries", small=1_000, large=1_000_000)
def benchmark_vector(size, rng):
    from scipy.stats.sampling import DiscreteGuideTable

    values, other = rng.normal(size=(2, size))
    indices = rng.integers(size, size=size)
    structure_class = ketfit.SQVector
    yield Benchmark(
        "SQVector",
        partial(structure_class, values),
        {"SciPy's guide table": lambda: DiscreteGuideTable(values**2, random_state=rng)},
        lambda run, run_peer: create_mean_check(values**2)(
            run.sample(1000, rng), run_peer.rvs(1000)
        ),
        limit=VALIDATION_LIMIT,
    )
    v = structure_class(values)
    yield Benchmark(
        "SQVector.sample",
        partial(v.sample, size, rng),
        create_samplers(values**2, size, rng),
        create_mean_check(values**2),
        limit=LOOKUP_LIMIT,
    )
    for name, run, run_peer, limit in [
        ("query", partial(v.query, indices), partial(values.take, indices), SAME_OPERATION_LIMIT),
        ("to_array", v.to_array, values.copy, SAME_OPERATION_LIMIT),
        ("norm", v.norm, partial(np.linalg.norm, values), VALIDATION_LIMIT),
        ("dot", partial(v.dot, other), partial(values.dot, other), SAME_OPERATION_LIMIT),
    ]:
        yield Benchmark(f"SQVector.{name}", run, {"NumPy": run_peer}, np.allclose, limit=limit)
    yield Benchmark(
        "SQVector.from_callbacks",
        partial(
            structure_class.from_callbacks, size, query=values.take, sample=v.sample, norm=v.norm()
        ),
        baselines={"a stored vector": partial(structure_class, values)},
    )
    yield Benchmark(
        "SQVector.update",
        partial(v.update, indices[: size // 100], other[: size // 100]),
        baselines={"a new guide table": lambda: DiscreteGuideTable(values**2, random_state=rng)},
    )


@register_job("40 columns, a sample or lookup per row", "rows", small=1_000, large=300_000)
def benchmark_matrix(size, rng):
    X = generate_table(size, 40, rng)[0]
    structure_class = ketfit.SQMatrix
    rows = rng.integers(size, size=size)
    columns = rng.integers(40, size=size)
    lengths = partial(np.einsum, "ij,ij->i", X, X)
    yield Benchmark(
        "SQMatrix", partial(structure_class, X), baselines={"NumPy's row lengths": lengths}
    )
    A = structure_class(X)
    for name, run, run_peer, limit in [
        ("query", partial(A.query, rows, columns), lambda: X[rows, columns], VALIDATION_LIMIT),
        ("norm", A.norm, partial(np.linalg.norm, X), ""),
        ("row_norms", partial(A.row_norms, rows), lambda: np.sqrt(lengths()[rows]), ""),
    ]:
        yield Benchmark(f"SQMatrix.{name}", run, {"NumPy": run_peer}, np.allclose, limit=limit)
    yield Benchmark(
        "SQMatrix.sample_rows",
        partial(A.sample_rows, size, rng),
        create_samplers(lengths(), size, rng),
        create_mean_check(lengths()),
        limit=LOOKUP_LIMIT,
    )

    def sample_columns():
        sums = np.cumsum(X[rows] ** 2, axis=1)
        return (sums < sums[:, -1:] * rng.random((size, 1))).sum(axis=1)

    yield Benchmark(
        "SQMatrix.sample_columns",
        partial(A.sample_columns, rows, rng),
        {"NumPy": sample_columns},
        create_mean_check(np.sum(X**2, axis=0)),
    )
    # These keep a table with an entry per matrix entry, where ketfit has one per row.
    tables = create_samplers(X.ravel() ** 2, size, rng)
    yield Benchmark(
        "SQMatrix.sample",
        partial(A.sample, size, rng),
        {
            name: lambda sampler=sampler: np.divmod(sampler(), 40)
            for name, sampler in tables.items()
        },
        create_mean_check(X**2),
        limit=ROW_READ_LIMIT,
    )
    callbacks = {name: getattr(A, name) for name in ("query", "row_norms", "sample_rows")}
    callbacks |= {"sample_columns": A.sample_columns, "norm": A.norm()}
    rebuild = {"a stored matrix": partial(structure_class, X)}
    yield Benchmark(
        "SQMatrix.from_callbacks",
        partial(structure_class.from_callbacks, X.shape, **callbacks),
        baselines=rebuild,
    )
    updates = rows[: size // 100], columns[: size // 100], rng.normal(size=size // 100)
    yield Benchmark("SQMatrix.update", partial(A.update, *updates), baselines=rebuild)
