"""``DistributionLoader`` without the dense vector. docs/loading-large.md quotes the output.

    python -m benchmarks.loading.large fits [NAME ...]     times, gates and KL
    python -m benchmarks.loading.large returns PRICES.csv  correlations and value at risk
    python -m benchmarks.loading.large cross               cross interpolation beside teneva's

Times are processor seconds on one thread.
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy import stats
from threadpoolctl import threadpool_limits
lazy import teneva

from ketfit import DistributionLoader
from ketfit.loading.core.discretization.distributions import locate_inside
from ketfit.loading.core.discretization.grid import Grid
from ketfit.loading.core.tensor_train.distribution import TrainDistribution
from ketfit.loading.core.tensor_train.joint import BinnedDensity, JointTarget
from ketfit.loading.core.tensor_train.train import split_into_bits

MAX_PEER_SWEEPS = 3


def create_student_t(n_variables):
    return stats.multivariate_t(shape=0.5 + 0.5 * np.eye(n_variables), df=5)


def create_autoregression(n_variables):
    return stats.multivariate_normal(cov=0.7 ** np.abs(np.subtract(*np.indices([n_variables] * 2))))


# The qubits per variable, the budget and the density.
FITS = {
    "log-normal": (40, 110, stats.lognorm(0.25)),
    "two-log-normals": (20, 110, [stats.lognorm(0.25)] * 2),
    "chi-squared": (40, 110, stats.chi2(1)),
    "normal-2x20": (20, None, create_autoregression(2)),
    "t-4x6": (6, None, create_student_t(4)),
    "t-6x5": (5, None, create_student_t(6)),
    "t-10x5": (5, None, create_student_t(10)),
    "normal-8x3": (3, None, stats.multivariate_normal(cov=0.5 + 0.5 * np.eye(8))),
    "ar-10x5": (5, None, create_autoregression(10)),
}


def time_call(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def run_fits(names):
    for name in names or FITS:
        n_qubits, budget, density = FITS[name]
        loader = DistributionLoader(n_qubits, max_two_qubit_gates=budget, random_state=0)
        seconds = time_call(loader.fit_density, density)[1]
        path = zip(loader.path_["two_qubit_gates"], loader.path_["relative_entropy"], strict=True)
        print(
            f"{name}: {loader.n_two_qubit_gates_} gates, KL {loader.relative_entropy_:.1e}, "
            f"fit {seconds:.1f} s, 100,000 samples {time_call(loader.sample, 100_000)[1]:.2f} s"
        )
        print("   ", ", ".join([f"{n}: {kl:.1e}" for n, kl in path][-8:]), flush=True)


def run_returns(paths):
    """Fit the log returns of every column, and compare an equally weighted portfolio's loss."""
    returns = np.diff(np.log(pd.read_csv(paths[0]).to_numpy()), axis=0)
    for n_qubits in (3, 4, 5, 6):
        loader = DistributionLoader(n_qubits, random_state=0)
        seconds = time_call(loader.fit, returns)[1]
        samples = loader.sample(400_000)
        low, high = loader.bounds_.T
        indices = locate_inside(Grid(loader.qubits_, loader.bounds_), returns)[0]
        rounded = low + indices * (high - low) / (2**n_qubits - 1)
        errors = [
            np.abs(np.corrcoef(x.T) - np.corrcoef(returns.T)).max() for x in (samples, rounded)
        ]
        ratio = np.quantile(samples.sum(axis=1), 0.01) / np.quantile(returns.sum(axis=1), 0.01)
        print(
            f"{n_qubits} qubits each: {loader.n_two_qubit_gates_} gates, {seconds:.1f} s, worst "
            f"correlation error {errors[0]:.3f} (histogram {errors[1]:.3f}), "
            f"99% VaR {ratio - 1:+.1%}",
            flush=True,
        )


def run_cross(_):
    """Interpolate the root of the density at the centers."""
    for name in ("t-4x6", "t-6x5", "ar-10x5"):
        distribution = FITS[name][2]
        grid = Grid((5,) * distribution.dim, np.tile([-6.0, 6.0], (distribution.dim, 1)))
        samples = locate_inside(grid, distribution.rvs(2**17, random_state=0))

        def compute_masses(indices, distribution=distribution, grid=grid):
            return distribution.pdf(grid.bounds[:, 0] + grid.steps * indices)

        density = BinnedDensity(grid.qubits, compute_masses, *samples)
        target, seconds = time_call(JointTarget, density, 1e-5)
        infidelity = 1 - target.measure_errors(target.train).fidelity
        print(f"{name[:-2]}x5: ketfit {infidelity:.1e} in {seconds:.2f} s", flush=True)
        for n_sweeps in range(2, MAX_PEER_SWEEPS + 1):
            cores, seconds = time_call(
                teneva.cross,
                lambda indices, masses=compute_masses: np.sqrt(masses(indices[:, ::-1])),
                teneva.rand(grid.shape, 4, seed=0),
                nswp=n_sweeps,
                dr_min=3,
                dr_max=3,
            )
            train = TrainDistribution.from_cores(grid.qubits, split_into_bits(cores)[0])
            peer_infidelity = 1 - target.measure_errors(train).fidelity
            print(f"    teneva, {n_sweeps} sweeps: {peer_infidelity:.1e} in {seconds:.2f} s")
            if peer_infidelity <= infidelity:
                break


if __name__ == "__main__":
    commands = {"fits": run_fits, "returns": run_returns, "cross": run_cross}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("arguments", nargs="*")
    options = parser.parse_args()
    with threadpool_limits(1):
        commands[options.command](options.arguments)
