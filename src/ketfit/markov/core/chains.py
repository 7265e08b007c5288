"""Classical hidden Markov chains: their process, the Baum-Welch update, and their Kraus form."""

from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import ComplexArray, FloatArray, IntArray
from ketfit._core.jit.decorators import kernel
from ketfit.markov.core.encoding.sequences import EncodedSequences
from ketfit.markov.core.inference.engine import run_inference
from ketfit.markov.core.inference.process import (
    EMPTY,
    Process,
    allocate_aligned,
    build_matrix_transfer,
    compute_padded_width,
    pad_rows,
)


class Chain(NamedTuple):
    """Each row is a distribution. A state emits a symbol, and then makes a transition."""

    initial: FloatArray  # (states,)
    transition: FloatArray  # (states, states), or (symbols, states, states) if edge-emitting
    emission: FloatArray  # (states, symbols)

    @property
    def is_edge_emitting(self) -> bool:
        """Whether the transition depends on the emitted symbol."""
        return self.transition.ndim == 3

    def compute_matrices(self) -> FloatArray:
        """Return p(symbol, next state | state), of shape (symbols, states, states)."""
        return np.asarray(self.emission.T[:, :, None] * self.transition)


def build_process(chain: Chain) -> Process:
    if chain.is_edge_emitting:
        return _build_edge_process(chain)
    n_states, n_symbols = chain.emission.shape
    width = compute_padded_width(n_states)
    # One allocation: the transition matrix, the initial state, and the weights of each code.
    rows = allocate_aligned(width + n_symbols + 2, width)
    rows.fill(0)
    rows[:n_states, :n_states] = chain.transition
    rows[width, :n_states] = chain.initial
    rows[width + 1 : -1, :n_states] = chain.emission.T
    rows[-1, :n_states] = 1
    weights = rows[width + 1 :].ravel()
    return Process(
        transfer=build_matrix_transfer(rows[None, :width]),
        weights=weights,
        trace=rows[-1],
        initial=rows[width],
        gradient_size=weights.size + width**2,
        step_nanoseconds=6 + 0.13 * width**2,
        is_signed=False,
    )


def _build_edge_process(chain: Chain) -> Process:
    n_states, n_symbols = chain.emission.shape
    width = compute_padded_width(n_states)
    matrices = allocate_aligned(n_symbols + 1, width, width)
    matrices.fill(0)
    matrices[:-1, :n_states, :n_states] = chain.compute_matrices()
    matrices[:-1].sum(axis=0, out=matrices[-1])
    trace, initial = pad_rows(np.stack([np.ones(n_states), chain.initial]))
    return Process(
        transfer=build_matrix_transfer(matrices),
        weights=EMPTY,
        trace=trace,
        initial=initial,
        gradient_size=matrices.size,
        step_nanoseconds=4 + 0.14 * width**2,
        is_signed=False,
    )


def compute_posteriors(
    states: FloatArray, weights: FloatArray, weight_rows: IntArray, n_states: int
) -> FloatArray:
    """Return ``states[t] * weights[weight_rows[t]]`` for each t, normalized and unpadded."""
    posteriors = np.empty((len(weight_rows), n_states))
    _fill_posteriors(states, weights, weight_rows, posteriors)
    return posteriors


@kernel
def _fill_posteriors(
    states: FloatArray, weights: FloatArray, weight_rows: IntArray, posteriors: FloatArray
) -> None:
    for t in range(len(posteriors)):
        total = 0.0
        row = weight_rows[t]
        for i in range(posteriors.shape[1]):
            total += states[t, i] * weights[row, i]
        scale = 1 / total
        for i in range(posteriors.shape[1]):
            posteriors[t, i] = states[t, i] * weights[row, i] * scale


def compute_expected_counts(
    chain: Chain, data: EncodedSequences, n_threads: int = 1
) -> tuple[float, Chain]:
    """Return the log-likelihood, and the expected count of each start, transition and emission.

    Each count is a parameter times the derivative with respect to it. The unobserved transition
    after a sequence's last symbol is counted too, which does not move Baum-Welch's fixed points.
    """
    process = build_process(chain)
    n_states = len(chain.initial)
    result = run_inference(process, data, backward=True, n_threads=n_threads)
    gradient = result.gradient.reshape(-1, process.width)[:, :n_states]
    starts = chain.initial * ((data.lengths > 0) @ result.effects)[:n_states]
    if chain.is_edge_emitting:
        gradient = gradient.reshape(-1, process.width, n_states)[:, :n_states]
        edges = chain.compute_matrices() * (gradient[:-1] + gradient[-1])
        return result.log_likelihood, Chain(starts, edges, edges.sum(axis=2).T)
    counts = Chain(
        starts,
        chain.transition * gradient[data.n_symbols + 1 :][:n_states],
        chain.emission * gradient[: data.n_symbols].T,
    )
    return result.log_likelihood, counts


def normalize_counts(counts: Chain, smoothing: float = 0.0, n_pooled: int = 1) -> Chain:
    """Smooth and normalize in place: for a large alphabet, allocation would dominate the cost."""
    if n_pooled > 1:
        counts.emission[:, -1] += smoothing * (n_pooled - 1)
    for table in counts:
        if smoothing:
            table += smoothing
        table /= table.sum(axis=-1, keepdims=True)
    return counts


def run_baum_welch_step(
    chain: Chain, data: EncodedSequences, smoothing: float, n_threads: int = 1, n_pooled: int = 1
) -> tuple[float, Chain]:
    """Return the objective at ``chain``, and the next chain, whose objective is never lower.

    The objective is the log-likelihood plus ``smoothing`` times the logarithm of each parameter.
    The last symbol represents ``n_pooled`` symbols, which divide its probability equally.
    """
    log_likelihood, counts = compute_expected_counts(chain, data, n_threads)
    log_prior = smoothing * sum(float(np.log(table).sum()) for table in chain)
    if n_pooled > 1:
        log_pooled = np.log(chain.emission[:, -1])
        correction = n_pooled * (log_pooled - np.log(n_pooled)) - log_pooled
        log_prior += smoothing * float(correction.sum())
    return log_likelihood + log_prior, normalize_counts(counts, smoothing, n_pooled)


def convert_to_kraus(chain: Chain) -> ComplexArray:
    """Return K_(y,a) = sqrt(emission[a, y]) sum_j sqrt(transition[a, j]) |j><a|."""
    factors = np.sqrt(chain.emission), np.sqrt(chain.transition), np.eye(len(chain.initial))
    return np.asarray(np.einsum("ay,aj,ak->yajk", *factors), complex)
