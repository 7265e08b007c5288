"""Feed mutated tables to the readers, which must return or raise ValueError, quickly.

python -m tests.files.fuzz_tables header|number|date [--seconds 600]
"""

import argparse
import itertools
import random
import tempfile
import time
import traceback
import warnings
from pathlib import Path

from ketfit.files.datasets.continuation import extract_tail, read_continuation
from ketfit.files.datasets.series import read_series
from ketfit.files.datasets.supervised import read_dataset
from ketfit.files.datasets.symbols import read_symbols
from ketfit.files.tables.file_format import FileFormat

MAX_SECONDS = 5
_TOKENS = {
    "header": ["\n", "\n\n", ",", ";", "\t", " ", "|", '"', "#", "# a b\n", "Total", "x", "1", "é"],
    "number": [*"0123456789.,-+eE%$()' ", "NA", "inf", "-9999", "999", "1e400", "9" * 30, "\u2212"],
    "date": [*"0123456789-/.:TWQZ+ ", "Jan", "mai", "FY", "PM", "+02:00", "0000", "9999", "now"],
}
_TIMES = [
    ("date", "2020-03-{:02}"),
    ("time", "2020-10-25 {:02}:00+02:00"),
    ("date", "{}/01/21 3:00 PM"),
    ("period", "2020-W{:02}"),
    ("when", "{} mars 2020"),
    ("year", "19{:02}"),
    ("time", "15000000{:02}"),
    ("time", "{}:30"),
    ("year,month,day,hour", "2020,1,1,{}"),
    ("date,time", "2020-01-01,{}:00"),
]
_NUMBERS = ["{}.5", '"{},5"', '"1,{:03}.5"', "{}%", "(${})", "{}"]
_OPTIONS = {
    "separator": [",", "space", "none", "x"],
    "decimal": [".", ","],
    "date_format": ["%Y", "%d/%m", "%H:%M", "%Y-%m-%d %H:%M%z", "%", "%d%d"],
    "header": ["none", "1", "3", "99"],
    "skip_rows": ["1", "2-2", "3-", "99"],
    "missing": [["1.5"], ["x"], [""]],
}


def generate_case(kind, seed):
    """Return the text of a table, and its options."""
    rng = random.Random(seed)

    def mutate_text(text):
        for _ in range(rng.choice([1, 1, 2, 4, 9])):
            start = rng.randint(0, len(text))
            stop = start + rng.choice([0, 0, 1, 1, 3, 30])
            text = text[:start] + rng.choice(["", *_TOKENS[kind]]) + text[stop:]
        return text

    heading, time_template = rng.choice(_TIMES)
    number_template = rng.choice(_NUMBERS)
    rows = [
        [time_template.format(index), number_template.format(index)]
        for index in range(1, rng.choice([2, 3, 5, 13, 23]))
    ]
    if kind != "header":
        column = int(kind == "number")
        state = rng.getstate()
        is_uniform = rng.random() < 0.5
        for row in rows if is_uniform else rng.sample(rows, 1):
            rng.setstate(state)
            row[column] = mutate_text(row[column])
    text = f"{heading},x\n" + "".join(",".join(row) + "\n" for row in rows)
    if kind == "header":
        text = mutate_text(text.replace(",", rng.choice(",,; \t")))
    options = {name: rng.choice(values) for name, values in _OPTIONS.items() if rng.random() < 0.06}
    return text, options


def check_case(kind, seed, path):
    """Return a description of each failure."""
    text, options = generate_case(kind, seed)
    path.write_text(text, "utf-8")
    file_format = FileFormat(**options)

    def continue_series():
        series = read_series(path, ["x"][: seed % 2], file_format=file_format)
        read_continuation(extract_tail(series, None), series.names, path, file_format)

    readers = [
        continue_series,
        lambda: read_dataset(path, "x", is_classification=seed % 2, file_format=file_format),
        lambda: read_symbols(path, "x", file_format=file_format),
    ]
    failures = []
    for read in readers[: 3 if kind == "header" else 2]:
        start_time = time.process_time()
        try:
            with warnings.catch_warnings(action="error"):
                read()
        except Exception as error:
            # The readers' own messages name the file or an option. Any other is a library's.
            if not isinstance(error, ValueError) or not (
                path.name in str(error) or "--" in str(error)
            ):
                failures.append(traceback.format_exc(limit=-12))
        if time.process_time() - start_time > MAX_SECONDS:
            failures.append("timeout")
    return [f"{kind} {seed} {options} {text[:200]!r}\n{failure}" for failure in failures]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=_TOKENS)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    deadline = time.monotonic() + arguments.seconds
    n_failures = 0
    with tempfile.TemporaryDirectory() as directory:
        for n_cases in itertools.count(1):
            seed = arguments.first_seed + n_cases
            for failure in check_case(arguments.kind, seed, Path(directory, "case.csv")):
                n_failures += 1
                print(failure, flush=True)
            if time.monotonic() > deadline:
                break
    print(f"{arguments.kind}: {n_cases:,} cases, {n_failures:,} failures")
    raise SystemExit(bool(n_failures))
