"""Seeded mutations of a model file's JSON, its arrays and its bytes."""

import hashlib
import io
import json
import zipfile
from dataclasses import dataclass

import numpy as np

# JSON as a model file encodes it.
REPLACEMENTS = [
    *(None, True, False, "", "x", "auto", "Z", [], [1], [[1, 2]], ["a"]),
    *(0, 1, 2, 3, -1, 7, 1000, 10**6, 10**9, 2**63, 10**30, 10**400),
    *(0.0, 0.5, -0.5, 2.0, 1e-320, 1e-200, 1e-40, 1e40, 1e200, 1e308, -1e308),
    *({"float": name} for name in ("nan", "inf", "-inf")),
    *({"dict": []}, {"tuple": []}, {"set": [1]}, {"complex": [1, 1]}),
    {"estimator": ["EchoStateNetwork", {}, {}]},
]
_FLOAT_ENTRIES = [np.nan, np.inf, -np.inf, 0, -1, 2, 1e-320, 1e-40, 1e40, 1e200, 1e308, -1e308]
_INTEGER_ENTRIES = [0, 1, 2, 3, -1, -2, 50, 10**6, 2**62, -(2**63)]
_DTYPES = ["f2", "f4", "f8", ">f8", "i1", "i4", "i8", "u8", "c16", "?", "U3", "M8[s]"]


@dataclass
class Archive:
    """The content of a model file, which can be edited and written with a correct checksum."""

    manifest: dict
    arrays: list

    @classmethod
    def from_bytes(cls, data):
        with zipfile.ZipFile(io.BytesIO(data)) as file:
            names = [f"{index}.npy" for index in range(len(file.namelist()) - 2)]
            arrays = [np.load(io.BytesIO(file.read(name))) for name in names]
            return cls(json.loads(file.read("model.json")), arrays)

    def list_members(self):
        members = {"model.json": json.dumps(self.manifest).encode()}
        for index, array in enumerate(self.arrays):
            np.lib.format.write_array(stream := io.BytesIO(), array, version=(2, 0))
            members[f"{index}.npy"] = stream.getvalue()
        return members

    def to_bytes(self):
        return pack_members(self.list_members())


def pack_members(members):
    checksum = hashlib.sha256(b"".join(members.values())).hexdigest()
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as file:
        for name, content in (members | {"sha256": checksum}).items():
            file.writestr(zipfile.ZipInfo(name), content)
    return stream.getvalue()


def mutate_file(data, rng):
    """Return a mutant of the file ``data``, and a description of the change."""
    archive = Archive.from_bytes(data)
    kind = rng.choice(["json", "array", "member", "bytes"], p=[0.5, 0.4, 0.07, 0.03])
    if kind == "bytes":
        return _mutate_bytes(data, rng), "bytes of the archive"
    if kind == "member":
        members = archive.list_members()
        name = _select(list(members), rng)
        members[name] = _mutate_bytes(members[name], rng)
        return pack_members(members), f"bytes of {name}"
    mutate = _mutate_array if kind == "array" and archive.arrays else _mutate_json
    description = mutate(archive, rng)
    if rng.random() < 0.15:
        description += f"; {_mutate_json(archive, rng)}"
    return archive.to_bytes(), description


def iterate_slots(container, path=""):
    """Yield (container, key, path) for every value within the JSON ``container``."""
    for key in container if isinstance(container, dict) else range(len(container)):
        is_pair = key == 1 and isinstance(container[0], str)
        slot_path = f"{path}/{container[0] if is_pair else key}"
        yield container, key, slot_path
        if isinstance(container[key], dict | list):
            yield from iterate_slots(container[key], slot_path)


def _select(options, rng):
    return options[rng.integers(len(options))]


def _mutate_json(archive, rng):
    slots = list(iterate_slots(archive.manifest))
    container, key, path = _select(slots, rng)
    value = container[key]
    action = rng.random()
    if action < 0.08:
        del container[key]
        return f"{path} deleted"
    if action < 0.12 and isinstance(container, list):
        container.append(_copy_json(value))
        return f"{path} repeated"
    if action < 0.25:
        other_container, other_key, _ = _select(slots, rng)
        value = other_container[other_key]
    elif action < 0.55 and type(value) in (int, float):
        value = _select([value + 1, value - 1, -value, 2 * value, 1000 * value], rng)
    else:
        value = _select(REPLACEMENTS, rng)
    container[key] = _copy_json(value)
    return f"{path} = {json.dumps(value):.60}"


def _copy_json(value):
    return json.loads(json.dumps(value))


def _mutate_array(archive, rng):
    slots = [slot for slot in iterate_slots(archive.manifest) if slot[1] == "array"]
    container, key, path = _select(slots, rng)
    array = archive.arrays[container[key]].copy()
    action = rng.random()
    if action < 0.6 and array.size and array.dtype.kind in "ifc":
        value = _select(_INTEGER_ENTRIES if array.dtype.kind == "i" else _FLOAT_ENTRIES, rng)
        index = slice(None) if action < 0.2 else int(rng.integers(array.size))
        with np.errstate(all="ignore"):
            array.flat[index] = value
        description = f"[{index}] = {value}"
    elif action < 0.7 and array.dtype.kind in "ifc":
        with np.errstate(all="ignore"):
            array = array.real.astype(dtype := _select(_DTYPES, rng))
        description = f"as {dtype}"
    else:
        array = np.atleast_1d(array)
        axis = int(rng.integers(array.ndim))
        size = array.shape[axis]
        variants = {
            "shortened": array.take(np.arange(max(size - 1, 0)), axis),
            "doubled": np.concatenate([array, array], axis),
            "emptied": array.take(np.arange(0), axis),
            "reversed": np.flip(array, axis).copy(),
            "transposed": array.T,
            "flattened": array.ravel(),
            "with a new axis": array[None],
            "in Fortran order": np.asfortranarray(array),
        }
        description, array = _select(list(variants.items()), rng)
    archive.arrays[container[key]] = array
    return f"{path} {description}"


def _mutate_bytes(data, rng):
    data = bytearray(data)
    start = rng.integers(len(data))
    match rng.integers(4):
        case 0:
            del data[start:]
        case 1:
            data[start] ^= 1 << rng.integers(8)
        case 2:
            data[start:start] = rng.bytes(rng.integers(1, 9))
        case _:
            data[start : start + 8] = rng.bytes(8)
    return bytes(data)
