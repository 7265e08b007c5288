"""Quantum models as real linear processes.

One description covers the unsplit and the split model. The state is a stack of blocks rho_n, and
each link (n, m) carries operators from block n to block m::

    rho_m <- sum_(links n -> m) sum_a K_(y,link,a) rho_n K_(y,link,a)†

A Hermitian block is stored as the real matrix R = Re rho + Im rho, which preserves inner products:
tr(E rho) = sum R_E * R_rho.
"""

import math
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import ComplexArray, FloatArray, IntArray
from ketfit._core.jit.decorators import kernel
from ketfit.markov.core.encoding.sequences import EncodedSequences
from ketfit.markov.core.inference.process import (
    EMPTY,
    MAX_SMALL_WIDTH,
    Process,
    allocate_aligned,
    build_matrix_transfer,
    compute_padded_width,
    pad_rows,
)
from ketfit.markov.core.inference.products import WIDTH_4
from ketfit.markov.core.inference.steps import KrausFactors

# The links of the unsplit model: one block, linked to itself.
SINGLE_LINK = np.zeros((1, 2), np.intp)

_MAX_TRANSFER_ELEMENTS = 2**24


class Operators(NamedTuple):
    kraus: ComplexArray  # (symbols, links, operators, d, d)
    links: IntArray  # (links, 2): the source and the target block
    initial: ComplexArray  # (blocks, d, d), with a total trace of 1


def conjugate_transpose(matrices: ComplexArray) -> ComplexArray:
    return matrices.conj().mT


def pack_hermitian(blocks: ComplexArray) -> FloatArray:
    """Convert Hermitian matrices of shape (rows, blocks, d, d) to real rows."""
    return np.asarray(blocks.real + blocks.imag).reshape(len(blocks), -1)


def unpack_hermitian(rows: FloatArray, shape: tuple[int, ...]) -> ComplexArray:
    """Convert each real row, padded or not, to Hermitian blocks of ``shape`` (..., d, d)."""
    blocks = np.empty((*rows.shape[:-1], *shape), complex)
    d = shape[-1]
    flat_rows = np.ascontiguousarray(rows).reshape(-1, rows.shape[-1])
    _fill_hermitian(flat_rows, blocks.reshape(len(flat_rows), math.prod(shape[:-2]), d, d))
    return blocks


@kernel
def _fill_hermitian(rows: FloatArray, blocks: ComplexArray) -> None:
    n_rows, n_blocks, d, _ = blocks.shape
    for row in range(n_rows):
        for block in range(n_blocks):
            for i in range(d):
                for j in range(d):
                    entry = rows[row, (block * d + i) * d + j]
                    mirror = rows[row, (block * d + j) * d + i]
                    blocks[row, block, i, j] = complex(
                        0.5 * (entry + mirror), 0.5 * (entry - mirror)
                    )


def compute_smoothed_states(states: ComplexArray, effects: ComplexArray) -> ComplexArray:
    """Return sqrt(rho) E sqrt(rho) for each filtered state rho and effect E."""
    eigenvalues, eigenvectors = np.linalg.eigh(states)
    scaled = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[..., None, :]
    roots = scaled @ conjugate_transpose(eigenvectors)
    return np.asarray(roots @ effects @ roots)


def pack_trace_and_state(operators: Operators) -> FloatArray:
    """Return the identity and the initial state, as two real rows."""
    blocks = np.empty((2, *operators.initial.shape), complex)
    blocks[0] = np.eye(blocks.shape[-1])
    blocks[1] = operators.initial
    return pack_hermitian(blocks)


def build_readout(operators: Operators) -> FloatArray:
    """Return one row per symbol y: the effect sum K† K, whose product with a state is p(y)."""
    kraus, links, initial = operators
    link_effects = (conjugate_transpose(kraus) @ kraus).sum(axis=2)
    effects = np.zeros((len(kraus), *initial.shape), complex)
    np.add.at(effects.swapaxes(0, 1), links[:, 0], link_effects.swapaxes(0, 1))
    return pack_hermitian(effects)


def build_transfer_matrices(operators: Operators) -> FloatArray:
    """Return one real matrix per symbol, which acts on a row from the right."""
    size = operators.initial.size
    return np.ascontiguousarray(_build_padded_matrices(operators)[:-1, :size, :size])


