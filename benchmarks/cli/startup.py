"""Time ``import ketfit``, and each command on its example: cold, and then warm.

python -m benchmarks.cli.startup
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness.timing import measure_best_times, time_call

EXAMPLES = Path(__file__).parents[2] / "examples"
COMMANDS = [
    "forecast {}/sunspots.csv --column sunspots --horizon 11 --save series.ketfit",
    "distribution {}/returns.csv --column returns --qubits 6 --save loader.ketfit",
    "sequences {}/clock.txt --states 2",
    "regress {}/houses.csv --target price --model sampling",
    "regress {}/houses.csv --target price --model neuron",
    "classify {}/iris.csv --target species --model sampling",
    "classify {}/iris.csv --target species --model neuron",
    "predict series.ketfit",
    "export loader.ketfit --qasm loader.qasm",
    "sweep {}/study.toml --store STORE",
    "reproduce transport",
]


def main(directory):
    def run_python(arguments, cache=None):
        with tempfile.TemporaryDirectory() as empty_directory:
            expanded = [
                word.replace("STORE", f"{empty_directory}/runs").format(EXAMPLES)
                for word in arguments
            ]
            environment = os.environ | {"NUMBA_CACHE_DIR": cache or empty_directory}
            command = [sys.executable, *expanded]
            return subprocess.run(
                command, cwd=directory, env=environment, check=True, capture_output=True
            )

    probe = "import time; t = time.perf_counter(); import ketfit; print(time.perf_counter() - t)"
    import_seconds = min(float(run_python(["-c", probe]).stdout) for _ in range(5))
    print(f"import ketfit: {1e3 * import_seconds:.1f} ms")
    print("\n| Command | First time, s | Warm, s |\n| --- | --- | --- |")
    for line in COMMANDS:
        with tempfile.TemporaryDirectory() as cache:
            arguments = ["-m", "ketfit", *line.split()]
            cold, _ = time_call(run_python, arguments, cache)
            (warm,) = measure_best_times(lambda: run_python(arguments, cache), rounds=3)
        label = line.replace("{}/", "").partition(" --save")[0].partition(" --store")[0]
        print(f"| `{label}` | {cold:.1f} | {warm:.1f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as working_directory:
        main(working_directory)
