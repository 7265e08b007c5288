"""A text column as categories, with stray spellings merged."""

import unicodedata

import numpy as np
import pandas as pd

from ketfit.files.errors import InputError, Option
from ketfit.files.tables.table import Table, normalize_name, quote_names

# A variant with at most this fraction of its word's cells is a typo.
_MAX_STRAY_FRACTION = 0.03
# "NA" in at least this fraction of the cells may be a class.
_MIN_CLASS_FRACTION = 0.05


def normalize_spacing(category: str) -> str:
    """Fold whitespace, Unicode forms and a final period, which never distinguish categories."""
    return " ".join(unicodedata.normalize("NFKC", category).split()).removesuffix(".") or category


def normalize_category(category: str) -> str:
    return normalize_name(normalize_spacing(category))


def read_categories(
    table: Table, column: int, *, is_target: bool = False, merges_cases: bool = True
) -> pd.Categorical:
    """Merge spellings that differ in spaces, a final period, trailing zeros or a stray case.

    Each group takes its most frequent spelling, and a missing value becomes "".
    """
    is_numeric = table.infer_kind(column) == "number"
    codes, spellings = pd.factorize(table.read_labels(column))
    variants = pd.DataFrame(
        {"name": pd.Series(spellings, dtype=object), "count": np.bincount(codes)}
    )
    keys = variants["name"].map(normalize_spacing).astype(object)
    if is_numeric:  # merge 1 and 1.0, but not 01, which may be a code
        keys = keys.str.replace(r"^([+-]?\d+)[.,]0{1,2}$", r"\1", regex=True)
    markers = (
        table.missing_values.value_markers if is_numeric else table.missing_values.category_markers
    )
    missing_mask = variants["name"].str.lower().isin(markers)
    if not is_numeric and _is_label_na(table, column, variants, missing_mask, is_target):
        missing_mask &= variants["name"].str.lower() != "na"
    variants["name"] = variants["name"].mask(missing_mask, "")
    keys = keys.mask(missing_mask, "")
    variants["key"] = (
        _fold_stray_cases(table, column, keys, variants["count"]) if merges_cases else keys
    )
    modal = variants.sort_values("count", ascending=False, kind="stable").drop_duplicates("key")
    categories = pd.Categorical(variants["key"].map(modal.set_index("key")["name"]))
    if n_merged := int(((variants["name"] != np.asarray(categories)) * variants["count"]).sum()):
        table.add_note(
            f"{table.names[column]!r}: {n_merged:,} cell(s) were read as a category that is spelt "
            "with another letter case, spacing, full stop or number of decimals."
        )
    return categories[codes]


def _is_label_na(
    table: Table, column: int, variants: pd.DataFrame, missing_mask: pd.Series, is_target: bool
) -> bool:
    """Return whether "NA" is a label, as beside "EU" or "Cl". Reject an ambiguous target."""
    is_na = missing_mask & (variants["name"].str.lower() == "na")
    if not is_na.any() or "na" in table.missing_values.added_markers:
        return False
    if table.names[column] in table.conventions.get("na_labels", []):
        return True
    others = variants.loc[~missing_mask, "name"]
    pattern = "[A-Z][a-z]?" if (variants.loc[is_na, "name"] == "Na").all() else "[A-Z]{2,5}"
    looks_like_code = others.str.fullmatch(pattern).all() and (others.str.len() == 2).any()
    if looks_like_code and not set(others) <= {"YES", "NO"}:
        table.add_note(f"{table.names[column]!r}: NA is a category. --missing NA overrides that.")
        table.conventions.setdefault("na_labels", []).append(table.names[column])
        return True
    fraction = variants.loc[is_na, "count"].sum() / variants["count"].sum()
    if is_target and fraction >= _MIN_CLASS_FRACTION:
        raise InputError(
            t"{table.source}, column {table.names[column]!r} is ambiguous: 'NA', in {fraction:.0%} "
            t"of its rows, could be a class or a missing value. Use {Option('not_missing')} NA or "
            t"{Option('missing')} NA."
        )
    return False


def _fold_stray_cases(table: Table, column: int, keys: pd.Series, counts: pd.Series) -> pd.Series:
    """Fold the case of words such as yes, Yes and YES, but not of codes such as AA, Aa and aa."""
    folded = keys.str.casefold()
    groups = (
        counts.groupby(keys).sum().groupby(lambda key: key.casefold())
        if folded.nunique() < keys.nunique()
        else ()
    )
    varied = {word: group for word, group in groups if len(group) > 1}
    # Codes are short or repeat one letter, and their case may be irregular, as in mRNA or AaBb.
    words = {
        word
        for word, group in varied.items()
        if len(set(filter(str.isalpha, word))) > 2
        and all(
            key in (key.lower(), key.upper(), key.title(), key.capitalize()) for key in group.index
        )
    }
    stray = {
        word
        for word, group in varied.items()
        if words or group.sum() - group.max() <= max(1, _MAX_STRAY_FRACTION * group.sum())
    }
    if distinct := [key for word in varied.keys() - stray for key in varied[word].index]:
        table.add_note(
            f"{table.names[column]!r}: these differ in letter case only, and count as different "
            f"categories: {quote_names(sorted(distinct))}."
        )
    return keys.mask(folded.isin(stray), folded)
