"""The model file: a ZIP archive of JSON and arrays. It holds no code, so loading runs none."""

import hashlib
import json
import math
import os
import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

import ketfit
from ketfit._core.arrays import GenericArray, resolve_backend
from ketfit._core.estimator import Estimator
from ketfit._core.memory import check_memory
from ketfit.files.models.context import validate_context
from ketfit.files.models.migrations import migrate_attributes, migrate_context
from ketfit.files.models.serialization import decode_value, encode_value
from ketfit.files.models.validation import validate_stored_parameters
from ketfit.files.output import write_atomically

FORMAT_VERSION = 2
MAX_BYTES = 2**33
MAX_JSON_BYTES = 2**25
_MANIFEST = "model.json"
_CHECKSUM = "sha256"


class SavedModel(NamedTuple):
    model: Estimator
    context: dict[str, Any]  # how a command converted the user's file to the model's input


class _UnsupportedFileError(ValueError):
    """An intact file that cannot be loaded here. Its message is shown unchanged."""


def save(
    model: Estimator, path: str | os.PathLike[str], context: Mapping[str, Any] | None = None
) -> None:
    """Write any ketfit estimator to ``path``, atomically."""
    arrays: list[GenericArray] = []
    encoded = encode_value(model, arrays)
    if not isinstance(encoded, dict) or "estimator" not in encoded:
        raise ValueError(f"save takes an estimator and then a path, got a {type(model).__name__}.")
    manifest = {
        "format": "ketfit",
        "version": FORMAT_VERSION,
        "written_by": ketfit.__version__,
        "model": encoded,
        "context": encode_value(dict(context or {}), arrays, "context"),
    }
    text = json.dumps(manifest, allow_nan=False, separators=(",", ":")).encode()
    n_bytes = sum(array.nbytes + 256 for array in arrays) + len(text)
    if len(text) > MAX_JSON_BYTES or n_bytes > MAX_BYTES:
        raise ValueError("The model is over the limits of a model file: 8 GiB, and 32 MiB of JSON.")
    try:  # never write a file that load would reject
        stored = json.loads(text, object_hook=partial(_override_device, "cpu"))
        _validate_root(decode_value(stored["model"], arrays.copy()))
    except ValueError as error:
        raise ValueError(f"The model cannot be saved ({error}). Correct or refit it.") from None
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text)
        for index, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{index}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(2, 0), allow_pickle=False)
        archive.writestr(zipfile.ZipInfo(_CHECKSUM), _compute_checksum(archive, len(arrays)))


def load(path: str | os.PathLike[str], device: str = "cpu") -> Any:
    """Read an estimator that :func:`save` or ``--save`` wrote.

    It simulates on ``device``, wherever it was fitted, so a file from a GPU opens on any machine.
    """
    return load_with_context(path, device).model


def load_with_context(path: str | os.PathLike[str], device: str = "cpu") -> SavedModel:
    resolve_backend(device)
    with Path(path).open("rb") as file:
        try:
            saved = _read_archive(file, str(path), device)
            _validate_root(saved.model)
            validate_context(saved.context, saved.model)
            return saved
        except _UnsupportedFileError as error:
            raise ValueError(str(error)) from None
        except Exception as error:  # damage can surface as any error of ZIP, JSON, NumPy or Qiskit
            raise ValueError(
                f"{path} is not a ketfit model file, or it is damaged or was altered "
                f"({str(error)[:300] or type(error).__name__}). Use another copy, or save it again."
            ) from None


def _validate_root(model: object) -> None:
    """Check what decoding does not, which validates only the estimators that are fitted."""
    if not isinstance(model, Estimator):
        raise ValueError(f"its model must be an estimator, got a {type(model).__name__}")
    if not model._get_fitted_attributes():
        validate_stored_parameters(model)


def _override_device(device: str, encoded: dict[str, Any]) -> dict[str, Any]:
    """Replace the ``device`` parameter, if ``encoded`` is an estimator that has one."""
    match encoded:
        case {"estimator": [_, {"device": str()} as parameters, _]}:
            parameters["device"] = device
    return encoded


def _read_archive(file: IO[bytes], name: str, device: str) -> SavedModel:
    size = os.fstat(file.fileno()).st_size
    if size > MAX_BYTES:
        raise _UnsupportedFileError(f"{name} is over the limit of 8 GiB for a model file.")
    archive = zipfile.ZipFile(file)
    members = archive.infolist()
    # Members are never compressed, so together they cannot be larger than the file.
    if sum(member.file_size for member in members) > size or any(m.compress_type for m in members):
        raise ValueError("its contents are compressed, or claim to be larger than the file")
    if archive.getinfo(_MANIFEST).file_size > MAX_JSON_BYTES:
        raise ValueError("its JSON is over the limit of 32 MiB")
    manifest = json.loads(archive.read(_MANIFEST), object_hook=partial(_override_device, device))
    if manifest["format"] != "ketfit" or manifest["version"] < 1:
        raise ValueError("it has another format")
    if manifest["version"] > FORMAT_VERSION:
        raise _UnsupportedFileError(
            f"{name} has format version {manifest['version']}, and this ketfit reads up to "
            f"{FORMAT_VERSION}. Install a newer ketfit."
        )
    try:
        check_memory(name, size, "Close other programs, or use a larger machine.")
    except ValueError as error:
        raise _UnsupportedFileError(error) from None
    n_arrays = len(members) - 2
    if archive.open(_CHECKSUM).read(100).decode() != _compute_checksum(archive, n_arrays):
        raise ValueError("its checksum does not match")
    arrays = [_read_array(archive, f"{index}.npy") for index in range(n_arrays)]
    decode = partial(
        decode_value, arrays=arrays, migrate=partial(migrate_attributes, manifest["version"])
    )
    context = migrate_context(decode(manifest["context"]), manifest["version"])
    return SavedModel(decode(manifest["model"]), context)


def _compute_checksum(archive: zipfile.ZipFile, n_arrays: int) -> str:
    digest = hashlib.sha256()
    for name in (_MANIFEST, *(f"{index}.npy" for index in range(n_arrays))):
        with archive.open(name) as member:
            while block := member.read(2**20):
                digest.update(block)
    return digest.hexdigest()


def _read_array(archive: zipfile.ZipFile, name: str) -> GenericArray:
    with archive.open(name) as member:
        npy.read_magic(member)
        shape, _, dtype = npy.read_array_header_2_0(member)
        if math.prod(shape) * max(dtype.itemsize, 1) > archive.getinfo(name).file_size:
            raise ValueError("an array claims to be larger than it is")
        member.seek(0)
        return np.asarray(npy.read_array(member, allow_pickle=False))
