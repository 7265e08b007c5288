"""Every command, as a separate process, beside a script that does only the classical part."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness.jobs import Benchmark, register_job

KETFIT = [sys.executable, "-m", "ketfit"]
EXAMPLES = Path(__file__).parents[2] / "examples"
_DIRECTORY = tempfile.TemporaryDirectory()
DATA = Path(_DIRECTORY.name, "data.csv")
MODEL = Path(_DIRECTORY.name, "model.ketfit")
READ_TABLE = f"import pandas; table = pandas.read_csv({str(DATA)!r}); "


class ProcessResult(NamedTuple):
    peak_bytes: int


def run_process(*command):
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(map(str, command), stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            sys.exit(output.read().decode())
    return ProcessResult(1024 * usage.ru_maxrss)


def create_command_benchmark(arguments, name, script):
    return Benchmark(
        f"ketfit {arguments[0]}",
        lambda: run_process(*KETFIT, *arguments),
        baselines={name: lambda: run_process(sys.executable, "-c", script)},
    )


def generate_table(size, rng):
    X = rng.normal(size=(size, 8))
    signal = np.tanh(X @ rng.normal(size=8)) + X[:, 0] * X[:, 1] + rng.normal(0, 0.3, size)
    return pd.DataFrame(X.round(4), columns=list("abcdefgh")), signal.round(4)


def build_fit_script(module, model):
    imports = f"from sklearn.{module} import {model}; "
    return f"{READ_TABLE}{imports}{model}().fit(table.drop(columns='y'), table['y'])"


@register_job("a seasonal series", "rows", small=200, large=5_000)
def benchmark_forecast(size, rng):
    values = 3 * np.sin(np.arange(size) * np.pi / 6) + np.cumsum(rng.normal(0, 0.3, size))
    pd.DataFrame({"y": values.round(4)}).to_csv(DATA, index=False)
    script = (
        f"{READ_TABLE}from statsmodels.tsa.api import ExponentialSmoothing as Model; "
        "Model(table['y'], seasonal='add', seasonal_periods=12).fit().forecast(12)"
    )
    yield create_command_benchmark(
        ["forecast", DATA, "--horizon", 12, "--save", MODEL], "statsmodels", script
    )


@register_job("prices of 4 assets", "rows", small=250, large=100_000)
def benchmark_price(size, rng):
    returns = rng.multivariate_normal(np.zeros(4), 1e-4 * (1 + np.eye(4)), size)
    pd.DataFrame(100 * np.exp(returns.cumsum(axis=0)), columns=list("ABCD")).to_csv(
        DATA, index=False
    )
    script = (
        f"{READ_TABLE}import numpy as np; from scipy.stats import qmc; "
        "cov = 252 * np.log(table).diff().cov().to_numpy(); "
        "logs = qmc.MultivariateNormalQMC(-cov.diagonal() / 2, cov).random(2**14); "
        "np.maximum(100 * np.exp(logs).mean(axis=1) - 100, 0).mean()"
    )
    columns = [word for name in "ABCD" for word in ("--column", name)]
    yield create_command_benchmark(["price", DATA, *columns], "SciPy's Sobol", script)


@register_job("skewed samples, 6 qubits", "rows", small=500, large=200_000)
def benchmark_distribution(size, rng):
    pd.DataFrame({"y": rng.gamma(3, size=size).round(4)}).to_csv(DATA, index=False)
    script = (
        f"{READ_TABLE}from scipy.stats import gaussian_kde; gaussian_kde(table['y'])(range(64))"
    )
    yield create_command_benchmark(
        ["distribution", DATA, "--qubits", 6, "--save", MODEL], "SciPy's KDE", script
    )
    script = "import qiskit.qasm3; qiskit.qasm3.dumps(qiskit.QuantumCircuit(6))"
    yield create_command_benchmark(
        ["export", MODEL, "--qasm", MODEL.with_suffix(".qasm")], "importing Qiskit", script
    )


@register_job("lines of 50 symbols", "symbols", small=1_000, large=100_000)
def benchmark_sequences(size, rng):
    walk = np.cumsum(rng.choice([0, 0, 0, 1, 2], size)) // 2 % 4
    path = DATA.with_suffix(".txt")
    path.write_text("\n".join(" ".join("wxyz"[s] for s in row) for row in walk.reshape(-1, 50)))
    script = (
        "from hmmlearn.hmm import CategoricalHMM; "
        f"codes = [['wxyz'.index(s)] for s in open({str(path)!r}).read().split()]; "
        f"CategoricalHMM(3, n_iter=50, implementation='scaling').fit(codes, [50] * {size // 50})"
    )
    yield create_command_benchmark(["sequences", path, "--states", 3], "hmmlearn", script)


@register_job("8 columns, sampling", "rows", small=300, large=200_000)
def benchmark_regress(size, rng):
    table, signal = generate_table(size, rng)
    table.assign(y=signal).to_csv(DATA, index=False)
    arguments = ["regress", DATA, "--target", "y", "--model", "sampling", "--save", MODEL]
    yield create_command_benchmark(
        arguments, "scikit-learn's ridge", build_fit_script("linear_model", "Ridge")
    )
    yield create_command_benchmark(
        ["predict", MODEL, DATA], "importing scikit-learn", f"{READ_TABLE}import sklearn"
    )


@register_job("8 columns, neurons", "rows", small=200, large=10_000)
def benchmark_classify(size, rng):
    table, signal = generate_table(size, rng)
    table.assign(y=np.where(signal > 0, "up", "down")).to_csv(DATA, index=False)
    arguments = ["classify", DATA, "--target", "y", "--model", "neuron"]
    yield create_command_benchmark(
        arguments, "scikit-learn's MLP", build_fit_script("neural_network", "MLPClassifier")
    )


@register_job("NARMA on 4 qubits", "runs", small=2, large=100)
def benchmark_sweep(size, rng):
    study = DATA.with_suffix(".toml")
    study.write_text(f'task = "narma"\nseeds = {size}\n[fixed]\nn_qubits = 4\n')
    script = (
        "import ketfit; from ketfit.reservoir import tasks\n"
        f"for seed in range({size}):\n"
        "    u, y = tasks.narma(5000, random_state=seed)\n"
        "    for reservoir in ketfit.QuantumReservoir(4), ketfit.EchoStateNetwork(40):\n"
        "        model = ketfit.ReservoirRegressor(reservoir, washout=1000, random_state=seed)\n"
        "        model.fit(u[:4000], y[:4000]).predict(u)"
    )

    def run_with_empty_store():
        with tempfile.TemporaryDirectory() as store:
            return run_process(*KETFIT, "sweep", study, "--jobs", 1, "--store", store)

    baseline = {"a simple loop": lambda: run_process(sys.executable, "-c", script)}
    yield Benchmark("ketfit sweep", run_with_empty_store, baselines=baseline)


@register_job("the transport experiment", "run", small=1, large=1)
def benchmark_reproduce(size, rng):
    """It has no input, so every size is the same."""
    yield create_command_benchmark(
        ["reproduce", "transport"], "importing scikit-learn", "import sklearn"
    )
