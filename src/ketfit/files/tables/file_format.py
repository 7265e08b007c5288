"""The options that describe a file, and the conventions that were inferred while reading one."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypedDict

from ketfit.files.errors import InputError, Option

LIST_OPTIONS = ("missing", "not_missing")

_ROW_RANGE = re.compile(r"([1-9][0-9]{0,11})-([1-9][0-9]{0,11})?")


class Conventions(TypedDict, total=False):
    """What a model's own file settled, and a short file could not. A model file stores these."""

    decimal: str
    date_formats: dict[str, str]  # by column name
    missing_codes: dict[str, list[float]]  # by column name
    na_labels: list[str]  # the columns in which "NA" is a category
    # The migration from model format 1 sets these two, to the units of that model's data.
    percent_factor: float
    converts_to_utc: bool


@dataclass(frozen=True)
class FileFormat:
    """The user's description of a file. None selects detection. docs/files.md has each field."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    sheet: str | None = None
    header: str | None = None
    skip_rows: str | None = None
    missing: Sequence[str] | None = None
    not_missing: Sequence[str] | None = None
    conventions: Conventions = field(default_factory=Conventions)

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(t"{Option('decimal')} must be . or , but got {self.decimal!r}.")
        if self.header is not None and not re.fullmatch("none|[1-9][0-9]{0,5}", self.header):
            raise InputError(
                t"{Option('header')} must be the row of the column names, counted from 1, or "
                t"none, got {self.header!r}."
            )
        self.list_skipped_ranges()

    def list_skipped_ranges(self) -> list[tuple[int, float]]:
        """Return ``skip_rows`` as half-open ranges of row indices, which count from 0."""
        text = "".join((self.skip_rows or "0").split())
        if re.fullmatch("[0-9]{1,12}", text):
            return [(0, int(text))] if int(text) else []
        ranges = []
        for item in text.split(","):
            match = _ROW_RANGE.fullmatch(item)
            if not match or int(match[2] or match[1]) < int(match[1]):
                raise InputError(
                    t"{Option('skip_rows')} must be a number of leading rows, or ranges of rows "
                    t"such as 2-2,50-60,90- but got {self.skip_rows!r}."
                )
            ranges.append((int(match[1]) - 1, int(match[2]) if match[2] else math.inf))
        return ranges

    def to_context(self) -> dict[str, Any]:
        """Return the fields that ``ketfit predict`` applies to another file."""
        stored = {key: value for key, value in vars(self).items() if value}
        # In a longer file, the row numbers of this file's footer would hold data.
        if "-" in stored.get("skip_rows", ""):
            del stored["skip_rows"]
        return stored

    def apply_defaults(self, stored: dict[str, Any]) -> FileFormat:
        """Return a copy in which the result of ``to_context`` replaces each absent option."""
        names = [field.name for field in fields(self) if not getattr(self, field.name)]
        return replace(self, **{name: stored[name] for name in names if name in stored})
