"""The most probable path of Kraus operators or of links.

A quantum state depends on the entire path, so no recursion is certain to find the optimum. Among
paths that reach the same state only the most probable is kept, as in the Viterbi algorithm.
"""

from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import ComplexArray, FloatArray, IntArray
from ketfit._core.jit.decorators import inline_no_refcount_kernel, kernel
from ketfit.markov.core.kraus import Operators


class BeamPath(NamedTuple):
    """The best path found, and whether it is certain that no other is more probable."""

    log_probability: float
    path: IntArray
    exact: bool


def find_beam_path(
    operators: Operators, codes: IntArray, beam_width: int, by_operator: bool
) -> BeamPath:
    """Return the best path of links, or with ``by_operator`` of ``link * n_kraus + operator``."""
    branches = np.expand_dims(operators.kraus, 3 if by_operator else 2)
    arrays = (
        np.array(array, order="C") for array in (branches, operators.links, operators.initial)
    )
    return BeamPath(*_run_beam_search(*arrays, codes, beam_width))


@inline_no_refcount_kernel
def _add_conjugated(
    operator: ComplexArray, state: ComplexArray, row_buffer: ComplexArray, result: ComplexArray
) -> None:
    """Add K state K† to ``result``. Both are flat, and only the upper triangle is computed."""
    d = len(operator)
    for i in range(d):
        for k in range(d):
            entry = 0j
            for j in range(d):
                entry += operator[i, j] * state[np.uintp(j * d + k)]
            row_buffer[k] = entry
        for j in range(i, d):
            entry = result[np.uintp(i * d + j)]
            for k in range(d):
                entry += row_buffer[k] * operator[j, k].conjugate()
            result[np.uintp(j * d + i)] = entry.conjugate()
            result[np.uintp(i * d + j)] = entry if j > i else entry.real


@inline_no_refcount_kernel
def _is_duplicate(states: ComplexArray, blocks: IntArray, index: int) -> bool:
    """Return whether a row before ``index`` has the same state in the same block."""
    for other in range(index):
        for i in range(states.shape[1]):
            difference = states[other, i] - states[index, i]
            if difference.real**2 + difference.imag**2 > 1e-24:
                break
        else:
            if blocks[other] == blocks[index]:
                return True
    return False


@inline_no_refcount_kernel
def _insert_sorted(order: IntArray, scores: FloatArray, index: int) -> None:
    """Insert ``index`` by decreasing score. Children arrive nearly sorted, as their parents are."""
    position = index
    while position and scores[order[position - 1]] < scores[index]:
        order[position] = order[position - 1]
        position -= 1
    order[position] = index


@kernel
def _run_beam_search(
    kraus: ComplexArray, links: IntArray, initial: ComplexArray, codes: IntArray, beam_width: int
) -> tuple[float, IntArray, bool]:
    """``kraus`` has shape (symbols, links, branches, operators, d, d)."""
    n_symbols, n_links, n_branches, n_kraus, d, _ = kraus.shape
    capacity = (beam_width + len(initial)) * n_links * n_branches
    states = np.zeros((capacity, d * d), np.complex128)
    blocks = np.arange(capacity)
    scores = np.zeros(capacity)
    child_states = np.zeros((capacity, d * d), np.complex128)
    child_traces = np.empty(capacity)
    child_scores = np.empty(capacity)
    child_parents = np.empty(capacity, np.int32)
    child_moves = np.empty(capacity, np.int32)
    child_order = np.arange(capacity)
    row_buffer = np.empty(d, np.complex128)
    backpointers = np.empty((len(codes), beam_width, 2), np.int32)
    beam_size = len(initial)
    for block in range(beam_size):
        for i in range(d * d):
            states[block, i] = initial[block, i // d, i % d]
    best_pruned_score = -np.inf
    for t in range(len(codes)):
        is_missing = codes[t] == n_symbols
        first_symbol = 0 if is_missing else codes[t]
        stop_symbol = n_symbols if is_missing else codes[t] + 1
        n_children = 0
        for parent in range(beam_size):
            for move in range(n_links * n_branches):
                link, branch = divmod(np.uint32(move), np.uint32(n_branches))
                if links[link, 0] != blocks[parent]:
                    continue
                for i in range(d * d):
                    child_states[n_children, i] = 0
                for symbol in range(first_symbol, stop_symbol):
                    for a in range(n_kraus):
                        _add_conjugated(
                            kraus[symbol, link, branch, a],
                            states[parent],
                            row_buffer,
                            child_states[n_children],
                        )
                child_traces[n_children] = 0.0
                for i in range(d):
                    child_traces[n_children] += child_states[n_children, i * (d + 1)].real
                if child_traces[n_children] > 1e-300:
                    child_scores[n_children] = scores[parent] + np.log(child_traces[n_children])
                    child_parents[n_children] = parent
                    child_moves[n_children] = move
                    _insert_sorted(child_order, child_scores, n_children)
                    n_children += 1
        beam_size = 0
        for rank in range(n_children):
            child = child_order[rank]
            score = child_scores[child]
            scale = 1 / child_traces[child]
            blocks[beam_size] = links[child_moves[child] // n_branches, 1]
            scores[beam_size] = score
            for i in range(d * d):
                states[beam_size, i] = child_states[child, i] * scale
            if _is_duplicate(states, blocks, beam_size):
                continue
            if beam_size == beam_width:
                best_pruned_score = max(best_pruned_score, score)
                break
            backpointers[t, beam_size, 0] = child_parents[child]
            backpointers[t, beam_size, 1] = child_moves[child]
            beam_size += 1
        if not beam_size:
            return -np.inf, np.zeros(0, np.intp), best_pruned_score == -np.inf
    path = np.empty(len(codes), np.intp)
    index = 0
    for t in range(len(codes) - 1, -1, -1):
        path[t] = backpointers[t, index, 1]
        index = backpointers[t, index, 0]
    # A path's probability never increases, so no pruned path can overtake a higher final score.
    return scores[0], path, best_pruned_score <= scores[0]
