"""IBM's fake backends, which hold a snapshot of a real device's calibration."""

import re

lazy from qiskit.providers import BackendV2

from ketfit._core.errors import ParameterError
from ketfit._core.optional_dependencies import import_optional


def load_fake_backend(name: str) -> BackendV2:
    """Return the fake backend of a name such as "fez", "fake_fez", "ibm_fez" or "FakeFez"."""
    provider = import_optional(
        "qiskit_ibm_runtime.fake_provider", extra="ibm", purpose="A fake backend"
    )
    classes = {
        normalize_backend_name(class_name): value
        for class_name, value in vars(provider).items()
        if hasattr(value, "props_filename")
    }
    if not isinstance(name, str) or normalize_backend_name(name) not in classes:
        raise ValueError(
            f"There is no fake backend named {name!r}. The names are {', '.join(sorted(classes))}."
        )
    return classes[normalize_backend_name(name)]()


def load_backend(backend: BackendV2 | str | None) -> BackendV2 | None:
    """Load a fake backend by name, or return a backend or None unchanged."""
    if isinstance(backend, str):
        return load_fake_backend(backend)
    if backend is not None and not isinstance(backend, BackendV2):
        raise ParameterError(
            "backend must be a Qiskit backend, the name of one of IBM's fake backends or None, "
            f"got a {type(backend).__name__}.",
            "backend",
        )
    return backend


def normalize_backend_name(name: str) -> str:
    """Return the name that a device, its fake backend and Aer's simulation of either share."""
    device_name = re.sub(r"^aer_simulator_from\((.*)\)$", r"\1", name.lower())
    return re.sub(r"^(fake|ibmq?)[_-]?|_?v2$", "", device_name)
