"""The invariants of a fitted ``PanelForecaster``. Its forecasters validate themselves."""

from collections.abc import Hashable
from typing import Any

from ketfit._core.calendar.grids import check_grid
from ketfit._core.schema import (
    MAX_FLOAT,
    SEED,
    Array,
    Instance,
    ListOf,
    Nullable,
    Record,
    Rule,
    Validator,
)
from ketfit.reservoir.invariants.series_inputs import check_timeline

_SHORT_SERIES = Record(
    {
        "values": Array(None, low=-MAX_FLOAT, high=MAX_FLOAT, allow_empty=True),
        "timeline_": check_timeline,
    }
)


def check_panel(state: Validator, forecaster_rule: Rule) -> None:
    state.check_attributes(
        ids_=ListOf(_check_id),
        forecasters_=Instance(dict),
        short_series_=Instance(dict),
        time_grid_=Nullable(check_grid),
        seed_=SEED,
    )
    keys = [*state["forecasters_"], *state["short_series_"]]
    is_partition = len(keys) == len(state["ids_"]) == len(set(keys) & set(state["ids_"]))
    state.require(is_partition, "ids_", "list each key of forecasters_ and short_series_ once")
    state.require(state["forecasters_"], "forecasters_", "not be empty")
    timelines = []
    for key, forecaster in state["forecasters_"].items():
        path = f"forecasters_[{key!r}]"
        forecaster_rule(state, path, forecaster)
        is_valid = forecaster.is_flat_ and forecaster.timeline_ is not None
        state.require(is_valid, path, "forecast one series, with its times")
        timelines.append(forecaster.timeline_)
    for key, record in state["short_series_"].items():
        _SHORT_SERIES(state, f"short_series_[{key!r}]", record)
        timelines.append(record["timeline_"])
    if (grid := state["time_grid_"]) is not None:
        kinds = {grid["kind"], *(timeline["grid"]["kind"] for timeline in timelines)}
        state.require(kinds == {"number"}, "time_grid_", "be of numbers, as each series' times")


def _check_id(state: Validator, path: str, key: Any) -> None:
    Instance(Hashable)(state, path, key)
    for index, item in enumerate(key if isinstance(key, tuple) else ()):
        _check_id(state, f"{path}[{index}]", item)
