"""Symbol sequences.

No library has quantum Markov models, so their peer is the jitted JAX scan that an expert would
write. The peers get integer codes. Where ketfit gets words, their time includes the encoding.
"""

from functools import partial

import numpy as np
from sklearn.base import clone

import ketfit
from benchmarks.harness.jobs import Benchmark, create_accessor_benchmarks, register_job
from benchmarks.markov import peers
from ketfit.markov import random_process

CALL_OVERHEAD = (
    "Each call validates and encodes the labels and builds the transfer matrices, which dominates "
    "on few symbols. A jitted function validates nothing, and recompiles for each length."
)
FIT_OVERHEAD = (
    "On few symbols a fit is NumPy calls on the parameters. It also samples and scores a start "
    "and tries longer steps, which the peer does not."
)
ALPHABET_OVERHEAD = (
    "Each call rebuilds the label lookup and the emission weights, so that in-place edits of the "
    "fitted arrays take effect."
)
ROW_OVERHEAD = (
    "For a row of 8 steps, validation, encoding and output cost as much as the recursion, and one "
    "row alone is all call overhead. The peer takes codes and validates nothing."
)
ITERATIONS = 10
# A fit has two stages.
FIXED_EFFORT = {"n_init": 1, "max_iter": ITERATIONS // 2, "tol": 0, "early_stopping": False}


def are_close(actual, expected):
    return np.allclose(actual, expected, rtol=1e-7, atol=1e-9)


def are_equally_probable(actual, expected):
    """Paths can tie, so their log-probabilities are compared."""
    return are_close(actual[0], expected[0])


def create_random_hmm(n_states, n_symbols, rng, **settings):
    rows = [rng.dirichlet(np.ones(k), n_states) for k in (n_states, n_symbols, n_states)]
    return ketfit.HiddenMarkovModel.from_matrices(*rows[:2], rows[2][0], **settings)


def create_random_split_model(n_states, n_substates, n_symbols, rng):
    blocks = [random_process(n_states, n_symbols, 3, rng).kraus_ for _ in range(n_substates)]
    kraus = np.stack(blocks, axis=1)[:, :, :, None]
    return ketfit.SplitHiddenQuantumMarkovModel.from_kraus(kraus, periodic=True)


def create_peer_benchmark(model, method, run, peer_calls, check=are_close, limit=CALL_OVERHEAD):
    return Benchmark(f"{type(model).__name__}.{method}", run, peer_calls, check, limit=limit)


def create_baseline_benchmark(model, method, run, **baselines):
    return Benchmark(f"{type(model).__name__}.{method}", run, baselines=baselines)


def have_equal_frequencies(actual, expected):
    """Within five standard errors of a sample whose neighbouring symbols are weakly correlated."""
    actual = np.ravel(actual)
    expected = np.ravel(expected)
    frequencies = [np.bincount(codes, minlength=100) / len(codes) for codes in (actual, expected)]
    return (
        len(actual) == len(expected)
        and np.abs(np.subtract(*frequencies)).max() < 5 / len(actual) ** 0.5
    )


def create_prediction_benchmarks(model, codes, scan):
    """Yield the methods that every model with a hidden state has, on one sequence."""
    n = len(codes)
    log_symbols = np.log(len(model.symbols_))
    batch = codes[None]
    hmm = isinstance(model, ketfit.HiddenMarkovModel)
    totals = (
        peers.create_hmm_scorers(model, batch)
        if hmm
        else {"JAX scan": lambda: scan.score_samples(batch)}
    )
    for method, compute_output in [
        ("score_samples", lambda total: total),
        ("score", lambda total: total[0] / n),
        (
            "description_accuracy",
            lambda total: peers.compute_description_accuracy(1 + total[0] / n / log_symbols),
        ),
    ]:
        peer_calls = {
            name: lambda f=f, compute_output=compute_output: compute_output(f())
            for name, f in totals.items()
        }
        yield create_peer_benchmark(
            model, method, partial(getattr(model, method), batch), peer_calls
        )
    for method, inputs, peer in [
        ("log_probabilities", batch, scan.log_probabilities),
        ("predict_proba", codes, scan.predict_proba),
        ("predict", codes, scan.predict),
        ("forecast", codes, scan.forecast),
    ]:
        run = partial(getattr(model, method), inputs)
        yield create_peer_benchmark(model, method, run, {"JAX scan": partial(peer, inputs)})
    samplers = {"JAX scan": lambda: scan.sample(n)}
    if hmm and n < 1000:  # hmmlearn's loop is in Python
        samplers["hmmlearn"] = partial(
            lambda peer: peer.sample(n)[0], peers.convert_to_hmmlearn(model)
        )
    yield create_peer_benchmark(
        model, "sample", lambda: model.sample(n, random_state=1), samplers, have_equal_frequencies
    )


def create_state_benchmarks(model, codes):
    for method, peer_calls in peers.create_hmm_state_peers(model, codes).items():
        check = are_equally_probable if method == "decode" else are_close
        yield create_peer_benchmark(
            model, method, partial(getattr(model, method), codes), peer_calls, check
        )


def has_comparable_objective(actual, expected, rows):
    """Compare the objective: the log-likelihood per symbol, with the same prior."""
    tables = expected.startprob_, expected.transmat_, expected.emissionprob_
    prior = actual.smoothing * sum(np.log(table).sum() for table in tables) / rows.size
    margin = 0.01 + 2 / rows.size
    return actual.history_[-1] > peers.score_with_hmmlearn(expected, rows) + prior - margin


def create_fit_benchmark(process, rows, inputs=None):
    """hmmlearn takes over after our first two iterations. On long input our first five are on a
    sample, so the check is on what the fits reach.
    """
    n = process.n_states
    rows = np.asarray(rows)
    inputs = rows if inputs is None else inputs
    model = ketfit.HiddenMarkovModel(n, symbols=process.symbols_, random_state=0, **FIXED_EFFORT)
    start = clone(model).set_params(max_iter=1).fit(inputs)
    return create_peer_benchmark(
        model,
        "fit",
        lambda: model.fit(inputs),
        {"hmmlearn": peers.create_hmmlearn_fit(start, rows, ITERATIONS - 2)},
        lambda actual, expected: has_comparable_objective(actual, expected, rows),
        FIT_OVERHEAD,
    )


@register_job("6 states, 10 symbols, one sequence", "steps", small=100, large=200_000)
def benchmark_hmm(size, rng):
    model = create_random_hmm(6, 10, rng)
    codes = np.array(model.sample(size, random_state=rng))
    yield from create_prediction_benchmarks(model, codes, peers.JaxScan(model))
    yield from create_state_benchmarks(model, codes)
    yield create_fit_benchmark(model, codes[None])
    yield from create_accessor_benchmarks(
        model,
        count_parameters=lambda: model.count_parameters(10),
        transfer_matrices=model.transfer_matrices,
        from_matrices=lambda: model.from_matrices(model.transition_, model.emission_),
    )


@register_job("40 states, 5,000 words, one pandas column", "steps", small=20, large=30_000)
def benchmark_words(size, rng):
    import pandas as pd

    index = pd.Index([f"word{number}" for number in range(5000)])
    model = create_random_hmm(40, len(index), rng, symbols=index.tolist())
    column = pd.Series(model.sample(size, random_state=rng))
    peer = peers.convert_to_hmmlearn(model)

    def wrap_with_encoding(method):
        return {"hmmlearn": lambda: method(index.get_indexer(column)[:, None])}

    yield create_peer_benchmark(
        model,
        "score_samples",
        lambda: model.score_samples([column]),
        wrap_with_encoding(peer.score),
        limit=ALPHABET_OVERHEAD,
    )
    yield create_peer_benchmark(
        model,
        "decode",
        lambda: model.decode(column),
        wrap_with_encoding(peer.decode),
        are_equally_probable,
        ALPHABET_OVERHEAD,
    )
    yield create_fit_benchmark(model, index.get_indexer(column)[None], [column])


@register_job("6 states, read-only float32 rows of 8 steps", "rows", small=1, large=20_000)
def benchmark_short_rows(size, rng):
    model = create_random_hmm(6, 10, rng)
    quantum = random_process(3, 10, 2, rng)
    codes = np.array(model.sample(8, size, random_state=rng))
    rows = codes.astype(np.float32)
    lists = codes.tolist()
    scan = peers.JaxScan(quantum)
    rows.flags.writeable = False
    yield create_peer_benchmark(
        model,
        "score_samples",
        lambda: model.score_samples(rows),
        peers.create_hmm_scorers(model, codes),
        lambda actual, expected: are_close(actual.sum(), expected.sum()),
        ROW_OVERHEAD,
    )
    yield create_peer_benchmark(
        quantum,
        "log_probabilities",
        lambda: quantum.log_probabilities(lists),
        {"JAX scan": lambda: list(scan.log_probabilities(np.array(lists)))},
        limit=ROW_OVERHEAD,
    )
    yield create_peer_benchmark(
        quantum,
        "sample",
        lambda: quantum.sample(8, size, random_state=1),
        {"JAX scan": lambda: scan.sample(8, size)},
        have_equal_frequencies,
        ROW_OVERHEAD,
    )
    yield create_fit_benchmark(model, codes, rows)


def create_operator_benchmarks(model, size, rng):
    codes = np.array(model.sample(size, random_state=rng))
    scan = peers.JaxScan(model)
    yield from create_prediction_benchmarks(model, codes, scan)
    yield create_peer_benchmark(
        model,
        "filter",
        lambda: model.filter(codes),
        {"JAX scan": lambda: scan.filter(codes, model.initial_state_.shape)},
    )
    # An HMM with as many real numbers of state does less: it takes no roots, and keeps no beam.
    classical = create_random_hmm(model.initial_state_.size, len(model.symbols_), rng)
    peer = peers.convert_to_hmmlearn(classical)
    column = codes[:, None]
    prefix = codes[: max(100, size // 10)]
    yield create_baseline_benchmark(
        model, "smooth", lambda: model.smooth(codes), hmmlearn=lambda: peer.predict_proba(column)
    )
    yield Benchmark(
        f"{type(model).__name__}.decode",
        lambda: model.decode(prefix, beam_width=32),
        baselines={
            "hmmlearn, once for each of 32 beams": lambda: peer.decode(np.tile(prefix, 32)[:, None])
        },
    )
    learner = type(model)(**model.get_params() | FIXED_EFFORT | {"random_state": 0})
    fit = peers.create_hmmlearn_fit(classical, codes[None], ITERATIONS)
    yield create_baseline_benchmark(model, "fit", lambda: learner.fit(codes[None]), hmmlearn=fit)
    yield from create_accessor_benchmarks(
        model,
        count_parameters=lambda: model.count_parameters(10),
        transfer_matrices=model.transfer_matrices,
        from_kraus=lambda: model.from_kraus(
            model.kraus_, **({"periodic": True} if hasattr(model, "periodic") else {})
        ),
        to_qiskit=model.to_qiskit,
    )


@register_job("3 states, 2 operators, 4 symbols, one sequence", "steps", small=100, large=100_000)
def benchmark_quantum(size, rng):
    model = random_process(3, 4, 2, rng)
    classical = create_random_hmm(3, 4, rng)
    yield from create_operator_benchmarks(model, size, rng)
    yield from create_accessor_benchmarks(model, from_hmm=lambda: model.from_hmm(classical))


@register_job("3 sub-states of 2, 2 symbols, one sequence", "steps", small=100, large=100_000)
def benchmark_split(size, rng):
    yield from create_operator_benchmarks(create_random_split_model(2, 3, 2, rng), size, rng)


@register_job("order 3, 60 characters, one text", "steps", small=100, large=200_000)
def benchmark_ngram(size, rng):
    """scikit-learn's counts are the reference: it has no smoothed model to check results with."""
    from sklearn.feature_extraction.text import CountVectorizer

    letters = [chr(code) for code in range(48, 108)]
    source = create_random_hmm(12, len(letters), rng, symbols=letters)
    text = "".join(source.sample(size, random_state=rng))
    model = ketfit.NGramModel(3, tokens="characters", symbols=letters, random_state=0)
    counter = CountVectorizer(analyzer="char", ngram_range=(1, 3), lowercase=False)
    yield create_baseline_benchmark(
        model, "fit", lambda: model.fit(text), CountVectorizer=lambda: counter.fit([text])
    )
    methods = ["score", "score_samples", "description_accuracy", "log_probabilities"]
    calls = {
        name: partial(getattr(model, name), text) for name in [*methods, "predict", "predict_proba"]
    }
    calls |= {"forecast": lambda: model.forecast(text, 3), "sample": lambda: model.sample(size)}
    for name, call in calls.items():
        yield create_baseline_benchmark(
            model, name, call, CountVectorizer=lambda: counter.transform([text])
        )


@register_job("3 classes of 4-state HMMs, rows of 40 steps", "rows", small=3, large=3_000)
def benchmark_classifier(size, rng):
    from scipy.special import log_softmax

    sources = [create_random_hmm(4, 5, rng) for _ in range(3)]
    groups = [np.array(source.sample(40, size // 3, random_state=rng)) for source in sources]
    rows = np.vstack(groups)
    labels = np.repeat(range(3), size // 3)
    model = ketfit.SequenceClassifier(ketfit.HiddenMarkovModel(4, **FIXED_EFFORT), random_state=0)
    starts = clone(model).set_params(estimator__max_iter=1).fit(rows, labels).estimators_
    fits = [
        peers.create_hmmlearn_fit(*pair, ITERATIONS - 2)
        for pair in zip(starts, groups, strict=True)
    ]
    yield create_peer_benchmark(
        model,
        "fit",
        lambda: model.fit(rows, labels),
        {"hmmlearn": lambda: [fit() for fit in fits]},
        lambda actual, expected: all(
            map(has_comparable_objective, actual.estimators_, expected, groups, strict=False)
        ),
        FIT_OVERHEAD,
    )
    totals = [
        peers.create_hmm_scorers(estimator, rows)["dynamax"] for estimator in model.estimators_
    ]
    for method, compute_output in [
        ("predict_log_proba", lambda scores: log_softmax(scores, axis=0).T),
        ("predict_proba", lambda scores: np.exp(log_softmax(scores, axis=0)).T),
        ("predict", lambda scores: np.argmax(scores, axis=0)),
    ]:
        peer = {
            "dynamax": lambda compute_output=compute_output: compute_output(
                [total() for total in totals]
            )
        }
        yield create_peer_benchmark(model, method, partial(getattr(model, method), rows), peer)
