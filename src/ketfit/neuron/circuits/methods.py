"""The circuit design that each value of the ``method`` parameter selects."""

from ketfit._core.validation import check_choice
from ketfit.neuron.circuits.base import CircuitDesign
from ketfit.neuron.circuits.ladder import LadderDesign
from ketfit.neuron.circuits.qsp import DEFAULT_PEAK, QspDesign
from ketfit.neuron.core.approximation.polynomials import Approximation

METHODS = ("qsp", "ladder")


def create_design(
    method: str, polynomial: Approximation, shots: int | None, peak: float = DEFAULT_PEAK
) -> CircuitDesign:
    """Return the design, and warn if it is a ladder whose signal ``shots`` cannot resolve."""
    if check_choice("method", method, METHODS) == "qsp":
        return QspDesign(polynomial, float(peak))
    design = LadderDesign(polynomial)
    design.warn_if_unresolvable(shots)
    return design
