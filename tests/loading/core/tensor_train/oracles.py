"""Slow, independent evaluations of tensor trains and circuits."""

import itertools
from functools import reduce

import numpy as np

from ketfit.loading.core.tensor_train.distribution import TrainDistribution
from ketfit.loading.core.tensor_train.train import split_into_bits


def create_random_train(qubits, max_rank, seed, uniform_qubits=()):
    sites = np.array([q for q in reversed(range(sum(qubits))) if q not in uniform_qubits])
    state = np.random.default_rng(seed).standard_normal((1, 2 ** len(sites), 1))
    max_ranks = np.broadcast_to(max_rank, len(sites)).tolist()
    return TrainDistribution(qubits, sites, split_into_bits([state], max_ranks)[0])


def compute_state(train):
    """Multiply one matrix per qubit for each basis state."""
    n_qubits = sum(train.qubits)
    amplitudes = []
    for bits in itertools.product([0, 1], repeat=n_qubits):
        pairs = zip(train.cores, train.sites, strict=True)
        amplitudes.append(reduce(np.matmul, [core[:, bits[-1 - q]] for core, q in pairs]).item())
    return np.array(amplitudes) / np.sqrt(2) ** (n_qubits - len(train.sites))
