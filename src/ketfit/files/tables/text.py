"""Decompression and decoding of a file or of standard input to text."""

import bz2
import gzip
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable
from compression import zstd
from pathlib import Path
from typing import Any

import chardet

from ketfit.files.errors import InputError, Option

MAX_BYTES = 2**32
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_DETECTED_BYTES = 2**16
_ENCODING_OPTION = Option("encoding")
# No Western language has three different accented letters in a row. Cyrillic, Greek or Chinese
# has them when it is decoded as cp1252.
_OTHER_SCRIPT = re.compile(r"([^\0-\x7f])(?!\1)([^\0-\x7f\xa0])(?!\1|\2)[^\0-\x7f\xa0]")


def _open_zip_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search("^__MACOSX|/$", name)]
        if len(names) != 1:
            raise ValueError(f"{path} holds {len(names)} files. Extract the one to read.")
        return archive.open(names[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zip": _open_zip_member,
}
_DECOMPRESSION_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
)


def get_source_name(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def get_content_suffix(path: Path) -> str:
    """Return the suffix in lowercase, without that of a compression."""
    return (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()


def read_text(path: Path, encoding: str | None = None) -> str:
    return read_utf8(path, encoding).decode()


def read_utf8(path: Path, encoding: str | None = None) -> bytes:
    """Return a file, or standard input for "-", as UTF-8 with a newline for every line ending."""
    source = get_source_name(path)
    data = _read_bytes(path)
    if encoding is not None or not data.isascii() or b"\0" in data:
        data = _transcode_to_utf8(source, data, encoding)
    if (nul_index := data.find(b"\0")) >= 0:
        row = data.count(b"\n", 0, nul_index) + 1
        raise InputError(
            t"{source}, row {row} holds a NUL character. Remove it, or check {_ENCODING_OPTION}."
        )
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _transcode_to_utf8(source: str, data: bytes, named_encoding: str | None) -> bytes:
    encoding = named_encoding or _detect_encoding(data)
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
        data = text.encode()
    except (LookupError, UnicodeError) as error:
        raise InputError(
            t"{source} cannot be decoded as {encoding}: {error}. "
            t"Name its encoding with {_ENCODING_OPTION}."
        ) from None
    if named_encoding is None and encoding == "cp1252" and _OTHER_SCRIPT.search(text):
        raise InputError(
            t"{source} is not text in UTF-8, UTF-16 or cp1252. "
            t"Name its encoding with {_ENCODING_OPTION}."
        )
    return data


def _read_bytes(path: Path) -> bytes:
    if str(path) == "-":
        data = sys.stdin.buffer.read(MAX_BYTES + 1)
    elif path.stat().st_size > MAX_BYTES:
        data = None
    elif open_compressed := _OPENERS.get(path.suffix.lower()):
        try:
            with open_compressed(path) as file:
                data = b"".join(_read_blocks(file))
        except _DECOMPRESSION_ERRORS as error:
            raise ValueError(f"{path} cannot be decompressed: {error}. Use another copy.") from None
    else:
        data = path.read_bytes()
    if data is None or len(data) > MAX_BYTES:
        raise ValueError(
            f"{get_source_name(path)} is over the limit of 4 GiB for text. Use Parquet or .npy."
        )
    return data


def _read_blocks(file: Any) -> list[bytes]:
    blocks: list[bytes] = []
    while 2**24 * len(blocks) <= MAX_BYTES and (block := file.read(2**24)):
        blocks.append(block)
    return blocks


def _detect_encoding(data: bytes) -> str:
    """Detect from the first bytes that are not ASCII, which may be deep in a table of numbers."""
    match = re.search(rb"[\x80-\xff]", data)
    start = match.start() // _DETECTED_BYTES * _DETECTED_BYTES if match else 0
    result = chardet.detect(
        data[start : start + 2 * _DETECTED_BYTES], include_encodings=_ENCODINGS, compat_names=False
    )
    return result["encoding"] or "utf-8"
