"""Problems with known answers, for the tests and the benchmark."""

import numpy as np

from ketfit import SQMatrix


def generate_tall_table(kind, n_rows, n_columns, seed=0):
    """X and y, with noise as large as the signal unless the kind says otherwise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns))
    coef = rng.standard_normal(n_columns)
    noise = np.linalg.norm(coef) * rng.standard_normal(n_rows)
    half = n_columns // 2
    if kind == "correlated":
        for start in range(0, n_rows, 4096):
            X[start : start + 4096] += X[start : start + 4096, :1]
    elif kind == "heavy-tailed rows":
        X /= np.sqrt(rng.chisquare(1.5, (n_rows, 1)))
    elif kind == "heavy-tailed noise":
        noise = rng.standard_t(2.1, n_rows) * (1 + np.abs(X[:, 0]))
    elif kind == "rare one-hot columns":
        X[:, half:] = 0
        for column in range(half, n_columns):
            X[rng.choice(n_rows, 1 + column % 7, replace=False), column] = 1
        coef[half:] *= np.sqrt(n_rows)
    elif kind == "rare dropped level":
        X[:, half:] = np.eye(n_columns - half)[rng.integers(n_columns - half, size=n_rows)]
        X[rng.choice(n_rows, 5, replace=False), half:] = 0
        coef[half:] += np.sqrt(n_rows)
    y = X @ coef + noise
    if kind == "raw and collinear":
        X[:, -1] = X[:, 0] - 2 * X[:, 1]
        X = (X + rng.normal(0, 1000, n_columns)) * np.logspace(-6, 6, n_columns)
    return X, y


HARD_TABLES = [
    "gaussian",
    "heavy-tailed rows",
    "heavy-tailed noise",
    "rare one-hot columns",
    "rare dropped level",
    "raw and collinear",
]


def generate_low_rank_table(n_rows, n_columns, singular_values, noise=0.1, seed=0):
    """X = U diag(singular_values) V' + noise, and y = U beta + noise as large as that."""
    rng = np.random.default_rng(seed)
    left = rng.standard_normal((n_rows, len(singular_values)))
    right = np.array(singular_values)[:, None] * rng.standard_normal(
        (len(singular_values), n_columns)
    )
    X = rng.standard_normal((n_rows, n_columns)) if noise else np.zeros((n_rows, n_columns))
    for start in range(0, n_rows, 256):
        X[start : start + 256] = noise * X[start : start + 256] + left[start : start + 256] @ right
    beta = rng.standard_normal(len(singular_values))
    return X, left @ beta + np.linalg.norm(beta) * rng.standard_normal(n_rows)


def compute_least_squared_error(X, y):
    """The oracle: an SVD of all the standardised columns."""
    deviations = X.std(axis=0)
    design = np.column_stack(
        [(X - X.mean(axis=0))[:, deviations > 0] / deviations[deviations > 0], 0 * y + 1]
    )
    return np.mean((design @ np.linalg.lstsq(design, y, rcond=1e-9)[0] - y) ** 2)


def compute_squared_error(model, X, y):
    return np.mean((model.predict(X) - y) ** 2, axis=0)


def create_parity_system(bits, seed, singular_values=(3.0, 2.0, 1.0)):
    """A_ij = sum_l s_l chi(i & a_l) chi(j & b_l), chi(k) = (-1)^popcount(k); b; the solution."""
    size = 2**bits
    singular_values = np.array(singular_values)
    row_masks, column_masks = np.random.default_rng(seed).integers(
        1, size, (2, len(singular_values))
    )

    def compute_signs(indices, masks):
        return 1.0 - 2.0 * (np.bitwise_count(indices[..., None] & masks) & 1)

    def query_entries(rows, columns):
        return np.einsum(
            "...l,...l",
            singular_values * compute_signs(rows, row_masks),
            compute_signs(columns, column_masks),
        )

    def sample_columns(rows, rng):
        columns = np.empty_like(rows)
        pending = np.arange(len(rows))
        while len(pending):
            columns[pending] = rng.integers(size, size=len(pending))
            acceptance = (
                query_entries(rows[pending], columns[pending]) / singular_values.sum()
            ) ** 2
            pending = pending[rng.random(len(pending)) >= acceptance]
        return columns

    matrix = SQMatrix.from_callbacks(
        (size, size),
        query=query_entries,
        row_norms=lambda rows: np.full(
            len(rows), np.sqrt(size * singular_values @ singular_values)
        ),
        sample_rows=lambda count, rng: rng.integers(size, size=count),
        sample_columns=sample_columns,
        norm=size * np.linalg.norm(singular_values),
    )
    return (
        matrix,
        lambda rows: compute_signs(rows, row_masks) @ singular_values,
        lambda columns: compute_signs(columns, column_masks).sum(axis=-1) / size,
    )
