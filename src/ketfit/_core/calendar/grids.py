"""Mappings between wall-clock times and step numbers. A model file stores their fields."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypedDict

import numpy as np

from ketfit._core.arrays import FloatArray, GenericArray, IntArray
from ketfit._core.schema import (
    BOOLEAN,
    MAX_FLOAT,
    Choice,
    Instance,
    Integer,
    ListOf,
    Number,
    Record,
    Rule,
    Validator,
)

SECONDS_PER_DAY = 86_400
_DAYS_PER_YEAR = 365.25
# A rounded time, such as 1999.917, is on the grid if it is within this fraction of a step.
_ROUNDING_TOLERANCE = 0.15
# The seasons of a fixed step, in seconds, each with the range of steps that it applies to.
_PERIODS = [
    (3600, 60, 299),
    (SECONDS_PER_DAY, 60, SECONDS_PER_DAY),
    (7 * SECONDS_PER_DAY, 300, SECONDS_PER_DAY),
]
_MIN_YEARLY_STEP = 3600
_MAX_YEARLY_STEP = 28 * SECONDS_PER_DAY


class Schedule(TypedDict):
    """Business days or hours."""

    weekmask: list[bool]  # from Monday
    slots: list[float]  # the times of day, in seconds


class Grid(ABC):
    """Evenly spaced times, as arrays of numbers or of ``datetime64``. Step 0 is the first."""

    kind: ClassVar[str]

    @abstractmethod
    def get_times(self, steps: IntArray) -> GenericArray: ...

    @abstractmethod
    def locate_times(self, times: GenericArray) -> FloatArray:
        """Return each time's step, which is an integer only if the time is on the grid."""

    def suggest_seasons(self) -> list[int]:
        """Return up to three increasing periods, in steps, that such series often have."""
        return []

    def to_record(self) -> dict[str, Any]:
        return {"kind": self.kind, **vars(self)}


@dataclass(frozen=True)
class NumberGrid(Grid):
    """Years, step numbers or seconds."""

    kind = "number"
    start: float
    step: float

    def get_times(self, steps: IntArray) -> GenericArray:
        if self._has_integer_times:
            return int(self.start) + int(self.step) * steps
        return np.round(self.start + self.step * steps, 10)

    def locate_times(self, times: GenericArray) -> FloatArray:
        steps = (times - self.start) / self.step
        if self._has_integer_times:
            return np.asarray(steps)
        return np.where(np.abs(steps - np.rint(steps)) < _ROUNDING_TOLERANCE, np.rint(steps), steps)

    @property
    def _has_integer_times(self) -> bool:
        return all(x == int(x) and abs(x) < 2**53 for x in (self.start, self.step))


