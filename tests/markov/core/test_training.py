import numpy as np
import pytest

from ketfit.markov import (
    random_process,
)
from ketfit.markov.core import chains, kraus
from ketfit.markov.core.encoding.sequences import EncodedSequences
from ketfit.markov.core.inference.steps import GroupedMatrices, KrausFactors, SmallMatrices
from ketfit.markov.core.training import stiefel
from ketfit.markov.core.training.likelihood import (
    compute_log_likelihood,
    compute_value_and_gradient,
)
from tests.markov import oracle
from tests.markov.helpers import (
    MODEL_FACTORIES,
    encode_codes,
    sample_ragged_sequences,
)


@pytest.mark.parametrize(
    ("name", "transfer_class"),
    [
        ("qubit", SmallMatrices),
        ("five states", GroupedMatrices),
        ("nine states", KrausFactors),
        ("split", SmallMatrices),
        ("ring of two", GroupedMatrices),
        ("large split", KrausFactors),
    ],
)
def test_gradients_match_finite_differences(name, transfer_class):
    rng = np.random.default_rng(2)
    model = MODEL_FACTORIES[name](rng)
    sequences = sample_ragged_sequences(rng, 30, 14)
    operators = model._get_operators()
    data = encode_codes(sequences, 3)
    assert isinstance(kraus.build_process(operators, data).transfer, transfer_class)
    value, kraus_gradient, state_gradient = compute_value_and_gradient(operators, data)
    expected = sum(
        oracle.compute_log_likelihood(model.kraus_, model.initial_state_, s) for s in sequences
    )
    assert value == pytest.approx(expected, rel=1e-12)
    direction = oracle.sample_isometry(rng, *operators.kraus.shape)
    shift = oracle.sample_density_matrix(rng, *operators.initial.shape) - operators.initial

    def evaluate_at(step_size):
        perturbed = (
            operators.kraus + step_size * direction,
            operators.links,
            operators.initial + step_size * shift,
        )
        return compute_value_and_gradient(kraus.Operators(*perturbed), data)[0]

    derivative = 2 * np.vdot(kraus_gradient, direction).real + np.vdot(state_gradient, shift).real
    assert (evaluate_at(1e-6) - evaluate_at(-1e-6)) / 2e-6 == pytest.approx(
        derivative, rel=1e-6, abs=1e-6
    )


def test_the_polar_factor_has_the_correct_gradient():
    rng = np.random.default_rng(3)
    links = oracle.create_random_split_model(rng, 2, 3, 2)._get_operators().links
    free, weights, direction = rng.normal(size=(3, 2, len(links), 1, 2, 4)).view(complex)
    endpoints = [
        np.vdot(weights, stiefel.compute_polar_factor(free + step_size * direction, links)[0]).real
        for step_size in (1e-6, -1e-6)
    ]
    derivative = np.vdot(stiefel.compute_polar_factor(free, links)[1](weights), direction).real
    assert (endpoints[0] - endpoints[1]) / 2e-6 == pytest.approx(derivative, rel=1e-6)


@pytest.mark.parametrize("n_states", [3, 18, 32])
def test_expected_counts_are_the_likelihoods_derivatives(n_states):
    rng = np.random.default_rng(4)
    chain = oracle.create_random_hmm(rng, n_states, 3)._get_chain()
    data = encode_codes([[1, *s] for s in sample_ragged_sequences(rng, 30, 12)], 3)
    directions = [rng.normal(size=array.shape) for array in chain]

    def evaluate_at(step_size):
        perturbed = (
            array * np.exp(step_size * direction)
            for array, direction in zip(chain, directions, strict=True)
        )
        return chains.compute_expected_counts(chains.Chain(*perturbed), data)[0]

    derivative = sum(
        map(np.vdot, chains.compute_expected_counts(chain, data)[1], directions, strict=False)
    )
    assert (evaluate_at(1e-6) - evaluate_at(-1e-6)) / 2e-6 == pytest.approx(derivative, rel=1e-6)


def test_omitting_absent_symbols_keeps_the_gradient():
    operators = random_process(2, 30, random_state=0)._get_operators()
    codes = [4, 17, 4, 29]
    sparse_data = EncodedSequences(np.array(codes, np.int32), np.array([4]), 30)
    # A missing step at the end changes no probability, and involves every symbol.
    full_data = EncodedSequences(np.array([*codes, 30], np.int32), np.array([5]), 30)
    assert (sparse_data.compacted[1].n_symbols, full_data.compacted[1].n_symbols) == (3, 30)
    value, gradient, _ = compute_value_and_gradient(operators, sparse_data)
    assert value == pytest.approx(compute_log_likelihood(operators, full_data))
    direction = 1e-6 * np.random.default_rng(0).normal(size=(30, 1, 1, 2, 4)).view(complex)
    endpoints = [
        oracle.compute_log_likelihood((operators.kraus + t)[:, 0], operators.initial[0], codes)
        for t in (direction, -direction)
    ]
    assert 4 * np.vdot(gradient, direction).real == pytest.approx(
        endpoints[0] - endpoints[1], rel=1e-5
    )
