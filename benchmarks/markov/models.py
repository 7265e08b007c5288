"""Time and score the sequence models beside PyTorch, JAX, hmmlearn, dynamax and QuTiP.

    python -m benchmarks.markov.models [NAME ...] [--data DIRECTORY] [--trials 20] [--cases 3,1 4,2]

Names: gradient, baum-welch, published, splice, recovery, cayley, memory, cores, transport.
"published" and "splice" need --data, a directory with NAME-train.txt and NAME-test.txt for
clock, monras and six-symbol (one sequence a line), and splice.csv (columns junction and sequence).

Everything is float64. Except in "cores", times are on one thread; pin the run to one core
(taskset -c 0), since no setting limits JAX's threads. Peers alternate, and the best round counts.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from benchmarks.harness.timing import measure_process, time_call, time_candidates
from benchmarks.markov.peers import (
    compute_qutip_statistics,
    create_dynamax_step,
    create_hmmlearn_step,
    create_jax_gradient,
    create_torch_gradient,
)
from ketfit import markov
from ketfit.markov import HiddenMarkovModel, HiddenQuantumMarkovModel
from ketfit.markov.core import chains
from ketfit.markov.core.encoding.encoder import encode_sequences
from ketfit.markov.core.training.likelihood import compute_value_and_gradient
from ketfit.markov.reference_processes import PUBLISHED


def print_times(title, seconds, n_symbols):
    ketfit_seconds = seconds["ketfit"]
    cells = [
        f"{k} {1e9 * t / n_symbols:,.0f} ({t / ketfit_seconds:.1f}x)" for k, t in seconds.items()
    ]
    print(f"{title}, ns per symbol: {', '.join(cells)}", flush=True)


def measure_gradient(_):
    for n_states, n_kraus, n_symbols in [(2, 1, 6), (6, 3, 6), (16, 2, 4)]:
        model = markov.random_process(n_states, n_symbols, n_kraus, random_state=0)
        codes = np.array(model.sample(300, 200, random_state=1))
        data = encode_sequences(codes, None)[0]
        operators = model._get_operators()
        candidates = {"ketfit": lambda: compute_value_and_gradient(operators, data)[:2]}
        for representation in ("Kraus", "transfer"):
            candidates[f"PyTorch {representation}"] = create_torch_gradient(
                model.kraus_, codes, representation
            )
            candidates[f"JAX {representation}"] = create_jax_gradient(
                model.kraus_, codes, representation
            )
        seconds, results = time_candidates(candidates, rounds=5 if n_states < 16 else 2)
        value, gradient = results["ketfit"]
        for name, (peer_value, peer_gradient) in results.items():
            np.testing.assert_allclose(peer_value, value, rtol=1e-10, err_msg=name)
            np.testing.assert_allclose(
                peer_gradient.ravel(), gradient.ravel(), atol=1e-6, err_msg=name
            )
        print_times(f"Value and gradient at {n_states, n_kraus, n_symbols}", seconds, codes.size)


def measure_baum_welch(_):
    rng = np.random.default_rng(0)
    for n in (6, 32):
        rows = [rng.dirichlet(np.ones(k), n) for k in (n, n, 6)]
        chain = chains.Chain(rows[0][0], rows[1], rows[2])
        model = HiddenMarkovModel.from_matrices(chain.transition, chain.emission, chain.initial)
        for shape in [(200, 300), (1, 200_000)]:
            codes = np.array(model.sample(shape[1], shape[0], random_state=1))
            data = encode_sequences(codes, None)[0]
            candidates = {
                "ketfit": lambda: chains.run_baum_welch_step(chain, data, 1e-12)[0],
                "hmmlearn": create_hmmlearn_step(chain, codes),
                "dynamax": create_dynamax_step(chain, codes),
            }
            seconds, results = time_candidates(candidates, rounds=12)
            np.testing.assert_allclose(list(results.values()), results["ketfit"], rtol=1e-9)
            print_times(
                f"Baum-Welch at {n} states on {shape[0]} x {shape[1]:,}", seconds, codes.size
            )


def measure_published(options):
    for name in PUBLISHED:
        train, test = (
            (options.data / f"{name}-{subset}.txt").read_text().split()
            for subset in ("train", "test")
        )
        models = [
            HiddenQuantumMarkovModel(tokens="characters", random_state=n_symbols)
            for n_symbols in range(10)
        ]
        models[0].fit(train)
        seconds = [time_call(lambda: model.fit(train))[0] for model in models]
        scores = [model.description_accuracy(test, burn_in=1000) for model in models]
        print(
            f"{name}: description accuracy {min(scores):.4f} to {max(scores):.4f} over ten seeds, "
            f"{min(seconds):.2f} to {max(seconds):.2f} s per fit"
        )


def measure_splice(options):
    import pandas as pd
    from sklearn.model_selection import StratifiedKFold, cross_val_score

    table = pd.read_csv(options.data / "splice.csv")
    for name, model in [
        ("default (4 states, 2 operators)", None),
        ("HMM, 14 states (as many parameters)", HiddenMarkovModel(14)),
        ("n-gram, order 4", markov.NGramModel(4)),
    ]:
        errors = []
        for seed in range(3):
            classifier = markov.SequenceClassifier(model, tokens="characters", random_state=seed)
            folds = StratifiedKFold(5, shuffle=True, random_state=seed)
            scores = cross_val_score(classifier, table["sequence"], table["junction"], cv=folds)
            errors.append(1 - scores.mean())
        print(f"{name}: five-fold error {min(errors):.3f} to {max(errors):.3f}", flush=True)


def iterate_trials(n_states, n_kraus, n_trials):
    for seed in range(n_trials):
        process = markov.random_process(n_states, 5, n_kraus, random_state=seed)
        train, test = (np.array(process.sample(1000, n, 2 * seed + (n < 200))) for n in (200, 100))
        yield seed, process, train, test


def measure_recovery(options):
    for n_states, n_kraus in options.cases:
        rows = []
        for seed, process, train, test in iterate_trials(n_states, n_kraus, options.trials):
            model = HiddenQuantumMarkovModel(n_states, n_kraus, random_state=seed)
            rows.append(
                (time_call(lambda: model.fit(train))[0], process.score(test) - model.score(test))
            )
        seconds, differences = np.transpose(rows)
        print(
            f"{n_states, n_kraus}: {(differences < 0.005).sum()} of {len(differences)} "
            f"within 0.005 nats, "
            f"worst {differences.max():.4f}, median {np.median(seconds):.2f} s per fit",
            flush=True,
        )


def measure_cayley(options):
    """The default is stopped at the first iteration that matches Cayley's final likelihood."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    for n_states, n_kraus in options.cases:
        rows = []
        for seed, _, train, _ in iterate_trials(n_states, n_kraus, min(options.trials, 5)):
            cayley_model = HiddenQuantumMarkovModel(
                n_states, n_kraus, optimizer="cayley", random_state=seed
            )
            lbfgs_model = HiddenQuantumMarkovModel(n_states, n_kraus, random_state=seed).fit(train)
            target = cayley_model.fit(train).score(train)
            full_seconds = time_call(lambda: lbfgs_model.fit(train))[0]
            score_difference = lbfgs_model.score(train) - target
            # The objective is the likelihood plus a prior that hardly moves at the end.
            reached = lbfgs_model.history_ >= lbfgs_model.history_[-1] - score_difference
            lbfgs_model.set_params(
                max_iter=max(6, int(reached.argmax()) + 1) if reached.any() else 1000
            )
            candidates = {
                "lbfgs": lambda: lbfgs_model.fit(train),
                "cayley": lambda: cayley_model.fit(train),
            }
            seconds = time_candidates(candidates, rounds=2)[0]
            time_ratio = (
                seconds["lbfgs"] / seconds["cayley"]
                if lbfgs_model.score(train) >= target
                else np.inf
            )
            rows.append((time_ratio, seconds["cayley"], full_seconds, score_difference))
        time_ratios, cayley_seconds, full_seconds, score_difference = np.transpose(rows)
        print(
            f"{n_states, n_kraus}: Cayley's likelihood in {np.sort(time_ratios).round(2)} of its "
            f"time ({np.median(cayley_seconds):.2f} s); the full fit takes "
            f"{np.median(full_seconds):.2f} s and "
            f"ends {np.median(score_difference):.5f} nats higher",
            flush=True,
        )


