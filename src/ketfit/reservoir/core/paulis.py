"""Pauli strings, labeled as in Qiskit: the last letter acts on qubit 0."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import ComplexArray, FloatArray, GenericArray, IntArray
from ketfit._core.errors import ParameterConflictError

# The rows are the conjugated eigenvectors for +1 and -1, so Z then measures that Pauli operator.
TO_Z_BASIS: dict[str, GenericArray] = {
    "Z": np.eye(2),
    "X": np.array([[1, 1], [1, -1]]) / np.sqrt(2),
    "Y": np.array([[1, -1j], [1, 1j]]) / np.sqrt(2),
}


class MeasurementSetting(NamedTuple):
    """A measurement basis for every qubit, and the indices of the observables that it yields."""

    basis: str
    observables: list[int]


def build_pauli_label(n_qubits: int, letter: str, qubits: Iterable[int]) -> str:
    letters = ["I"] * n_qubits
    for qubit in qubits:
        letters[-1 - qubit] = letter
    return "".join(letters)


def list_support(label: str) -> list[int]:
    """Return the qubits on which ``label`` is not the identity, in increasing order."""
    return [qubit for qubit, letter in enumerate(label[::-1]) if letter != "I"]


def permute_label(label: str, order: Sequence[int]) -> str:
    """Return the same string, with qubit ``order[k]`` renumbered k."""
    return "".join(label[-1 - qubit] for qubit in reversed(order))


def resolve_observables(observables: object, n_qubits: int) -> list[str]:
    """Expand "z", "zz" or "xyz" into Pauli labels, or validate explicit labels."""
    qubits = range(n_qubits)
    if isinstance(observables, str) and observables in ("z", "zz", "xyz"):
        letters = "XYZ" if observables == "xyz" else "Z"
        pairs = combinations(qubits, 2) if observables == "zz" else ()
        return [
            *(build_pauli_label(n_qubits, letter, [q]) for q in qubits for letter in letters),
            *(build_pauli_label(n_qubits, "Z", pair) for pair in pairs),
        ]
    if isinstance(observables, Iterable) and not isinstance(observables, str):
        labels = [str(label) for label in observables]
    else:
        labels = [str(observables)]
    for label in labels or [""]:
        if len(label) != n_qubits or not set(label) <= set("IXYZ"):
            raise ParameterConflictError(
                f"observables must be 'z', 'zz', 'xyz' or Pauli labels of {n_qubits} letters from "
                f"IXYZ, such as {build_pauli_label(n_qubits, 'Z', [0])!r} for qubit 0; "
                f"got {label!r}.",
                "observables",
            )
    return labels


def compute_parity(indices: IntArray) -> IntArray:
    return np.bitwise_count(indices).astype(np.int64) & 1


def _build_masks(labels: Sequence[str], letters: str) -> IntArray:
    """Return a column of bit masks: the qubits on which each label has one of ``letters``."""
    to_bits = {ord(letter): "01"[letter in letters] for letter in "IXYZ"}
    return np.array([[int(label.translate(to_bits), 2)] for label in labels])


def compute_signed_permutations(labels: Sequence[str]) -> tuple[IntArray, ComplexArray]:
    """Return ``sources`` and ``phases``, (labels, 2^n), with (P v)[j] = phases[j] v[sources[j]]."""
    sources = np.arange(2 ** len(labels[0])) ^ _build_masks(labels, "XY")
    global_phases = np.array([[1j ** label.count("Y")] for label in labels])
    return sources, global_phases * (1 - 2 * compute_parity(sources & _build_masks(labels, "YZ")))


def compute_outcome_values(labels: Sequence[str], qubit_values: Sequence[FloatArray]) -> FloatArray:
    """Return the value of each string for each outcome in its basis, of shape (labels, 2^n).

    ``qubit_values`` holds each qubit's values for its two outcomes, highest qubit first.
    """
    values = np.ones((len(labels), 1))
    for position, pair in enumerate(qubit_values):
        support_mask = np.array([[label[position] != "I"] for label in labels])
        factors = np.where(support_mask, pair, 1.0)
        values = (values[:, :, None] * factors[:, None]).reshape(len(labels), -1)
    return values


def group_measurements(labels: Sequence[str]) -> list[MeasurementSetting]:
    """Group qubit-wise commuting strings greedily. The strings of a group share their shots."""
    settings: list[MeasurementSetting] = []
    for label_index, label in enumerate(labels):
        for setting_index, (basis, members) in enumerate(settings):
            letters = list(zip(basis, label, strict=True))
            if all(old == new or "I" in (old, new) for old, new in letters):
                merged_basis = "".join(new if old == "I" else old for old, new in letters)
                settings[setting_index] = MeasurementSetting(merged_basis, [*members, label_index])
                break
        else:
            settings.append(MeasurementSetting(label, [label_index]))
    return settings


def rotate_to_basis(unitary: ComplexArray, basis: str) -> ComplexArray:
    """Follow ``unitary`` with the rotations after which Z measures the letters of ``basis``."""
    size = unitary.shape[-2] * unitary.shape[-1]  # any number of columns
    for position, letter in enumerate(basis):
        if letter in "XY":
            rotated = TO_Z_BASIS[letter] @ unitary.reshape(-1, 2, size >> position + 1)
            unitary = rotated.reshape(unitary.shape)
    return unitary
