"""Sequences of symbols from a text file, FASTA, FASTQ or a column of a table."""

import os
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import batched, chain
from pathlib import Path

import numpy as np
import pandas as pd

from ketfit.files.datasets.tokenization import (
    MAX_LABEL_COUNT,
    TOKENS,
    TOKENS_OPTION,
    SymbolSequence,
    TextUnit,
    infer_tokens,
    normalize_labels,
    split_words,
)
from ketfit.files.errors import InputError, Option
from ketfit.files.tables.delimited.lines import remove_skipped_rows
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.missing_values import MissingValues
from ketfit.files.tables.reader import TABLE_SUFFIXES, read_table
from ketfit.files.tables.table import Table, normalize_name, quote_names
from ketfit.files.tables.text import get_content_suffix, get_source_name, read_utf8

_BASES = "ACGTU"
_AMBIGUOUS_BASES = "NRYSWKMBDHVX-.?"
_AMBIGUOUS_RESIDUES = "XBZJ-.?"


@dataclass(frozen=True)
class Symbols:
    sequences: list[SymbolSequence]
    notes: list[str] = field(default_factory=list)
    tokens: str | None = None  # what one symbol is; None for FASTA and for grouped rows


def read_symbols(
    path: str | os.PathLike[str],
    column: str | None = None,
    *,
    group: str | None = None,
    tokens: str | None = None,
    gap: str | None = None,
    file_format: FileFormat | None = None,
) -> Symbols:
    """Read FASTA, one sequence per line, or a column whose cells are sequences or symbols.

    ``tokens`` says what one symbol is, and None detects it. ``group`` names a column that
    identifies each row's sequence, and ``gap`` a symbol that marks an unobserved step.
    """
    path = Path(path)
    file_format = file_format or FileFormat()
    if tokens not in (None, *TOKENS):
        raise InputError(t"{TOKENS_OPTION} must be one of {', '.join(TOKENS)}, got {tokens!r}.")
    if column or group or get_content_suffix(path) in TABLE_SUFFIXES:
        table = read_table(path, file_format, [name for name in (column, group) if name])
        symbols = _parse_table(table, column, group, tokens)
    else:
        text = remove_skipped_rows(read_utf8(path, file_format.encoding), file_format).decode()
        markers = MissingValues(file_format).symbol_markers
        symbols = _parse_text(get_source_name(path), text, tokens, markers)
    sequences = symbols.sequences
    if gap is not None:
        sequences = [_mask_symbols(sequence, {gap}) for sequence in sequences]
    return Symbols(sequences, symbols.notes + _find_suspicious_labels(sequences), symbols.tokens)


def _find_suspicious_labels(sequences: list[SymbolSequence]) -> list[str]:
    """Return notes on the labels of a small alphabet that may be typos or stray lines."""
    counts = Counter(chain.from_iterable(item for item in sequences if not isinstance(item, str)))
    labels = [label for label in counts if label is not None]
    if len(labels) > MAX_LABEL_COUNT:
        return []
    keys = {label: normalize_name(label).rstrip(".") for label in labels}
    variant_counts = Counter(keys.values())
    similar_labels = sorted(label for label in labels if variant_counts[keys[label]] > 1)
    rare_labels = [label for label in labels if counts[label] == 1 and label not in similar_labels]
    return [
        f"{description}: {', '.join(repr(label[:40]) for label in suspects)}."
        for suspects, description in [
            (similar_labels, "These look alike but count as different symbols"),
            (rare_labels, "These occur only once, and count as symbols unless you remove them"),
        ]
        if suspects
    ]


def _mask_symbols(sequence: SymbolSequence, masked_symbols: set[str]) -> SymbolSequence:
    if masked_symbols.isdisjoint(sequence):
        return sequence
    return [None if symbol in masked_symbols else symbol for symbol in sequence]


def _parse_text(source: str, text: str, tokens: str | None, markers: Collection[str]) -> Symbols:
    lines = [line.strip() for line in unicodedata.normalize("NFC", text).strip().split("\n")]
    if not any(lines):
        raise ValueError(f"{source} is empty.")
    first_line = next((line for line in lines if line and line[0] != ";"), "")
    if first_line.startswith(">") and tokens is None:
        return _parse_fasta(source, lines)
    if (
        lines[0].startswith("@")
        and any(line.startswith("+") for line in lines[1:200])
        and tokens is None
    ):
        return _parse_fastq(source, lines)
    return _parse_cells(source, lines, tokens, "line", markers)


