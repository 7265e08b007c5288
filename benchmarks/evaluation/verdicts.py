"""How often each command's verdict is wrong, and whether it depends on the seed.

    python -m benchmarks.evaluation.verdicts [SUITE ...] [--null 200] [--positive 200] [--seeds 5]

Each outcome is appended to the --store file, and is not computed again. Delete that file after a
change to ketfit.
"""

import argparse
import importlib
import json
import time
import warnings
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

from joblib import Parallel, delayed

from benchmarks.evaluation.suites import Suite

_MODULES = ("series", "samples", "sequences", "tables")

type Job = tuple[str, str, int]  # the suite; "null", "positive" or a real data set; the seed


@cache
def load_suites() -> dict[str, Suite]:
    modules = [importlib.import_module(f"benchmarks.evaluation.{name}") for name in _MODULES]
    return {suite.name: suite for module in modules for suite in module.SUITES}


def list_jobs(suite: Suite, n_null: int, n_positive: int, n_seeds: int) -> list[Job]:
    counts = dict.fromkeys(suite.real, n_seeds) | {"null": n_null}
    if suite.run_positive is not None:
        counts["positive"] = n_positive
    return [(suite.name, data, seed) for data, count in counts.items() for seed in range(count)]


def run_job(job: Job) -> dict[str, object]:
    name, data, seed = job
    suite = load_suites()[name]
    run = {"null": suite.run_null, "positive": suite.run_positive, **suite.real}[data]
    start_time = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        comparison = run(seed)
    return {
        "job": job,
        "outcome": comparison.tie_kind or comparison.outcome,
        "verdict": comparison.verdict,
        "seconds": round(time.perf_counter() - start_time, 1),
    }


def print_summary(outcomes: dict[Job, str]) -> None:
    counts = defaultdict(Counter)
    for (name, data, _), outcome in outcomes.items():
        counts[name, data][outcome] += 1
    for (name, data), count in counts.items():
        cells = ", ".join(f"{n} {outcome}" for outcome, n in sorted(count.items()))
        is_real = data not in ("null", "positive")
        flag = "  CONTRADICTORY" if is_real and count["quantum"] and count["classical"] else ""
        print(f"{name:18} {data:28} {cells}{flag}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*")
    parser.add_argument("--null", type=int, default=200)
    parser.add_argument("--positive", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--store", type=Path, default=Path("out/verdicts.jsonl"))
    arguments = parser.parse_args()
    jobs = [
        job
        for name in arguments.suites or load_suites()
        for job in list_jobs(
            load_suites()[name], arguments.null, arguments.positive, arguments.seeds
        )
    ]
    arguments.store.parent.mkdir(parents=True, exist_ok=True)
    with arguments.store.open("a+", buffering=1) as store:
        store.seek(0)
        outcomes = {tuple(record["job"]): record["outcome"] for record in map(json.loads, store)}
        parallel = Parallel(arguments.jobs, return_as="generator_unordered")
        for record in parallel(delayed(run_job)(job) for job in jobs if job not in outcomes):
            print(json.dumps(record), file=store)
            outcomes[record["job"]] = record["outcome"]
    print_summary({job: outcomes[job] for job in jobs})


if __name__ == "__main__":
    # Worker processes import the jobs' function by its module's name.
    importlib.import_module(__spec__.name).main()
