"""The control experiment: a reservoir with the same features, whose qubits never interact."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ketfit.reservoir.core.noise import Rates

# Over one step. A rotation by several radians would trade the control's memory for nonlinearity.
_DRIVE_PHASE = 0.6
# The least damping over one step. No qubit is reset, so a weaker one would not forget in time.
_DAMPING_EXPONENT = 0.3


def select_control_parameters(parameters: Mapping[str, Any]) -> dict[str, object]:
    """Return the changes to the ``parameters`` of a ``QuantumReservoir`` that give its control."""
    time = parameters["time"] or 1
    hamiltonian = parameters["hamiltonian"]
    changes: dict[str, object] = {
        "hamiltonian": "xxz" if isinstance(hamiltonian, str) and hamiltonian == "xxz" else "ising",
        "connectivity": "none",
        "disorder": parameters["disorder"] or 0.5,
        "encoding": "field",
        "drive": "all",
        "damping": np.maximum(parameters["damping"], _DAMPING_EXPONENT / time).tolist(),
    }
    changes |= dict.fromkeys(
        ["circuit", "weights", "drive_bias", "input_qubits", "reset_qubits", "jump_operators"]
    )
    if parameters["encoding"] != "field" or not isinstance(parameters["drive"], str):
        changes["drive_strength"] = _DRIVE_PHASE / time
    if not any(np.any(parameters[name]) for name in Rates._fields):
        changes["noise_model"] = "layer"  # which can be trained, as the original can
    if abs(parameters["input_gain"]) + abs(parameters["input_offset"]) > 1:
        changes |= {"input_gain": 1.0, "input_offset": 0.0}
    return changes