def _parse_fastq(source: str, lines: list[str]) -> Symbols:
    """Read records of four lines: a name, the bases, a plus sign and the qualities."""
    for index, record in enumerate(batched(lines, 4, strict=False)):
        if len(record) < 4 or (record[0][:1], record[2][:1], len(record[1])) != (
            "@",
            "+",
            len(record[3]),
        ):
            raise InputError(
                t"{source} starts like FASTQ, but the record at line {4 * index + 1} is not four "
                t"complete lines. Convert it to FASTA, or read the file line by line with "
                t"{TOKENS_OPTION} characters."
            )
    return _read_residues(source, lines[1::4], "FASTQ")


def _parse_fasta(source: str, lines: list[str]) -> Symbols:
    records: list[list[str]] = []
    for line in lines:
        if line.startswith(">"):
            records.append([])
        elif line and not line.startswith(";"):
            records[-1].append("".join(line.split()))
    return _read_residues(source, list(map("".join, records)), "FASTA")


def _read_residues(source: str, records: list[str], format_name: str) -> Symbols:
    # Lowercase only marks repeats, and an asterisk marks the end of a protein.
    sequences = [record.upper().removesuffix("*") for record in records]
    letters = set().union(*sequences)
    if invalid := sorted(
        letter for letter in letters if not (letter.isalpha() or letter in "-.?*")
    ):
        raise InputError(
            t"{source} starts like {format_name}, but its sequences hold {invalid[0]!r}. Remove "
            t"it, or read the file line by line with {TOKENS_OPTION} characters."
        )
    is_nucleic = letters <= set(_BASES + _AMBIGUOUS_BASES)
    ambiguous = letters & set(_AMBIGUOUS_BASES if is_nucleic else _AMBIGUOUS_RESIDUES)
    alphabet_name = "nucleotides" if is_nucleic else "amino acids"
    note = f"Read as {format_name} of {alphabet_name}, ignoring letter case."
    if ambiguous:
        note += f" These ambiguity codes count as missing values: {' '.join(sorted(ambiguous))}"
    return Symbols([_mask_symbols(sequence, ambiguous) for sequence in sequences], [note])


def _parse_table(
    table: Table, column: str | None, group: str | None, tokens: str | None
) -> Symbols:
    group_column = None if group is None else table.find_column(group)
    candidates = [index for index in range(len(table.names)) if index != group_column]
    if column is None and len(candidates) != 1:
        raise InputError(
            t"Choose a column of {table.source} with {Option('column')}: it has "
            t"{quote_names(table.names)}. If each row is a sequence, give the file the suffix .txt."
        )
    symbol_column = candidates[0] if column is None else table.find_column(column)
    cells = table.read_labels(symbol_column).str.normalize("NFC")
    notes = [*table.notes, f"Column {table.names[symbol_column]!r}."]
    symbols = _parse_cells(
        table.source,
        cells.tolist(),
        tokens or (group and "cells"),
        "cell",
        table.missing_values.symbol_markers,
    )
    if group_column is None:
        return Symbols(symbols.sequences, notes + symbols.notes, symbols.tokens)
    if tokens not in (None, "cells"):
        raise InputError(
            t"{Option('group')} joins cells that hold one symbol each, so omit {TOKENS_OPTION}."
        )
    group_keys = table.read_labels(group_column)
    if (empty_mask := (group_keys == "").to_numpy()).any():
        reason = t"is empty, so its row belongs to no sequence. Fill it in."
        table.reject_cell(group_column, empty_mask, reason)
    group_codes = pd.factorize(group_keys)[0]
    sorted_symbols = np.array(symbols.sequences[0], object)[np.argsort(group_codes, stable=True)]
    boundaries = np.cumsum(np.bincount(group_codes))[:-1]
    notes.append(f"Each cell is one symbol, and each {table.names[group_column]!r} one sequence.")
    return Symbols([segment.tolist() for segment in np.split(sorted_symbols, boundaries)], notes)


def _parse_cells(
    source: str, cells: list[str], tokens: str | None, unit: TextUnit, markers: Collection[str]
) -> Symbols:
    """Parse the lines of a file or the cells of a column, each a sequence or each a symbol."""
    filled_cells = [cell for cell in cells if cell]
    if not filled_cells:
        raise ValueError(f"{source} has no symbols in that column.")
    tokens = tokens or infer_tokens(source, filled_cells, unit)
    if tokens == "cells":
        # A blank line is layout, but an empty cell in a table is a missing value.
        sequence = normalize_labels(filled_cells if unit == "line" else cells, markers)
        note = f"Each {unit} is one symbol of a single sequence."
        if n_blank := len(cells) - len(sequence):
            note += f" {n_blank:,} blank line(s) were skipped: write NA for a missing value."
        return Symbols([sequence], [note], tokens)
    note = f"Each {unit} is a sequence of {tokens}."
    if tokens == "characters":
        return Symbols(list(filled_cells), [note], tokens)
    return Symbols(
        [normalize_labels(row, markers) for row in split_words(filled_cells)], [note], tokens
    )
