"""Linear algebra on tensor trains: lists of cores of shape (left rank, mode size, right rank)."""

from collections.abc import Sequence

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.svd import compute_svd

type Cores = list[FloatArray]

# Singular values below this fraction of the largest are rounding error.
ROUNDING_ERROR = 1e-13
# The rank to which the train of a target is truncated.
MAX_RANK = 128


def orthogonalize_cores(cores: Sequence[FloatArray]) -> Cores:
    """Return the train scaled to norm 1, with orthonormal rows in each core's left unfolding."""
    result: Cores = []
    remainder = np.ones((1, 1))
    for core in reversed(cores):
        basis, triangle = np.linalg.qr((core @ remainder).reshape(len(core), -1).T)
        result.append(np.ascontiguousarray(basis.T).reshape(basis.shape[1], core.shape[1], -1))
        remainder = triangle.T / (np.abs(triangle).max() or 1)
    result[-1] *= np.copysign(1, remainder.item())
    return result[::-1]


def split_into_bits(
    cores: Sequence[FloatArray],
    max_ranks: Sequence[int] | None = None,
    cutoff: float = ROUNDING_ERROR,
) -> tuple[Cores, list[FloatArray]]:
    """Split each mode into bits, most significant first, by truncated SVDs.

    Returns an orthogonalized train, and the singular values of the bond after each bit. That bond
    keeps at most ``max_ranks[bit]`` of them, and none below ``cutoff`` times the largest.
    """
    bit_cores: Cores = []
    spectra: list[FloatArray] = []
    remainder = np.ones((1, 1))
    for core in orthogonalize_cores(cores):
        remainder = remainder @ core.reshape(len(core), -1)
        for _ in range(core.shape[1].bit_length() - 1):
            rows = remainder.reshape(2 * len(remainder), -1)
            left, values, right = compute_svd(rows)
            rank = int(np.count_nonzero(values > cutoff * values[0]))
            if max_ranks is not None:
                rank = min(rank, max_ranks[len(bit_cores)])
            bit_cores.append(left[:, :rank].reshape(-1, 2, rank))
            spectra.append(values[:rank])
            remainder = values[:rank, None] * right[:rank]
    bit_cores[-1] = bit_cores[-1] @ remainder
    return orthogonalize_cores(bit_cores), spectra


def merge_cores(cores: Sequence[FloatArray]) -> FloatArray:
    """Contract consecutive cores to one, in which the first mode is the most significant."""
    merged = cores[0]
    for core in cores[1:]:
        merged = np.tensordot(merged, core, 1).reshape(len(merged), -1, core.shape[2])
    return merged


def compute_entries(cores: Sequence[FloatArray], bits: IntArray) -> FloatArray:
    """Return the entries of a train of bits at ``bits``, of shape (rows, cores)."""
    rows = np.arange(len(bits))
    vectors = np.ones((len(bits), 1))
    for core, column in zip(cores, bits.T, strict=True):
        branches = (vectors @ core.reshape(len(core), -1)).reshape(-1, core.shape[2])
        vectors = branches.take(2 * rows + column, axis=0)
    return vectors[:, 0]


def compute_state(cores: Sequence[FloatArray]) -> FloatArray:
    """Return every entry, as a flat vector."""
    middle = len(cores) // 2
    left = merge_cores([np.ones((1, 1, 1)), *cores[:middle]])[0]
    return np.asarray(left @ merge_cores(cores[middle:])[:, :, 0]).ravel()


def compute_marginal(cores: Sequence[FloatArray], is_kept: Sequence[bool]) -> FloatArray:
    """Return the squared entries, summed over the modes that are not kept, as a flat vector.

    The two halves of the train are contracted separately, so memory is dominated by the result.
    """
    if all(is_kept):
        state = compute_state(cores)
        return np.asarray(np.square(state, out=state))
    middle = int(np.searchsorted(np.cumsum(is_kept), sum(is_kept) / 2))
    left = right = np.ones((1, 1, 1))
    for core, keeps_mode in zip(cores[:middle], is_kept, strict=False):
        slices = core.transpose(1, 0, 2)
        left = slices.mT @ left[:, None] @ slices
        left = left.reshape(-1, *left.shape[2:]) if keeps_mode else left.sum(axis=1)
    for core, keeps_mode in zip(cores[middle:][::-1], is_kept[::-1], strict=False):
        slices = core.transpose(1, 0, 2)[:, None]
        right = slices @ right @ slices.mT
        right = right.reshape(-1, *right.shape[2:]) if keeps_mode else right.sum(axis=0)
    marginal = (left.reshape(len(left), -1) @ right.reshape(len(right), -1).T).ravel()
    return np.asarray(np.maximum(marginal, 0, out=marginal))
