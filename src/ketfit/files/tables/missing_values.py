"""The spellings of a missing value, and the numeric codes that stand for one."""

import re
from collections.abc import Sequence

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit.files.tables.file_format import FileFormat

# Numbers and dates match these in any letter case.
MARKERS = (
    *(
        "",
        "NA",
        "N/A",
        "#N/A",
        "NaN",
        "nan",
        "NULL",
        "?",
        "None",
        "-",
        "--",
        "---",
        ".",
        "..",
        "...",
    ),
    *(":", "n.a.", "<NA>", "NaT", "\N{EN DASH}", "\N{EM DASH}", "\N{HORIZONTAL ELLIPSIS}"),
)
# Labels are typed freely, so only the leading markers apply to them. "None" and "-" are often real
# categories, and any punctuation mark may be a symbol.
_N_SYMBOL_MARKERS = MARKERS.index("?")
_N_CATEGORY_MARKERS = MARKERS.index("None")

# Runs of nines, the limits of 16 and 32 bits, and the fill values of netCDF and GRIB.
_CODE_PATTERN = re.compile(
    r"-?9{2,}(\.9+)?|-9\.9+|-(7{3,}|8{3,})|-?3276[78]|-?214748364[78]|-?[0-9.]+e\+(2[0-9]|3[0-8])"
)
_MIN_OTHER_VALUES = 8
_MAX_CODES = 4
_MIN_CODE_CELLS = 3
_MIN_DISTINCT_VALUES = 10


class MissingValues:
    """The default markers, with the options ``missing`` and ``not_missing`` applied."""

    def __init__(self, file_format: FileFormat) -> None:
        self._added = [marker.strip() for marker in file_format.missing or ()]
        self._removed = {marker.strip().lower() for marker in file_format.not_missing or ()}
        self.spellings = self._list_markers(len(MARKERS))
        self.symbol_markers = frozenset(self._list_markers(_N_SYMBOL_MARKERS))
        self.category_markers = frozenset(map(str.lower, self._list_markers(_N_CATEGORY_MARKERS)))
        self.value_markers = frozenset(map(str.lower, self.spellings))
        self.added_markers = frozenset(map(str.lower, self._added))
        self.added_codes = _parse_codes(self._added)
        self.removed_codes = _parse_codes(list(self._removed))

    def _list_markers(self, n_defaults: int) -> list[str]:
        defaults = [m for m in MARKERS[:n_defaults] if not m or m.lower() not in self._removed]
        return [*defaults, *self._added]


def _parse_codes(markers: Sequence[str]) -> list[float]:
    literals = [marker.replace(",", ".") for marker in markers]
    return [float(x) for x in literals if re.fullmatch(r"[+-]?\d+\.?\d*(e[+-]?\d+)?", x, re.I)]


def format_code(code: float) -> str:
    return f"{code:.12g}"


def find_outlying_codes(values: FloatArray, extremes: Sequence[float]) -> list[float]:
    """Return the values such as -9999 that lie further from all others than those spread.

    ``extremes`` are the minimum and the maximum of ``values``, which may hold NaN. A negative code
    is also outlying among values that are never negative.
    """
    codes: list[float] = []
    for _ in range(_MAX_CODES):
        new_codes = [x for x in extremes if _CODE_PATTERN.fullmatch(format_code(x))]
        if not new_codes:
            break
        codes += new_codes
        values = values[~np.isnan(values) & ~np.isin(values, new_codes)]
        if len(values) < _MIN_OTHER_VALUES:
            return []
        extremes = [float(values.min()), float(values.max())]
    low, high = extremes
    return [
        code
        for code in dict.fromkeys(codes)
        if max(low - code, code - high) > high - low or code < 0 <= low
    ]


def is_suspected_code(values: FloatArray, minimum: float) -> bool:
    """Return whether a negative ``minimum``, such as -1 or -200, is frequent and isolated."""
    is_round = re.fullmatch(r"-\d+|-\d+\.9+", format_code(minimum))
    if not is_round or (n_cells := np.count_nonzero(values == minimum)) < _MIN_CODE_CELLS:
        return False
    others = values[values > minimum]
    if len(np.unique(others[:10_000])) < _MIN_DISTINCT_VALUES:
        return False
    low = others.min()
    is_only_negative = low >= 0 and n_cells > _MIN_CODE_CELLS * np.count_nonzero(others == low)
    return bool(low - minimum > others.max() - low or is_only_negative)