def _build_padded_matrices(operators: Operators) -> FloatArray:
    """Return the symbols' matrices, and then their sum, which a missing step applies."""
    width = compute_padded_width(operators.initial.size)
    matrices = allocate_aligned(len(operators.kraus) + 1, width, width)
    matrices.fill(0)
    _accumulate_matrices(np.array(operators.kraus, order="C"), operators.links, matrices)
    matrices[:-1].sum(axis=0, out=matrices[-1])
    return matrices


@kernel
def _accumulate_matrices(kraus: ComplexArray, links: IntArray, matrices: FloatArray) -> None:
    """P = sum K_ij conj(K_km) maps R_jm to R_ik by Re P, and R_mj to R_ik by Im P."""
    n_symbols, n_links, n_kraus, d, _ = kraus.shape
    for y in range(n_symbols):
        for link in range(n_links):
            source = links[link, 0] * d * d
            target = links[link, 1] * d * d
            for j in range(d):
                for m in range(d):
                    row = np.uintp(source + j * d + m)
                    mirror_row = np.uintp(source + m * d + j)
                    for i in range(d):
                        for k in range(d):
                            column = np.uintp(target + i * d + k)
                            total = 0j
                            for a in range(n_kraus):
                                left = kraus[y, link, a, i, j]
                                total += left * kraus[y, link, a, k, m].conjugate()
                            matrices[y, row, column] += total.real
                            matrices[y, mirror_row, column] += total.imag


def _build_real_factors(kraus: ComplexArray) -> tuple[FloatArray, FloatArray]:
    """With K = A + iB, the new R is U A^T + V B^T, where U = A R + B R^T and V = B R - A R^T.

    The first factor maps R stacked on R^T to every U and V, and the second sums them. That is six
    real products per operator, where complex arithmetic takes eight.
    """
    n_symbols, n_links, n_kraus, d, _ = kraus.shape
    left = allocate_aligned(n_symbols, n_links, d, n_kraus, 4, d)
    for index, block in enumerate([kraus.real, kraus.imag, kraus.imag, -kraus.real]):
        left[..., index, :] = block.swapaxes(2, 3)
    right = allocate_aligned(n_symbols, n_links, n_kraus, 2, d, d)
    right[..., 0, :, :] = kraus.real.mT
    right[..., 1, :, :] = kraus.imag.mT
    return left.reshape(n_symbols, n_links, -1, 2 * d), right.reshape(n_symbols, n_links, -1, d)


def _estimate_matrix_nanoseconds(width: int) -> float:
    return 4 + 0.14 * width**2


def _estimate_factor_nanoseconds(kraus: ComplexArray) -> float:
    _, n_links, n_kraus, d, _ = kraus.shape
    return float(n_links * (500 + 0.65 * n_kraus * d**3))


def _are_matrices_faster(kraus: ComplexArray, width: int, data: EncodedSequences) -> bool:
    if width <= MAX_SMALL_WIDTH:
        return True
    n_symbols = len(kraus)
    n_steps = max(1, len(data.codes))
    n_elements = (n_symbols + 1) * width**2
    # The time to build the matrices is amortized over the steps.
    matrix_time = _estimate_matrix_nanoseconds(width) + 15 * n_elements / n_steps
    missing_fraction = 1 - data.n_observed / n_steps
    factor_time = _estimate_factor_nanoseconds(kraus) * (1 + missing_fraction * n_symbols)
    return matrix_time <= factor_time and n_elements <= _MAX_TRANSFER_ELEMENTS


def build_process(operators: Operators, data: EncodedSequences) -> Process:
    """Return the model in the representation that is fastest on ``data``."""
    kraus, links, initial = operators
    width = compute_padded_width(initial.size)
    trace, state = pad_rows(pack_trace_and_state(operators))
    if _are_matrices_faster(kraus, width, data):
        transfer = build_matrix_transfer(_build_padded_matrices(operators))
        nanoseconds = _estimate_matrix_nanoseconds(width)
        return Process(
            transfer, EMPTY, trace, state, transfer.matrices.size, nanoseconds, is_signed=True
        )
    _, _, n_kraus, d, _ = kraus.shape
    factors = KrausFactors(
        simd_width=WIDTH_4,
        forward=_build_real_factors(kraus),
        backward=_build_real_factors(conjugate_transpose(kraus)),
        links=links,
        width=width,
        scratch_size=compute_padded_width((2 + 6 * n_kraus) * d * d),
    )
    nanoseconds = _estimate_factor_nanoseconds(kraus)
    return Process(factors, EMPTY, trace, state, 4 * kraus.size, nanoseconds, is_signed=True)
