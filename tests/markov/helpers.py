"""Models and data that several test modules use."""

import numpy as np

from ketfit.markov import (
    HiddenMarkovModel,
    HiddenQuantumMarkovModel,
    NGramModel,
    SplitHiddenQuantumMarkovModel,
)
from ketfit.markov.core.encoding.sequences import EncodedSequences
from tests.markov import oracle


def create_random_quantum_model(rng, n_symbols, n_kraus, d):
    operators = oracle.sample_isometry(rng, n_symbols, n_kraus, d, d)
    return HiddenQuantumMarkovModel.from_kraus(operators, oracle.sample_density_matrix(rng, d, d))


MODEL_FACTORIES = {
    "qubit": lambda rng: create_random_quantum_model(rng, 3, 2, 2),
    "five states": lambda rng: create_random_quantum_model(rng, 3, 2, 5),
    "nine states": lambda rng: create_random_quantum_model(rng, 3, 1, 9),
    "split": lambda rng: oracle.create_random_split_model(rng, 3, 4, 2),
    "ring of two": lambda rng: oracle.create_random_split_model(rng, 3, 2, 3, periodic=True),
    "large split": lambda rng: oracle.create_random_split_model(rng, 3, 2, 9),
    "hmm": lambda rng: oracle.create_random_hmm(rng, 3, 3),
}


def encode_codes(sequences, n_symbols):
    codes = [n_symbols if y is None else y for sequence in sequences for y in sequence]
    return EncodedSequences(
        np.array(codes, np.int32), np.array([len(s) for s in sequences]), n_symbols
    )


def sample_ragged_sequences(rng, n_sequences, max_length):
    labels = np.array([0, 1, 2, 0, 1, 2, None])
    return [rng.choice(labels, rng.integers(max_length)).tolist() for _ in range(n_sequences)]


MODEL_CLASSES = [
    HiddenQuantumMarkovModel,
    SplitHiddenQuantumMarkovModel,
    HiddenMarkovModel,
    NGramModel,
]


def sample_rows(process, n_sequences, n_steps=500, seed=0):
    return np.array(process.sample(n_steps, n_sequences, random_state=seed))
