"""Fuzz the model parser: ``python -m tests.files.fuzz_models --seconds 600``.

Each seed mutates one model file. A worker process loads the mutant and, if it is accepted, calls
its methods. The outcome must be a ValueError or finite results. Set NUMBA_BOUNDSCHECK=1, with a
separate NUMBA_CACHE_DIR, to turn an unchecked index in a kernel into an error.
"""

import argparse
import itertools
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from copy import deepcopy
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from typer.testing import CliRunner

import ketfit
from ketfit._core.errors import NoCircuitError
from ketfit._core.estimator import ExportRequest
from ketfit.cli import app
from ketfit.files.models.archive import load_with_context
from tests.files.mutations import mutate_file
from tests.files.specimens import CONTEXTS, SPECIMENS, TABLE, TARGET, WORDS, U

DIRECTORY = Path(__file__).parent
VALID_OUTCOMES = ("rejected on load", "rejected on use", "finite results")
# This includes the compilation of a family's kernels.
TIMEOUT_SECONDS = 120
_MAX_WORKER_BYTES = 6 * 2**30


def _fit_forecaster(reservoir):
    forecaster = ketfit.ReservoirForecaster(reservoir, n_candidates=1, search={}, random_state=0)
    return forecaster.fit(np.exp(np.arange(80) / 10 + U / 5))


# Fitted states that no specimen has, by the specimen whose calls apply to them.
_VARIANTS = {
    "ReservoirForecaster-network": lambda: _fit_forecaster(ketfit.EchoStateNetwork(4)),
    "ReservoirForecaster-dated": lambda: ketfit.ReservoirForecaster(
        n_candidates=0, random_state=0
    ).fit(pd.Series(U, pd.date_range("2020-03-27", periods=80, freq="h", tz="Europe/Berlin"))),
    "ReservoirForecaster-circuit": lambda: _fit_forecaster(
        ketfit.CircuitReservoir(2, n_readout=1, depth=1, copies=1, shots=20, method="trajectories")
    ),
    "ReservoirForecaster-trajectories": lambda: _fit_forecaster(
        ketfit.QuantumReservoir(
            2, virtual_nodes=1, method="trajectories", trotter_steps=1, n_trajectories=2
        )
    ),
    "QuantumReservoir-matrix": lambda: ketfit.QuantumReservoir(
        2, hamiltonian=np.ones((4, 4)), virtual_nodes=2, shots=50, random_state=0
    ).fit(U),
    "QuantumGAN-network": lambda: ketfit.QuantumGAN(
        2, discriminator="network", hidden_layer_sizes=(3,), shots=50, n_steps=3, random_state=0
    ).fit(U),
    "QuantumMLPRegressor-shots": lambda: ketfit.QuantumMLPRegressor(
        (2, 2), shots=100, max_updates=20, random_state=0
    ).fit(TABLE, TARGET),
    "QuantumInspiredRegressor-sampled": lambda: ketfit.QuantumInspiredRegressor(
        prediction_draws=50, random_state=0
    ).fit(TABLE, TARGET),
}
_INPUT_FILES = {
    "ReservoirForecaster": "day,y\n2020-03-21,0.5\n2020-03-22,0.7\n",
    "QuantumMLPRegressor": "a,b\n0.1,x\n0.2,y\n",
    "NGramModel": "sun rain sun\nrain sun rain\n",
}


def list_corpus():
    stored = sorted(DIRECTORY.glob("version-*/*.ketfit"))
    names = [f"{path.parent.name}/{path.stem}" for path in stored]
    return names + [f"variant/{name}" for name in _VARIANTS] + [f"command/{n}" for n in CONTEXTS]


@cache
def read_original(entry, directory):
    source, name = entry.split("/")
    path = Path(directory, "original.ketfit")
    if source == "variant":
        ketfit.save(_VARIANTS[name](), path)
    elif source == "command":
        ketfit.save(ketfit.load(DIRECTORY / f"version-2/{name}.ketfit"), path, CONTEXTS[name])
    else:
        path = DIRECTORY / f"{entry}.ketfit"
    return path.read_bytes()


