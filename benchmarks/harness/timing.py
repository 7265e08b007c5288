"""The timers that every benchmark shares."""

import math
import subprocess
import sys
import time

import numpy as np

_PRINT_PEAK_MEMORY = """
import re
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def time_call(function, *arguments):
    """Return the seconds of one call, and its result."""
    start_time = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start_time, result


def measure_best_times(*functions, rounds=5, min_seconds=0.02, budget=math.inf):
    """Return each function's minimum seconds per call.

    The functions alternate, so that load on the machine affects them equally. A fast function is
    repeated for ``min_seconds``. No round starts after ``budget`` seconds.
    """
    best_times = np.full(len(functions), np.inf)
    deadline = time.perf_counter() + budget
    for _ in range(rounds):
        for index, function in enumerate(functions):
            n_calls = 0
            start_time = time.perf_counter()
            while not n_calls or time.perf_counter() - start_time < min_seconds:
                function()
                n_calls += 1
            best_times[index] = min(best_times[index], (time.perf_counter() - start_time) / n_calls)
        if time.perf_counter() > deadline:
            break
    return best_times


def time_candidates(candidates, rounds=5):
    """Return each candidate's best time and its result, by name, after one warm-up call."""
    results = {name: function() for name, function in candidates.items()}
    best_times = measure_best_times(*candidates.values(), rounds=rounds)
    return dict(zip(candidates, best_times, strict=True)), results


def measure_process(program):
    """Return the seconds and peak resident bytes of a new process, imports included (Linux)."""
    start_time = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-c", program + _PRINT_PEAK_MEMORY], check=True, stdout=subprocess.PIPE
    )
    return time.perf_counter() - start_time, 1024 * int(process.stdout.split()[-1])
