"""Time every public estimator method and every command beside its peers.

    python -m benchmarks.harness.suite [NAME ...] [--seed 0] [--cached] [--write]

A name is a package, such as markov, or one job in its jobs.py, such as markov.long_sequence.
Each job runs in a new process, on one thread, with an empty JIT cache unless --cached is given.
Results accumulate in out/benchmarks.json, and --write puts them in docs/benchmarks.md.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np

import ketfit
from benchmarks.harness import markdown
from benchmarks.harness.jobs import JOBS, PACKAGES
from benchmarks.harness.timing import measure_best_times, time_call
lazy from ketfit._core.estimator import Estimator
lazy from ketfit.cli import app

ROOT = Path(__file__).parents[2]
RESULTS_FILE = ROOT / "out" / "benchmarks.json"
PAGE_FILE = ROOT / "docs" / "benchmarks.md"
ONE_THREAD_ENVIRONMENT = {
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA", "QULACS")},
    "RAYON_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
}
# No further round of timing starts after this many seconds.
TIMING_BUDGET_SECONDS = 0.5


def measure_peak_bytes(function):
    """Return the peak allocation of a call. A command reports the peak of its own process."""
    tracemalloc.start()
    result = function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return getattr(result, "peak_bytes", peak_bytes)


def time_benchmark(benchmark, alternatives):
    """Return ketfit's first and best times, and the name and time of the fastest alternative."""
    cold_seconds, actual = time_call(benchmark.run)
    first_seconds = {}
    for name, alternative in alternatives.items():
        first_seconds[name], expected = time_call(alternative)
        if benchmark.peers and not benchmark.check(actual, expected):
            sys.exit(f"{benchmark.method} and {name} disagree.")
    seconds, *alternative_seconds = measure_best_times(
        benchmark.run, *alternatives.values(), budget=TIMING_BUDGET_SECONDS
    )
    best_seconds = {
        name: min(best, first_seconds[name])
        for name, best in zip(alternatives, alternative_seconds, strict=True)
    }
    fastest = min(best_seconds, key=best_seconds.get, default=None)
    return {
        "cold_seconds": cold_seconds,
        "seconds": min(seconds, cold_seconds),
        "alternative": fastest,
        "alternative_seconds": best_seconds.get(fastest),
    }


def run_job(name, seed):
    """Return one row per benchmark. The small size runs first, so its first calls are cold."""
    job = JOBS[name]
    rows = {}
    for stage, size in (("small", job.small), ("tenth", job.large // 10), ("large", job.large)):
        for benchmark in job.create_benchmarks(size, np.random.default_rng(seed)):
            description = {"shape": job.shape, "unit": job.unit, "limit": benchmark.limit}
            row = rows.setdefault(benchmark.method, {"method": benchmark.method, **description})
            alternatives = {} if stage == "tenth" else benchmark.peers or benchmark.baselines
            timings = time_benchmark(benchmark, alternatives)
            row[stage] = timings | {"size": size, "is_peer": bool(benchmark.peers)}
            if stage == "large":
                row["peak_bytes"] = measure_peak_bytes(benchmark.run)
    return list(rows.values())


def run_job_in_subprocess(name, seed, use_cache):
    with tempfile.TemporaryDirectory() as directory:
        cache_environment = {} if use_cache else {"NUMBA_CACHE_DIR": directory}
        rows_file = Path(directory, "rows.json")
        subprocess.run(
            [sys.executable, "-m", __spec__.name, name, "--seed", str(seed), "--rows", rows_file],
            env=os.environ | ONE_THREAD_ENVIRONMENT | cache_environment,
            cwd=ROOT,
            check=True,
        )
        return json.loads(rows_file.read_text())


def list_public_methods():
    """Return every command, and every user-facing method of ketfit's top-level classes."""
    exports = [getattr(ketfit, name) for name in ketfit.__all__]
    methods = {
        f"{owner.__name__}.{name}"
        for owner in exports
        if isinstance(owner, type)
        for name in set(dir(owner)) - set(dir(Estimator))
        if not name.startswith("_")
        and callable(member := getattr(owner, name))
        and member.__module__.startswith("ketfit")
    }
    return methods | {f"ketfit {command.name}" for command in app.registered_commands}


def import_jobs(packages):
    for package in packages:
        import_module(f"benchmarks.{package}.jobs")


def write_page(results):
    import_jobs(PACKAGES)
    current_results = {name: results.get(name, []) for name in JOBS}
    timed_methods = {row["method"] for rows in current_results.values() for row in rows}
    if missing_methods := list_public_methods() - timed_methods:
        sys.exit(f"Not timed: {', '.join(sorted(missing_methods))}")
    text = markdown.update_page(PAGE_FILE.read_text("utf-8"), current_results)
    PAGE_FILE.write_text(text, "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=PACKAGES)
    parser.add_argument("--seed", type=int, default=0, help="seed of the inputs")
    parser.add_argument("--cached", action="store_true", help="use the JIT cache: no cold times")
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
    parser.add_argument("--rows", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    import_jobs(dict.fromkeys(name.partition(".")[0] for name in arguments.names))
    if arguments.rows:
        warnings.simplefilter("ignore")  # fits with a fixed number of steps do not converge
        arguments.rows.write_text(json.dumps(run_job(arguments.names[0], arguments.seed)))
        return
    job_names = [name for name in JOBS if {name, name.partition(".")[0]} & set(arguments.names)]
    if not job_names:
        parser.error(f"choose from {', '.join(JOBS)}")
    RESULTS_FILE.parent.mkdir(exist_ok=True)
    results = json.loads(RESULTS_FILE.read_text()) if RESULTS_FILE.exists() else {}
    for name in job_names:
        seconds, results[name] = time_call(
            run_job_in_subprocess, name, arguments.seed, arguments.cached
        )
        print(f"\n{name}, {seconds:.0f} s\n{markdown.format_timings(results[name])}", flush=True)
        RESULTS_FILE.write_text(json.dumps(results))
    print(f"\n{markdown.format_shortfalls([row for name in job_names for row in results[name]])}")
    if arguments.write:
        write_page(results)


if __name__ == "__main__":
    main()