LONG_FIT = """
import ketfit
symbols = ketfit.markov.random_process(4, 5, random_state=0).sample({1}, random_state=1)
ketfit.{0}(4, n_jobs=1, random_state=0).fit([symbols])
"""


def measure_memory(_):
    """Each in a fresh process, with its imports and the sampling of its data."""
    for name in ("HiddenQuantumMarkovModel", "HiddenMarkovModel"):
        for n_symbols in (10**6, 10**7):
            seconds, peak = measure_process(LONG_FIT.format(name, n_symbols))
            print(
                f"{name}, {n_symbols:,} symbols: {seconds:.1f} s, {peak / 1e6:.0f} MB", flush=True
            )


def measure_cores(_):
    for n_states, n_kraus, n_symbols, shape in [(4, 2, 5, (1, 2_000_000)), (6, 3, 6, (1000, 300))]:
        model = markov.random_process(n_states, n_symbols, n_kraus, random_state=0)
        data = encode_sequences(np.array(model.sample(shape[1], shape[0], random_state=1)), None)[0]
        candidates = {
            n: lambda n=n: compute_value_and_gradient(model._get_operators(), data, n)
            for n in (1, 2)
        }
        seconds = time_candidates(candidates)[0]
        print(
            f"{n_states, n_kraus, n_symbols} on {shape}: two threads are "
            f"{seconds[1] / seconds[2]:.2f}x faster"
        )


