"""Serialization of estimators to JSON and NumPy arrays. docs/files.md describes the format."""

import inspect
import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, cast

import numpy as np
lazy from qiskit import qasm2, transpile
lazy from qiskit.quantum_info import SparsePauliOp
lazy from scipy import stats

import ketfit
from ketfit._core.arrays import GenericArray
from ketfit._core.estimator import FITTED_NAME, Estimator
from ketfit.files.models.validation import validate_fitted_model
lazy from ketfit.hardware.noise import DeviceNoise
lazy from ketfit.reservoir import DeviceReservoir

type JsonValue = bool | int | float | str | Sequence[JsonValue] | Mapping[str, JsonValue] | None
# Receives a fitted estimator's class name and attributes, and updates them before validation.
type Migration = Callable[[str, dict[str, Any], bool], None]

_SEQUENCES = {"tuple": tuple, "set": set}


def _find_estimator_class(name: str) -> type[Estimator] | None:
    """Return the public ketfit estimator of this name. A file can name no other class."""
    if name == "DeviceReservoir":
        return DeviceReservoir
    member = getattr(ketfit, name) if name in ketfit.__all__ else None
    return member if isinstance(member, type) and issubclass(member, Estimator) else None


def _is_instance(value: object, module: str, name: str) -> bool:
    """Evaluate ``isinstance`` without importing a library that is not loaded."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def encode_value(
    value: object, arrays: list[GenericArray], attribute_path: str = "model"
) -> JsonValue:
    """Convert to JSON. Each array is appended to ``arrays`` and is replaced by its index.

    ``attribute_path`` is the attribute path that an error message names.
    """

    def encode_items(items: Iterable[object]) -> JsonValue:
        return [encode_value(item, arrays, attribute_path) for item in items]

    def encode_attributes(items: Mapping[str, object]) -> JsonValue:
        return {
            name: encode_value(item, arrays, f"{attribute_path}.{name}")
            for name, item in items.items()
        }

    if isinstance(value, np.generic) and not isinstance(value, np.str_):
        return {"scalar": encode_value(np.asarray(value), arrays, attribute_path)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, complex):
        return {"complex": encode_items([value.real, value.imag])}
    if isinstance(value, list | range):
        return encode_items(value)
    if isinstance(value, tuple | set | frozenset):
        return {"tuple" if isinstance(value, tuple) else "set": encode_items(value)}
    if isinstance(value, Mapping):
        return {"dict": [encode_items(pair) for pair in value.items()]}
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject or value.dtype.kind == "T":
            return {"objects": [list(value.shape), encode_items(value.ravel())]}
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, Estimator) and _find_estimator_class(type(value).__name__) is type(value):
        parameters = value._get_saved_parameters()
        fitted = value._get_fitted_attributes()
        return {
            "estimator": [
                type(value).__name__,
                encode_attributes(parameters),
                encode_attributes(fitted),
            ]
        }
    if _is_instance(value, "ketfit.hardware.noise", "DeviceNoise"):
        return {"device_noise": encode_value(asdict(cast(DeviceNoise, value)), arrays)}
    return _encode_foreign(
        value, lambda item: encode_value(item, arrays, attribute_path), attribute_path
    )


def _encode_foreign(
    value: Any, encode_nested: Callable[[object], JsonValue], attribute_path: str
) -> JsonValue:
    """Encode the objects of other libraries that are accepted as parameters."""
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None  # the seed sampled from it is a fitted attribute
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    if _is_instance(value, "qiskit.quantum_info", "SparsePauliOp"):
        return {"paulis": encode_nested([[label, complex(c)] for label, c in value.to_list()])}
    if _is_instance(value, "qiskit.quantum_info", "Pauli"):
        return str(value)
    if _is_instance(value, "qiskit.quantum_info", "PauliList"):
        return encode_nested(value.to_labels())
    if _is_instance(value, "qiskit", "QuantumCircuit"):
        decomposed = transpile(value, basis_gates=["u3", "cx"], optimization_level=0)
        return {"openqasm2": qasm2.dumps(decomposed)}
    if isinstance(getattr(value, "dist", None), stats.rv_continuous | stats.rv_discrete):
        if _find_distribution(value.dist.name) is not None:
            return {"distribution": encode_nested([value.dist.name, value.args, value.kwds])}
    elif hasattr(value, "toarray"):
        return encode_nested(value.toarray())
    elif hasattr(value, "__array__"):
        return encode_nested(np.asarray(value))
    raise ValueError(
        f"{attribute_path} holds a {type(value).__name__}, which cannot be saved. A model file "
        "stores ketfit's estimators, with their numbers, strings and arrays."
    )


def _find_distribution(name: str) -> Any:
    member = getattr(stats, name, None)
    return member if isinstance(member, stats.rv_continuous | stats.rv_discrete) else None


def decode_value(value: JsonValue, arrays: list[Any], migrate: Migration | None = None) -> Any:
    """Invert :func:`encode_value`. A malformed value raises a built-in exception.

    Each array is replaced by None in ``arrays``, so that a small file cannot repeat a large one.
    """
    if isinstance(value, list):
        return [decode_value(item, arrays, migrate) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "estimator":
        name, parameters, fitted = content
        return _decode_estimator(name, parameters, fitted, arrays, migrate)
    content = decode_value(content, arrays, migrate)
    match tag:
        case "array":
            if (array := arrays[content]) is None:
                raise ValueError(f"array {content} is used twice")
            arrays[content] = None
            return array
        case "scalar":
            return content[()]
        case "float":
            return float(content)
        case "complex":
            return complex(*content)
        case "tuple" | "set":
            return _SEQUENCES[tag](content)
        case "dict":
            return dict(content)
        case "objects":
            return np.fromiter(content[1], object).reshape(content[0])
        case "distribution":
            return _find_distribution(content[0])(*content[1], **content[2])
        case "device_noise":
            return DeviceNoise(**content)
        case "paulis":
            return SparsePauliOp.from_list(content)
        case "openqasm2":
            if re.search(r"reg\s+\w+\s*\[\s*\d{4}", content):
                raise ValueError("a circuit has too many qubits")
            if re.search(r"//|\bgate\s", content):  # definitions can nest to an exponential size
                raise ValueError("a circuit has comments or defines gates")
            return qasm2.loads(content, include_path=())
    raise ValueError(f"{tag!r} is not a kind of value")


def _decode_estimator(
    name: str,
    parameters: dict[str, Any],
    fitted: dict[str, Any],
    arrays: list[GenericArray],
    migrate: Migration | None,
) -> Estimator:
    if (model_class := _find_estimator_class(name)) is None:
        raise ValueError(f"{name!r} is not an estimator of this version")
    if unknown := set(parameters) - set(inspect.signature(model_class).parameters):
        raise ValueError(f"{name} has no parameter {min(unknown)!r} in this version")
    model = model_class(
        **{key: decode_value(item, arrays, migrate) for key, item in parameters.items()}
    )
    for key, item in fitted.items():
        if not FITTED_NAME.fullmatch(key):
            raise ValueError(f"{key!r} is not a fitted attribute")
        model.__dict__[key] = decode_value(item, arrays, migrate)
    if migrate is not None:
        migrate(name, model.__dict__, bool(fitted))
    if fitted:  # an unfitted one is a template, which its owner may complete and then validates
        validate_fitted_model(model)
    return model
