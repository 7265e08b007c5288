"""Slow reference implementations of what the engine computes. None is a missing step."""

import itertools

import numpy as np

from ketfit.markov import HiddenMarkovModel, SplitHiddenQuantumMarkovModel


def sample_isometry(rng, *shape):
    """Random matrices of this shape whose sum of K†K is the identity."""
    d = shape[-1]
    return np.linalg.qr(rng.normal(size=(np.prod(shape) // d, 2 * d)).view(complex))[0].reshape(
        shape
    )


def sample_density_matrix(rng, *shape):
    root = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    return root @ root.conj().mT / np.vdot(root, root)


def create_random_split_model(rng, n_symbols, n_substates, d, periodic=False):
    kraus = np.zeros((n_symbols, n_substates, 3, 1, d, d), complex)
    for n in range(n_substates):
        moves = [j for j, move in enumerate([0, 1, -1]) if periodic or 0 <= n + move < n_substates]
        kraus[:, n, moves] = sample_isometry(rng, n_symbols, len(moves), 1, d, d)
    initial = sample_density_matrix(rng, n_substates, d, d)
    return SplitHiddenQuantumMarkovModel.from_kraus(kraus, initial, periodic=periodic)


def create_random_hmm(rng, n_states, n_symbols):
    rows = [rng.dirichlet(np.ones(k), n_states) for k in (n_states, n_symbols, n_states)]
    return HiddenMarkovModel.from_matrices(rows[0], rows[1], rows[2][0])


def apply_symbol(kraus, state, symbol):
    """Return the unnormalized next state, of shape (d, d) or (substates, d, d)."""
    if symbol is None:
        return sum(apply_symbol(kraus, state, y) for y in range(len(kraus)))
    if state.ndim == 2:
        return sum(k @ state @ k.conj().T for k in kraus[symbol])
    result = np.zeros_like(state)
    for n, (j, move) in itertools.product(range(len(state)), enumerate([0, 1, -1])):
        result[(n + move) % len(state)] += apply_symbol(kraus[:, n, j], state[n], symbol)
    return result


def compute_log_likelihood(kraus, state, sequence):
    total = 0.0
    for symbol in sequence:
        state = apply_symbol(kraus, state, symbol)
        probability = np.einsum("...ii", state).sum().real
        total = total + np.log(probability)
        state = state / probability
    return total


def compute_path_probabilities(hmm, sequence):
    """The joint probability of the sequence with every path of an HMM's states."""
    result = {}
    for path in itertools.product(range(hmm.n_states), repeat=len(sequence)):
        transitions = [hmm.transition_[a, b] for a, b in itertools.pairwise(path)]
        emitted = [
            hmm.emission_[a, y] for a, y in zip(path, sequence, strict=True) if y is not None
        ]
        result[path] = hmm.initial_state_[path[0]] * np.prod(transitions) * np.prod(emitted)
    return result


def compute_probability(model, sequence):
    if isinstance(model, HiddenMarkovModel):
        return sum(compute_path_probabilities(model, sequence).values())
    return np.exp(compute_log_likelihood(model.kraus_, model.initial_state_, sequence))
