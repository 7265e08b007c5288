"""Time `ketfit sweep` on 200 runs: on one core, on two, and on a Dask cluster of two workers.

Each time is the entire command's, from a cold start with an empty store. The peer is the loop that
one would write by hand around the same estimators, under joblib, which checks and stores nothing.

    python -m benchmarks.studies.scaling [example] [larger]
"""

import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness.timing import time_call

EXAMPLE = (Path(__file__).parents[2] / "examples/study.toml").read_text()
STUDIES = {"example": EXAMPLE, "larger": EXAMPLE.replace("[3, 4, 5, 6]", "[4, 5, 6, 7]")}
JOBLIB_LOOP = """
import itertools, tomllib, sys, joblib
def score_run(n_qubits, time, seed):
    from ketfit.reservoir import EchoStateNetwork, QuantumReservoir, ReservoirRegressor, tasks
    u, y = tasks.narma(5000, random_state=seed)
    pair = QuantumReservoir(n_qubits, time=time), EchoStateNetwork(10 * n_qubits)
    pair = [one.set_params(input_range=(0, 0.5)) for one in pair]
    models = [ReservoirRegressor(one, washout=1000, random_state=seed) for one in pair]
    outputs = [m.fit(u[:4000], y[:4000]).stream(u[4000:], m.state_)[0] for m in models]
    return [tasks.nmse(y[4000:], predictions) for predictions in outputs]
grid = tomllib.load(open(sys.argv[1], "rb"))["grid"]
points = itertools.product(grid["n_qubits"], grid["time"], range(10))
joblib.Parallel(2)(joblib.delayed(score_run)(*point) for point in points)
"""


def time_python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return time_call(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))[0]


def time_sweep(study, *options):
    with tempfile.TemporaryDirectory() as directory:
        table = Path(directory, "table.csv")
        options = (*options, "--store", directory, "--output", table)
        return time_python("-m", "ketfit", "sweep", study, *options), table.read_bytes()


@contextmanager
def start_dask_cluster():
    from distributed import Client

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    local_options = ["--host", "127.0.0.1", "--no-dashboard"]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *command], stderr=subprocess.DEVNULL)
        for command in (
            [
                "scheduler",
                "--port",
                str(port),
                "--dashboard-address",
                "127.0.0.1:0",
                *local_options,
            ],
            ["worker", address, "--nworkers", "2", "--nthreads", "1", *local_options],
        )
    ]
    try:
        with Client(address) as client:
            client.wait_for_workers(2)
        yield address
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait()


if __name__ == "__main__":
    print("| Study | One core, s | Two, s | Gain | Dask, s | By hand on two, s |")
    print("| --- " * 6 + "|")
    for name in sys.argv[1:] or STUDIES:
        with tempfile.TemporaryDirectory() as directory:
            (study := Path(directory, "study.toml")).write_text(STUDIES[name])
            (serial_seconds, table), (parallel_seconds, parallel_table) = (
                time_sweep(study, "--jobs", jobs) for jobs in (1, 2)
            )
            with start_dask_cluster() as address:
                remote_seconds, remote_table = time_sweep(study, "--scheduler", address)
            loop_seconds = time_python("-c", JOBLIB_LOOP, study)
        assert table == parallel_table == remote_table, "the tables differ"
        speedup = serial_seconds / parallel_seconds
        print(
            f"| {name} | {serial_seconds:.1f} | {parallel_seconds:.1f} | {speedup:.2f} "
            f"| {remote_seconds:.1f} | {loop_seconds:.1f} |",
            flush=True,
        )
