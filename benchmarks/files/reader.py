"""Time the table reader beside pandas.read_csv, given the format, on three numeric columns.

Both use one thread: pandas is given an open file, since it may share a path between several.

    python -m benchmarks.files.reader
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness.timing import measure_best_times
from ketfit.files.tables.reader import read_table


def read_numbers(path):
    table = read_table(path)
    return table.read_number_matrix(range(len(table.names)))


def read_with_pandas(path, options):
    with path.open("rb") as file:
        return pd.read_csv(file, **options)


if __name__ == "__main__":
    print("| Rows | Numbers | pandas, s | ketfit, s | Ratio |\n" + "| --- " * 5 + "|")
    for n_rows, sep, decimal, thousands in [
        (10**6, ",", ".", None),
        (10**7, ",", ".", None),
        (10**6, ";", ",", None),
        (10**6, ",", ".", ","),
        (10**6, ";", ",", "."),
    ]:
        options = {"sep": sep, "decimal": decimal, "thousands": thousands}
        translation = str.maketrans({".": decimal, ",": thousands})
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "table.csv")
            rows = pd.DataFrame(np.random.default_rng(0).normal(0, 10**5, (10**5, 3)))
            rows = rows.map(lambda value: f"{value:,.2f}".translate(translation))
            body = rows.to_csv(index=False, header=False, sep=sep) * (n_rows // 10**5)
            path.write_text(sep.join("abc") + "\n" + body)
            np.testing.assert_array_equal(read_numbers(path), read_with_pandas(path, options))
            pandas_seconds, ketfit_seconds = measure_best_times(
                lambda: read_with_pandas(path, options), lambda: read_numbers(path), rounds=3
            )
        times = f"{pandas_seconds:.2f} | {ketfit_seconds:.2f}"
        ratio = ketfit_seconds / pandas_seconds
        print(
            f"| {n_rows:,} | {'1,234.5'.translate(translation)} | {times} | {ratio:.1f} |",
            flush=True,
        )
