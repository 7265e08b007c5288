"""Trace-preserving Kraus operators: sum K† K = I over the operators that leave each block.

``kraus`` and ``unconstrained`` have shape (symbols, links, operators, d, d).
"""

from collections.abc import Callable

import numpy as np

from ketfit._core.arrays import ComplexArray, IntArray
from ketfit._core.svd import compute_svd
from ketfit.markov.core.kraus import conjugate_transpose


def _stack_by_link(kraus: ComplexArray) -> ComplexArray:
    """Stack each link's operators, because one tall product is faster than many small ones."""
    return kraus.swapaxes(0, 1).reshape(kraus.shape[1], -1, kraus.shape[-1])


def _sum_by_source(matrices: ComplexArray, links: IntArray) -> ComplexArray:
    if len(links) == 1:
        return matrices
    sums = np.zeros((links[:, 0].max() + 1, *matrices.shape[1:]), complex)
    np.add.at(sums, links[:, 0], matrices)
    return sums


def compute_gram_matrices(kraus: ComplexArray, links: IntArray) -> ComplexArray:
    """Return sum K† K for each source block."""
    stacked = _stack_by_link(kraus)
    return _sum_by_source(conjugate_transpose(stacked) @ stacked, links)


def compute_polar_factor(
    unconstrained: ComplexArray, links: IntArray
) -> tuple[ComplexArray, Callable[[ComplexArray], ComplexArray]]:
    """Return K = X (sum X† X)^(-1/2), and the function that maps a gradient at K to one at X."""
    stacked = _stack_by_link(unconstrained)
    stacked_adjoint = conjugate_transpose(stacked)
    sources = links[:, 0]
    eigenvalues, basis = np.linalg.eigh(_sum_by_source(stacked_adjoint @ stacked, links))
    roots = np.sqrt(eigenvalues)[:, None, :]
    basis_adjoint = conjugate_transpose(basis)
    whitening = ((basis / roots) @ basis_adjoint)[sources]

    def unstack_links(matrices: ComplexArray) -> ComplexArray:
        link_major_shape = unconstrained.swapaxes(0, 1).shape
        return np.ascontiguousarray(matrices.reshape(link_major_shape).swapaxes(0, 1))

    def backpropagate_gradient(gradient: ComplexArray) -> ComplexArray:
        gradient = _stack_by_link(gradient)
        overlap = basis_adjoint @ _sum_by_source(stacked_adjoint @ gradient, links) @ basis
        # Divided differences of the inverse square root.
        change = (overlap + conjugate_transpose(overlap)) / (roots * roots.mT * (roots + roots.mT))
        correction = stacked @ (basis @ change @ basis_adjoint)[sources]
        return unstack_links(gradient @ whitening - correction)

    return unstack_links(stacked @ whitening), backpropagate_gradient


def project_to_stiefel(unconstrained: ComplexArray, links: IntArray) -> ComplexArray:
    """Return the polar factor to full precision: a second pass removes the first's rounding."""
    return compute_polar_factor(compute_polar_factor(unconstrained, links)[0], links)[0]


def truncate_kraus_rank(kraus: ComplexArray, links: IntArray, n_kraus: int) -> ComplexArray:
    """Return the nearest channel with only ``n_kraus`` operators per symbol and link."""
    n_symbols, n_links, _, d, _ = kraus.shape
    flattened = kraus.reshape(n_symbols, n_links, -1, d * d)
    _, singular_values, directions = compute_svd(flattened)
    leading = (singular_values[..., None] * directions)[..., :n_kraus, :]
    # The perturbation keeps full rank if the leading operators annihilate some state.
    perturbation = 1e-3 * kraus[:, :, :n_kraus]
    return project_to_stiefel(leading.reshape(perturbation.shape) + perturbation, links)


def take_cayley_step(point: ComplexArray, descent: ComplexArray, step_size: float) -> ComplexArray:
    """Return kappa - tau U (I + (tau/2) V† U)^-1 V† kappa, for U = [G, kappa], V = [kappa, -G]."""
    u = np.hstack([descent, point])
    v_adjoint = conjugate_transpose(np.hstack([point, -descent]))
    system = np.eye(len(v_adjoint)) + step_size / 2 * v_adjoint @ u
    return np.asarray(point - step_size * u @ np.linalg.solve(system, v_adjoint @ point))