def measure_transport(_):
    leads = {"bias": 1.5, "temperature": 0.3}
    for dot in [
        markov.QuantumDot(1.0, 0.4),
        markov.QuantumDot([1.0, 0.7], 0.4, levels=[-0.2, 0.5], interaction=0.6, **leads),
        markov.DoubleQuantumDot(1.0, 0.4, coupling=0.5, detuning=0.3),
        markov.DoubleQuantumDot(1.0, 0.4, coupling=0.5, detuning=0.3, equation="lindblad", **leads),
    ]:
        counts, table = dot.count_distribution(3.0)
        actual = dot.current(), dot.fano_factor(), dot.evolve(3.0), table
        differences = [
            np.abs(a - b).max()
            for a, b in zip(actual, compute_qutip_statistics(dot, 3.0, counts), strict=True)
        ]
        print(
            f"{dot}\n  from QuTiP: current, Fano factor, state, counts",
            *map("{:.0e}".format, differences),
        )


MEASUREMENTS = [
    measure_gradient,
    measure_baum_welch,
    measure_published,
    measure_splice,
    measure_recovery,
    measure_cayley,
    measure_memory,
    measure_cores,
    measure_transport,
]

if __name__ == "__main__":
    measurements = {
        function.__name__.removeprefix("measure_").replace("_", "-"): function
        for function in MEASUREMENTS
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(measurements))
    parser.add_argument("--data", type=Path)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--cases", nargs="+", default=["3,1", "3,2", "4,1", "4,2"])
    options = parser.parse_args()
    options.cases = [tuple(map(int, case.split(","))) for case in options.cases]
    with threadpool_limits(1):
        for name in options.names or measurements:
            if name in ("published", "splice") and options.data is None:
                print(f"{name} is skipped: it needs --data.")
            else:
                measurements[name](options)
