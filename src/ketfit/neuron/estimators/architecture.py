"""A network's widths and polynomials: the defaults, or those within a device's error budget."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from ketfit._core.errors import ParameterConflictError
from ketfit.hardware.noise import DeviceNoise
from ketfit.neuron.circuits.noisy import route_neuron
from ketfit.neuron.core.approximation.polynomials import Approximation, NeuronWarning, approximate
from ketfit.neuron.core.encoding import count_data_qubits

DEFAULT_LAYER_SIZES = (16, 16)
DEFAULT_GAIN = 4.0
DEFAULT_DEGREE = 13
_OUTPUT_GAIN = 3.0
_OUTPUT_DEGREE = 7
# With the constant input, each of these widths fills the next layer's data qubits.
_DEVICE_WIDTHS = (15, 7, 3)
# The error budget: the least product of (1 - p) over a circuit's gates.
_MIN_FIRST_LAYER_FIDELITY = 0.4
_MIN_LATER_LAYER_FIDELITY = 0.7
_MIN_GAIN = 3.0

# Maps a gain and a degree to the hidden neurons' polynomial.
type PolynomialFactory = Callable[[float, int], Approximation]


@dataclass(frozen=True)
class Architecture:
    hidden_layer_sizes: Sequence[int]
    gain: float
    degree: int
    output_polynomial: Approximation


def select_architecture(
    sizes: Sequence[int] | None,
    gain: float | None,
    degree: int | None,
    create_polynomial: PolynomialFactory,
    n_features: int,
    noise: DeviceNoise | None,
) -> Architecture:
    """Choose each of ``sizes``, ``gain`` and ``degree`` that is None."""
    if noise is None:
        return Architecture(
            DEFAULT_LAYER_SIZES if sizes is None else sizes,
            DEFAULT_GAIN if gain is None else gain,
            degree or DEFAULT_DEGREE,
            _create_output_polynomial(_OUTPUT_DEGREE),
        )

    def select_gain(degree: int) -> float:
        return min(max(degree / 2, _MIN_GAIN), DEFAULT_GAIN) if gain is None else gain

    def estimate_hidden_fidelity(degree: int, n_inputs: int) -> float:
        with warnings.catch_warnings(action="ignore", category=NeuronWarning):
            polynomial = create_polynomial(select_gain(degree), degree)
        return _estimate_fidelity(polynomial, n_inputs, noise)

    def fits_output_budget(degree: int, n_inputs: int) -> bool:
        polynomial = _create_output_polynomial(degree)
        return _estimate_fidelity(polynomial, n_inputs, noise) >= _MIN_LATER_LAYER_FIDELITY

    max_inputs = max([n_features, *(sizes or ())[:-1]])
    degree = degree or _find_max_degree(
        lambda d: estimate_hidden_fidelity(d, max_inputs) >= _MIN_FIRST_LAYER_FIDELITY,
        DEFAULT_DEGREE,
    )
    if sizes is None:
        widths = (width for width in _DEVICE_WIDTHS if fits_output_budget(1, width))
        width = next(widths, _DEVICE_WIDTHS[-1])
        sizes = [width]
        if degree > 1 and estimate_hidden_fidelity(degree, width) >= _MIN_LATER_LAYER_FIDELITY:
            sizes.append(width)
    n_inputs = [n_features, *sizes][-1]
    output_degree = _find_max_degree(lambda d: fits_output_budget(d, n_inputs), _OUTPUT_DEGREE)
    return Architecture(
        sizes, select_gain(degree), degree, _create_output_polynomial(output_degree)
    )


def _create_output_polynomial(degree: int) -> Approximation:
    return approximate("tanh", gain=_OUTPUT_GAIN, degree=degree)


def _find_max_degree(fits_budget: Callable[[int], bool], max_degree: int) -> int:
    """Return the highest odd degree within the budget, or 1. Odd degrees need the fewest gates."""
    return max(takewhile(fits_budget, range(3, max_degree + 1, 2)), default=1)


def _estimate_fidelity(polynomial: Approximation, n_inputs: int, noise: DeviceNoise) -> float:
    n = count_data_qubits(n_inputs, "cosine")
    try:
        return route_neuron(tuple(polynomial.chebyshev), n, noise).gate_fidelity
    except ParameterConflictError:  # the device has too few qubits
        return 0.0