@dataclass(frozen=True)
class DurationGrid(Grid):
    """Dates a fixed duration apart. ``start``, since 1970, and ``step`` count ``unit``."""

    kind = "duration"
    start: int
    step: int
    unit: Literal["s", "ms", "us", "ns"]

    def get_times(self, steps: IntArray) -> GenericArray:
        return (self.start + self.step * steps).astype(f"datetime64[{self.unit}]")

    def locate_times(self, times: GenericArray) -> FloatArray:
        elapsed = times - np.datetime64(self.start, self.unit)
        steps, remainders = np.divmod(elapsed, step := np.timedelta64(self.step, self.unit))
        return np.asarray(steps + remainders / step)

    def suggest_seasons(self) -> list[int]:
        step = float(np.timedelta64(self.step, self.unit) / np.timedelta64(1, "s"))
        seasons = [
            int(period // step)
            for period, min_step, max_step in _PERIODS
            if min_step <= step <= max_step and step < period and not period % step
        ]
        if _MIN_YEARLY_STEP <= step <= _MAX_YEARLY_STEP:
            seasons.append(round(_DAYS_PER_YEAR * SECONDS_PER_DAY / step))
        return seasons


@dataclass(frozen=True)
class MonthGrid(Grid):
    """One date in every ``step`` months, from month ``start`` since 1970.

    It is ``day``, or the last of a shorter month. On a weekend it moves to a later weekday if
    ``roll`` is 1, and to an earlier one if that is -1.
    """

    kind = "month"
    start: int
    step: int
    day: int
    roll: int = 0

    def get_times(self, steps: IntArray) -> GenericArray:
        months = (self.start + self.step * steps).astype("datetime64[M]")
        one_day = np.timedelta64(1, "D")
        next_months = months + np.timedelta64(1, "M")
        days = np.minimum(months + (self.day - 1) * one_day, next_months - one_day)
        if self.roll:
            days = np.busday_offset(days, 0, "forward" if self.roll > 0 else "backward")
        return np.asarray(days.astype("datetime64[s]"))

    def locate_times(self, times: GenericArray) -> FloatArray:
        return (times.astype("datetime64[M]").astype(np.int64) - self.start) / self.step

    def suggest_seasons(self) -> list[int]:
        return [12 // self.step] if self.step < 12 and 12 % self.step == 0 else []


@dataclass(frozen=True)
class ScheduleGrid(Grid):
    """The times of a schedule, from slot ``first_slot`` of day ``start`` since 1970."""

    kind = "schedule"
    start: int
    first_slot: int
    schedule: Schedule

    def get_times(self, steps: IntArray) -> GenericArray:
        slots = self._get_slots()
        day_offsets, indices = np.divmod(steps + self.first_slot, len(slots))
        first_day = np.datetime64(self.start, "D")
        days = np.busday_offset(first_day, day_offsets, "forward", self.schedule["weekmask"])
        return np.asarray(days + slots[indices])

    def locate_times(self, times: GenericArray) -> FloatArray:
        weekmask = self.schedule["weekmask"]
        slots = self._get_slots()
        days = times.astype("datetime64[D]")
        indices = np.searchsorted(slots, times - days)
        is_scheduled = (slots.take(indices, mode="clip") == times - days) & np.is_busday(
            days, weekmask
        )
        steps = np.busday_count(np.datetime64(self.start, "D"), days, weekmask) * len(slots)
        return np.asarray(steps + indices - self.first_slot - np.where(is_scheduled, 0, 0.5))

    def suggest_seasons(self) -> list[int]:
        n_slots = len(self.schedule["slots"])
        week = n_slots * sum(self.schedule["weekmask"])
        periods = {n_slots, week} if n_slots > 1 else {week, round(week * _DAYS_PER_YEAR / 7)}
        return sorted(periods - {1})

    def _get_slots(self) -> GenericArray:
        return np.rint(np.multiply(self.schedule["slots"], 1e6)).astype("timedelta64[us]")


_GRID_CLASSES = {grid.kind: grid for grid in (NumberGrid, DurationGrid, MonthGrid, ScheduleGrid)}


def build_grid(record: dict[str, Any]) -> Grid:
    """Invert :meth:`Grid.to_record`."""
    fields = dict(record)
    return _GRID_CLASSES[fields.pop("kind")](**fields)


def check_schedule(validator: Validator, path: str, schedule: Any) -> None:
    rules = {"weekmask": ListOf(BOOLEAN, 7), "slots": ListOf(Number(0, SECONDS_PER_DAY))}
    Record(rules)(validator, path, schedule)
    validator.require(any(schedule["weekmask"]), f"{path}['weekmask']", "include a day")
    is_increasing = (np.diff(schedule["slots"]) > 0).all()
    validator.require(is_increasing, f"{path}['slots']", "be strictly increasing")


def check_grid(validator: Validator, path: str, record: Any) -> None:
    """The rule for the result of :meth:`Grid.to_record`."""
    rules_by_kind: dict[str, dict[str, Rule]] = {
        "number": {
            "start": Number(-MAX_FLOAT, MAX_FLOAT),
            "step": Number(1 / MAX_FLOAT, MAX_FLOAT),
        },
        "duration": {
            "start": Integer(1 - 2**63, 2**63 - 1),
            "step": Integer(1, 2**63 - 1),
            "unit": Choice("s", "ms", "us", "ns"),
        },
        "month": {
            "start": Integer(-(2**31), 2**31),
            "step": Integer(1, 2**31),
            "day": Integer(1, 31),
            "roll": Integer(-1, 1),
        },
        "schedule": {
            "start": Integer(-(2**31), 2**31),
            "first_slot": Integer(0, 2**31),
            "schedule": check_schedule,
        },
    }
    Instance(dict)(validator, path, record)
    kind_rule = Choice(*rules_by_kind)
    kind_rule(validator, f"{path}['kind']", record.get("kind"))
    Record({"kind": kind_rule} | rules_by_kind[record["kind"]])(validator, path, record)
