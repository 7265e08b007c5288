"""The names of months and weekdays in many languages, from the Unicode CLDR."""

import re
import unicodedata
from collections.abc import Collection
from functools import cache

lazy from babel import Locale

_LANGUAGES = (
    *("de", "de_AT", "fr", "es", "it", "pt", "nl", "ca", "sv", "da", "nb", "fi", "is", "pl", "cs"),
    *("sk", "sl", "hr", "hu", "ro", "tr", "el", "ru", "uk", "bg", "lt", "lv", "et", "id"),
)
_MIN_ABBREVIATION = 3
# The words between the fields of a date.
_CONNECTIVES = ("de", "del", "of", "at", "er", "st", "nd", "rd", "th", "\u0433", "r")


@cache
def _load_names(language: str) -> dict[str, int]:
    """Map each name, and each unambiguous abbreviation, to its month. A weekday has 0."""
    locale = Locale.parse(language)
    months: dict[str, set[int]] = {}
    weekdays = set(_CONNECTIVES)
    for context in ("format", "stand-alone"):
        for width in ("wide", "abbreviated"):
            weekdays |= {_fold_name(name) for name in locale.days[context][width].values()}
            for month, name in locale.months[context][width].items():
                word = _fold_name(name)
                for length in range(min(_MIN_ABBREVIATION, len(word)), len(word) + 1):
                    months.setdefault(word[:length], set()).add(month)
    if language == "de":
        months["mrz"] = {3}  # as Excel writes it
    unique = {word: min(numbers) for word, numbers in months.items() if len(numbers) == 1}
    return dict.fromkeys(weekdays, 0) | unique


def _fold_name(name: str) -> str:
    """Return the last word, in lowercase and without accents."""
    characters = unicodedata.normalize("NFKD", name.casefold())
    words = re.findall(r"[^\W\d_]+", "".join(c for c in characters if not unicodedata.combining(c)))
    return words[-1] if words else "?"


def translate_month_names(words: Collection[str]) -> dict[str, int] | None:
    """Map ``words`` to months, and weekdays to 0, or return None unless one language has all.

    English is tried first, and the other languages that have all the words must agree.
    """
    folded = {word: _fold_name(word) for word in words}
    for languages in (["en"], _LANGUAGES):
        translations = [
            {word: names[key] for word, key in folded.items()}
            for names in map(_load_names, languages)
            if all(key in names for key in folded.values())
        ]
        if translations:
            return translations[0] if all(t == translations[0] for t in translations) else None
    return None
