import numpy as np
import pandas as pd
import pytest

from ketfit.files.tables import numbers


@pytest.mark.parametrize("decimals", [".,", ".", ","])
def test_unformatted_parse_is_the_only_valid_candidate(decimals):
    rng = np.random.default_rng(0)
    n_parsed = 0
    tokens = ["1", "0", "234", "567", "89", "-", "+", ".", ",", ",", "e", "\n", " "]
    for _ in range(400):
        cells = ["".join(rng.choice(tokens, rng.integers(1, 4))).strip() or "7" for _ in range(2)]
        if (actual := numbers.parse_unformatted(cells, decimals)) is not None:
            candidates = numbers.parse_candidates(pd.Series(cells), decimals).values()
            valid = [values for values in candidates if not np.isnan(values).any()]
            assert valid, cells
            assert all(np.array_equal(values, actual) for values in valid), cells
            n_parsed += 1
    assert n_parsed > 40
    assert numbers.parse_unformatted(["1,234", "12,345"], ".,") is None
    assert numbers.parse_unformatted([], decimals) is None
