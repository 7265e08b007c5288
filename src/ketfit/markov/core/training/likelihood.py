"""The log-likelihood of a quantum model, and its gradient with respect to the Kraus operators."""

import numpy as np

from ketfit._core.arrays import ComplexArray, FloatArray, IntArray
from ketfit._core.jit.decorators import kernel
from ketfit.markov.core.encoding.sequences import EncodedSequences
from ketfit.markov.core.inference.engine import run_inference
from ketfit.markov.core.inference.steps import KrausFactors
from ketfit.markov.core.kraus import Operators, build_process, unpack_hermitian


def compute_log_likelihood(
    operators: Operators, data: EncodedSequences, n_threads: int = 1
) -> float:
    present_symbols, data = data.compacted
    process = build_process(operators._replace(kraus=operators.kraus[present_symbols]), data)
    return run_inference(process, data, n_threads=n_threads).log_likelihood


def compute_value_and_gradient(
    operators: Operators, data: EncodedSequences, n_threads: int = 1
) -> tuple[float, ComplexArray, ComplexArray]:
    """Return the log-likelihood, and its derivatives by conj(K) and by the initial state.

    With states rho_t and effects E_t: dLL/d conj(K_y) = sum_(t: y_t = y) E_t K rho_(t-1) / c_t.
    """
    kraus_gradient = np.zeros(operators.kraus.shape, complex)
    present_symbols, data = data.compacted
    operators = operators._replace(kraus=operators.kraus[present_symbols])
    process = build_process(operators, data)
    result = run_inference(process, data, backward=True, n_threads=n_threads)
    if isinstance(process.transfer, KrausFactors):
        kraus_gradient[present_symbols] = _convert_factor_gradient(result.gradient, operators)
    else:
        matrix_gradient = result.gradient.reshape(process.transfer.matrices.shape)
        kraus_gradient[present_symbols] = _convert_matrix_gradient(matrix_gradient, operators)
    state_gradient = unpack_hermitian(result.effects.sum(axis=0), operators.initial.shape)
    return result.log_likelihood, kraus_gradient, state_gradient


def _convert_factor_gradient(sums: FloatArray, operators: Operators) -> ComplexArray:
    """``sums`` holds R and R^T times the U and V of K† E, which make up rho K† E."""
    n_symbols, n_links, n_kraus, d, _ = operators.kraus.shape
    products = sums.reshape(n_symbols, n_links, 2, d, n_kraus, 2, d).transpose(2, 5, 0, 1, 4, 6, 3)
    (r_u, r_v), (transposed_u, transposed_v) = products
    return np.asarray(0.5 * (transposed_u - r_v) - 0.5j * (r_u + transposed_v))


def _convert_matrix_gradient(sums: FloatArray, operators: Operators) -> ComplexArray:
    gradient = np.zeros(operators.kraus.shape, complex)
    _accumulate_gradient(np.array(operators.kraus, order="C"), operators.links, sums, gradient)
    return gradient


@kernel
def _accumulate_gradient(
    kraus: ComplexArray, links: IntArray, sums: FloatArray, gradient: ComplexArray
) -> None:
    """Backpropagate from the transfer matrices. The last, a missing step's, has every symbol."""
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
                            real = sums[y, row, column] + sums[n_symbols, row, column]
                            imag = sums[y, mirror_row, column] + sums[n_symbols, mirror_row, column]
                            derivative = complex(0.5 * real, 0.5 * imag)
                            for a in range(n_kraus):
                                left = kraus[y, link, a, i, j]
                                right = kraus[y, link, a, k, m]
                                gradient[y, link, a, i, j] += derivative * right
                                gradient[y, link, a, k, m] += derivative.conjugate() * left
