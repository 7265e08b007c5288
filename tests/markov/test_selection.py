from sklearn.model_selection import GridSearchCV

from ketfit import markov
from ketfit.markov import (
    HiddenQuantumMarkovModel,
    NGramModel,
)
from tests.markov.helpers import (
    sample_rows,
)


def test_sizes_are_chosen_on_held_out_data():
    sequences = sample_rows(markov.published_process("monras"), 20, 200)
    selected = markov.select_size(NGramModel(random_state=0), sequences, order=[1, 2, 6])
    assert selected.settings == {"order": 2}
    search = GridSearchCV(HiddenQuantumMarkovModel(random_state=0), {"n_states": [1, 2]}, cv=2)
    assert search.fit(sequences).best_params_ == {"n_states": 2}
