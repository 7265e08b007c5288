"""A layer of neurons on a device. The layer shares one template, which is transpiled once.

``input_states`` have shape (rows, 2^n), and ``weight_states`` (neurons, 2^n).
"""

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit.neuron.circuits.base import CircuitDesign
lazy from ketfit.hardware import Batch, Device


def build_layer_batch(
    design: CircuitDesign, input_states: FloatArray, weight_states: FloatArray
) -> Batch:
    """Return one run for each neuron and row. The row index varies fastest."""
    template = design.get_device_template(weight_states.shape[-1].bit_length() - 1)
    angles = design.compute_angles(input_states[None], weight_states[:, None])
    return Batch(template, angles.reshape(-1, angles.shape[-1]))


def run_layer_on_device(
    device: Device,
    design: CircuitDesign,
    input_states: FloatArray,
    weight_states: FloatArray,
    model_shots: int | None,
) -> FloatArray:
    """Return the measured activations, with shape (rows, neurons)."""
    batch = build_layer_batch(design, input_states, weight_states)
    # Readout mitigation can move a frequency slightly outside [0, 1].
    zero_frequencies = np.clip(
        device.frequencies(batch, device.resolve_shots(model_shots))[0][:, 0], 0, 1
    )
    values = design.decode_frequencies(zero_frequencies, device.mitigate_readout)
    return values.reshape(len(weight_states), -1).T
