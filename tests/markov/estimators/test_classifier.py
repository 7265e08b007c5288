import numpy as np
from numpy.testing import assert_allclose

from ketfit import markov
from ketfit.markov import (
    HiddenQuantumMarkovModel,
    SequenceClassifier,
)
from tests.markov.helpers import (
    sample_rows,
)


def test_the_classifier_applies_bayes_rule():
    processes = [markov.random_process(2, k, random_state=k) for k in (3, 4)]
    sequences = [*sample_rows(processes[0], 60, 40), *sample_rows(processes[1], 30, 40)]
    labels = ["three"] * 60 + ["four"] * 30
    classifier = SequenceClassifier(HiddenQuantumMarkovModel(), random_state=0).fit(
        sequences, labels
    )
    assert (
        classifier.score(
            [*sample_rows(processes[0], 60, 40, 1), *sample_rows(processes[1], 30, 40, 1)], labels
        )
        > 0.95
    )
    joint = np.exp([model.score_samples([[0, 1]])[0] for model in classifier.estimators_]) * [1, 2]
    assert_allclose(classifier.predict_proba([[0, 1], []]), [joint / joint.sum(), [1 / 3, 2 / 3]])
