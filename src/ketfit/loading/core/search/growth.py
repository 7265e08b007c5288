"""The positions at which one or two more CZ gates would improve a circuit most.

An insertion initially preserves the state, or nearly so if it is a single CZ at the end. One
gradient of the circuit with many insertions gives the slope of the loss for each of them.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from itertools import count
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit.loading.core.circuit import RY, RZ, Circuit, Gate


class InsertionKind(StrEnum):
    PAIR = "pair"  # two CZs, which cancel
    ATTACH = "attach"  # one CZ on a qubit that is still |0>
    APPEND = "append"  # one CZ at the end that negates |-->, which a smooth state nearly lacks


class Site(NamedTuple):
    """An insertion before gate ``position``, on qubits ``a`` and ``b``."""

    position: int
    a: int
    b: int
    kind: InsertionKind
    # In a complex circuit, the rotations into the basis in which the real insertion acts.
    basis: tuple[Gate, ...] = ()

    @property
    def n_two_qubit_gates(self) -> int:
        return 2 if self.kind == InsertionKind.PAIR else 1


type Insertion = tuple[Site, list[Gate]]

_ANGLES_PER_PAIR = 6


def defer_unentangled_qubits(circuit: Circuit) -> Circuit:
    """Return an equivalent circuit, in which a qubit without a CZ stays |0> until the end."""
    entangled = set(circuit.cz_pairs.ravel().tolist())
    gates = sorted(circuit.to_list(), key=lambda gate: gate[0] not in entangled)
    return Circuit.from_gates(circuit.n_qubits, gates)


def list_sites(circuit: Circuit, on_line: bool) -> list[Site]:
    """Return every distinct site, in a circuit whose unentangled qubits are deferred."""
    n = circuit.n_qubits
    gates = circuit.gates.tolist()
    entangled = {qubit for gate in gates if gate[1] >= 0 for qubit in gate}
    end = sum(gate[0] in entangled for gate in gates)
    neighbors = [
        [b for b in range(n) if b != a and (abs(a - b) == 1 or not on_line)] for a in range(n)
    ]
    pair, attach, append = InsertionKind
    sites = [Site(len(gates), a, b, append) for a in range(n) for b in neighbors[a] if a < b]
    sites += [Site(end, a, b, attach) for a in set(range(n)) - entangled for b in neighbors[a]]
    for position, (a, b) in enumerate(gates):
        if b >= 0:
            for qubit, other in [(a, b), (b, a)]:
                for neighbor in neighbors[qubit]:
                    if neighbor not in entangled:
                        sites.append(Site(position, neighbor, qubit, attach))
                    elif neighbor != other or qubit < other:
                        sites.append(Site(position, neighbor, qubit, pair))
    sites += [Site(end, a, b, pair) for a in entangled for b in neighbors[a] if a < b in entangled]
    return sites


def randomize_basis(site: Site, rng: np.random.Generator) -> Site:
    """Return the site in a random local basis, so that it can generate any two-qubit rotation."""
    if site.kind == InsertionKind.APPEND:
        return site
    tilt_a, tilt_b, phase_a, phase_b = (math.pi / 2 * rng.integers(2, size=4)).tolist()
    if site.kind == InsertionKind.ATTACH:
        tilt_a = 0.0  # the qubit must stay |0>
    a = site.a
    b = site.b
    return site._replace(
        basis=((a, RY, tilt_a), (b, RY, tilt_b), (a, RZ, phase_a), (b, RZ, phase_b))
    )


def rank_insertions(
    circuit: Circuit, sites: Sequence[Site], compute_gradient: Callable[[Circuit], FloatArray]
) -> list[Insertion]:
    """Return each site's insertion at its best axes, in order of decreasing gradient norm."""
    sites = sorted(sites)
    probes = [
        (site, _build_inserted_gates(site._replace(kind=InsertionKind.PAIR), axis, axis))
        for site in sites
        for axis in (0.0, math.pi / 2)
    ]
    n_angles_before = np.append(0, np.cumsum(circuit.gates[:, 1] < 0))
    basis_sizes = np.array([len(site.basis) for site, _ in probes])
    probe_sizes = _ANGLES_PER_PAIR + 2 * basis_sizes
    probe_starts = n_angles_before[[site.position for site, _ in probes]]
    probe_starts += np.cumsum(probe_sizes) - probe_sizes + basis_sizes
    gradient = compute_gradient(_insert_gates(circuit, probes))
    # The slopes of the RYs between the CZs. Axis 1 is the other qubit's axis, Z or X.
    slopes_a = gradient[probe_starts + 2].reshape(-1, 2).tolist()
    slopes_b = gradient[probe_starts + 3].reshape(-1, 2).tolist()
    ranking = []
    for site, (az, ax), (bz, bx) in zip(sites, slopes_a, slopes_b, strict=True):
        squared_norm = {
            InsertionKind.PAIR: az**2 + ax**2 + bz**2 + bx**2,
            InsertionKind.ATTACH: az**2 + ax**2,
            InsertionKind.APPEND: az**2 + bz**2,
        }[site.kind]
        ranking.append((-squared_norm, site, math.atan2(bx, bz), math.atan2(ax, az)))
    ranking.sort()
    # Sites on the same qubits tend to give the same gain, so the pairs of qubits are interleaved.
    counters: defaultdict[tuple[frozenset[int], str], Iterator[int]] = defaultdict(count)
    ranking.sort(key=lambda row: next(counters[frozenset((row[1].a, row[1].b)), row[1].kind]))
    return [(site, _build_inserted_gates(site, *axes)) for _, site, *axes in ranking]


def grow_circuit(circuit: Circuit, insertions: Sequence[Insertion]) -> Circuit:
    return _insert_gates(circuit, sorted(insertions)).merge_rotations()


def _build_inserted_gates(site: Site, axis_a: float, axis_b: float) -> list[Gate]:
    """Between two CZs, an RY rotates by a sign that the other qubit's value on its axis sets."""
    _, a, b, kind, basis = site
    cz = (a, b, 0.0)
    ry_a = (a, RY, 0.0)
    ry_b = (b, RY, 0.0)
    if kind == InsertionKind.APPEND:
        to_axes = [(a, RY, -math.pi / 2), (b, RY, -math.pi / 2)]
        gates = [cz]
    elif kind == InsertionKind.ATTACH:
        to_axes = [*basis, (b, RY, axis_b)]
        gates = [ry_a, cz, ry_a]
    else:
        to_axes = [*basis, (a, RY, axis_a), (b, RY, axis_b)]
        gates = [cz, ry_a, ry_b, cz]
    return [*to_axes, *gates, *((qubit, axis, -angle) for qubit, axis, angle in to_axes[::-1])]


def _insert_gates(circuit: Circuit, insertions: Sequence[Insertion]) -> Circuit:
    """``insertions`` must be sorted by position."""
    gates = circuit.to_list()
    for site, inserted_gates in reversed(insertions):
        gates[site.position : site.position] = inserted_gates
    return Circuit.from_gates(circuit.n_qubits, gates)