def list_calls(model, name):
    """Return calls that together read every fitted attribute."""
    calls = [(SPECIMENS.get(name) or SPECIMENS[name.partition("-")[0]])[1]]
    if hasattr(model, "symbols_"):
        methods = ("predict_proba", "forecast", "filter", "smooth", "decode")
        calls += [lambda m, k=k: getattr(m, k)(WORDS[0]) for k in methods if hasattr(model, k)]
        calls += [lambda m: m.sample(5), lambda m: m.forecast(WORDS[0], 4)]
    if hasattr(model, "grid_"):
        calls += [lambda m: m.sample(5), lambda m: m.estimate(m.target_, precision=0.1).value]
    if hasattr(model, "resume"):
        calls.append(lambda m: deepcopy(m).resume(2).probabilities_)
    if hasattr(model, "partial_fit"):
        calls.append(lambda m: deepcopy(m).partial_fit(TABLE, TARGET).predict(TABLE))
    if hasattr(model, "backtest"):
        calls += [lambda m: m.backtest(U[:4] ** 2, 2), lambda m: m.forecast_interval(2)]
        calls.append(lambda m: m.forecast_frame(2))
    calls.append(lambda m: len(m.export_circuits(ExportRequest(steps=2)).circuits))
    return calls


def assert_finite(result, is_log_likelihood):
    if isinstance(result, tuple):
        for item in result:
            assert_finite(item, is_log_likelihood)
    elif (array := np.asarray(result)).dtype.kind in "fc":
        # A valid model may give the data probability 0.
        is_valid = np.isfinite(array) | (is_log_likelihood & (array == -np.inf))
        assert is_valid.all(), "a result is not finite"


def use_model(model, name):
    """Return whether every call that applies to the model succeeded."""
    is_usable = True
    for index, call in enumerate(list_calls(model, name)):
        try:
            result = call(model)
        except NoCircuitError:
            continue
        except ValueError:
            is_usable = False
        else:
            assert_finite(result, index == 0 and hasattr(model, "score_samples"))
    return is_usable


def run_predict_command(path, name):
    input_path = path.with_suffix(".txt" if name == "NGramModel" else ".csv")
    input_path.write_text(_INPUT_FILES[name])
    arguments = ["predict", str(path), str(input_path)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0


def run_file(data, entry, directory):
    source, name = entry.split("/")
    path = Path(directory, "mutant.ketfit")
    path.write_bytes(data)
    try:
        model, _ = load_with_context(path)
    except ValueError:
        return "rejected on load"
    if type(model).__name__ != type(_load_original(entry, directory)).__name__:
        return "rejected on use"  # another valid estimator, to which the calls do not apply
    is_usable = run_predict_command(path, name) if source == "command" else use_model(model, name)
    return "finite results" if is_usable else "rejected on use"


@cache
def _load_original(entry, directory):
    path = Path(directory, "original.ketfit")
    path.write_bytes(read_original(entry, directory))
    return ketfit.load(path)


def create_mutant(seed, directory):
    rng = np.random.default_rng(seed)
    entry = str(rng.choice(list_corpus()))
    data, description = mutate_file(read_original(entry, directory), rng)
    return data, entry, f"{entry}: {description}"


def run_case(seed, directory):
    """Return the outcome of one seed, and what was mutated."""
    with warnings.catch_warnings(action="ignore"):
        data, entry, description = create_mutant(seed, directory)
        try:
            return run_file(data, entry, directory), description
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            location = f"{Path(frame.filename).name}:{frame.lineno}"
            return type(error).__name__, f"{description} -> {error!s:.100} at {location}"


def _limit_memory():
    with suppress(ImportError, ValueError):  # only some systems can
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_WORKER_BYTES, _MAX_WORKER_BYTES))


def iterate_outcomes(seeds):
    """Yield (seed, outcome, description). A worker that crashes or hangs is replaced."""
    seeds = iter(seeds)
    with tempfile.TemporaryDirectory() as directory:
        while True:
            with ProcessPoolExecutor(1, get_context("spawn"), _limit_memory) as pool:
                for seed in seeds:
                    try:
                        future = pool.submit(run_case, seed, directory)
                        yield seed, *future.result(TIMEOUT_SECONDS)
                    except (BrokenExecutor, TimeoutError) as error:
                        pool.kill_workers()
                        outcome = "hang" if isinstance(error, TimeoutError) else "crash"
                        yield seed, outcome, create_mutant(seed, directory)[2]
                        break
                else:
                    return


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    deadline = time.monotonic() + arguments.seconds
    seeds = itertools.count(arguments.first_seed)
    counts = Counter()
    for seed, outcome, description in iterate_outcomes(
        itertools.takewhile(lambda _: time.monotonic() < deadline, seeds)
    ):
        counts[outcome] += 1
        if outcome not in VALID_OUTCOMES:
            print(f"seed {seed}: {outcome}: {description}", flush=True)
    print(f"{counts.total():,} cases: {dict(counts)}")
    sys.exit(not counts.keys() <= set(VALID_OUTCOMES))


if __name__ == "__main__":
    main()
