"""The circuit that loads a chain of conditional normals, with no optimizer and no dense vector.

For each register of N values, it prepares a Gaussian spectrum a[l] on a few qubits, multiplies it
by exp(-i k[l] mean), which is bilinear in bits, and applies a Fourier transform. With the
wavenumbers k[l] = 2 pi (l - center) / N, the amplitude at the centered index u is

    sum_l a[l] cos(k[l] (u - mean)) / sqrt(N)
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import erfcinv

from ketfit._core.arrays import FloatArray
from ketfit.hardware.multiplexors import compute_tree_angles
from ketfit.loading.core.builder import CircuitBuilder
from ketfit.loading.core.circuit import RY, Circuit
from ketfit.loading.core.gaussian.chain import GaussianChain, compute_centered_indices
from ketfit.loading.core.gaussian.layout import MAX_MODE_QUBITS
from ketfit.loading.core.registers import compute_offsets


def select_mode_qubits(chain: GaussianChain, tol: float) -> tuple[int, ...]:
    """Return the fewest qubits for each spectrum that omit at most ``tol`` of its weight."""
    sizes = 2.0 ** np.array(chain.qubits)
    n_modes = erfcinv(tol) * sizes / (math.sqrt(2) * math.pi * chain.deviations.min(axis=0))
    limits = np.minimum(chain.qubits, MAX_MODE_QUBITS)
    return tuple(np.ceil(np.log2(n_modes)).clip(1, limits).astype(int).tolist())


def compute_spectrum(
    chain: GaussianChain, variable: int, n_mode_qubits: int
) -> tuple[FloatArray, FloatArray]:
    """Return the wavenumbers, and the amplitudes of shape (components, modes)."""
    wavenumbers = (
        2 * np.pi * compute_centered_indices(2**n_mode_qubits) / 2 ** chain.qubits[variable]
    )
    exponents = np.outer(chain.deviations[:, variable], wavenumbers) ** 2
    amplitudes = np.exp(exponents.min(axis=1, keepdims=True) - exponents)
    return wavenumbers, amplitudes / np.linalg.norm(amplitudes, axis=1, keepdims=True)


def build_chain_circuit(chain: GaussianChain, mode_qubits: Sequence[int]) -> Circuit:
    """Return the circuit. A mixture of two components takes one more qubit, after the registers.

    Each pair of a mode bit and an earlier bit takes one CZ. For that, the earlier qubits hold the
    parities of neighboring bits, so that one CX moves a mode bit's parity on to the next bit.
    """
    builder = CircuitBuilder(sum(chain.qubits))
    selectors = []
    if len(chain.weights) > 1:
        selectors.append(builder.allocate_qubit())
        builder.apply_rotation(selectors[0], RY, 2 * math.asin(math.sqrt(chain.weights[1])))
    offsets = compute_offsets(chain.qubits).tolist()
    # The change of each conditional mean for each bit.
    bit_values = np.concatenate([2.0 ** np.arange(count) for count in chain.qubits])
    slopes = np.repeat(chain.coupling, chain.qubits, axis=1) * bit_values
    first_bits = np.where(slopes.any(axis=1), (slopes != 0).argmax(axis=1), offsets).tolist()
    parity_qubits: list[int] = []
    for k, (offset, n_qubits) in enumerate(zip(offsets, chain.qubits, strict=True)):
        start = max(min(first_bits[k:]), max(parity_qubits, default=-1) + 1)
        for qubit in range(start, offset - 1):
            builder.apply_cx(qubit + 1, qubit)
            parity_qubits.append(qubit)
        register = range(offset, offset + n_qubits)
        modes = register[::-1][: mode_qubits[k]]
        _prepare_spectrum(builder, compute_spectrum(chain, k, len(modes))[1], modes, selectors)
        controls = range(first_bits[k], offset)
        for bit, qubit in enumerate(modes):
            half_wavenumber = math.pi * 2.0 ** (bit - n_qubits)
            # The walk omits its first CX, since the spectrum is invariant under flipping all bits.
            # Its last rotation shifts by the register's center.
            angles = half_wavenumber * np.append(slopes[k, controls], 1 - 2**n_qubits)
            builder.apply_parity_walk(qubit, controls, angles.tolist())
        builder.apply_fourier_transform(register, len(modes))
        for bit, qubit in enumerate(register):
            builder.apply_phase(qubit, -math.pi * (2 ** len(modes) - 1) * 2.0 ** (bit - n_qubits))
    for qubit in reversed(parity_qubits):
        builder.apply_cx(qubit + 1, qubit)
    return builder.to_state_preparation()


def _prepare_spectrum(
    builder: CircuitBuilder, amplitudes: FloatArray, qubits: Sequence[int], selectors: list[int]
) -> None:
    """Prepare the lower half of a symmetric spectrum, and mirror it with the highest qubit."""
    *lower, highest = qubits
    levels = compute_tree_angles(amplitudes[:, : amplitudes.shape[1] // 2])
    for bit, angles in zip(reversed(range(len(lower))), levels, strict=True):
        builder.apply_multiplexor(angles, [*lower[bit + 1 :], *selectors], lower[bit])
    builder.apply_rotation(highest, RY, math.pi / 2)
    for qubit in lower:
        builder.apply_cx(highest, qubit)
