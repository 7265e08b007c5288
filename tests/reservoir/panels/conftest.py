import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def sales():
    """Three stores with 48 months each, whose promotions add 30% of their level."""
    rng = np.random.default_rng(0)
    tables = []
    for store, level in {"north": 100, "east": 10, "south": 1000}.items():
        promotion = rng.random(48) < 0.3
        season = 0.2 * np.sin(np.arange(48) * np.pi / 6)
        value = level * (1 + season + 0.3 * promotion + rng.normal(0, 0.02, 48))
        time = pd.date_range("2020-01-01", periods=48, freq="MS")
        tables.append(
            pd.DataFrame({"id": store, "time": time, "value": value, "promotion": promotion})
        )
    return pd.concat(tables, ignore_index=True)
