"""Estimate a mean payoff on a device, by the method that its noise allows."""

import copy
import math
import warnings

import numpy as np
lazy from qiskit import QuantumCircuit

from ketfit._core.arrays import FloatArray
from ketfit.loading.circuits.conversion import convert_to_qiskit
from ketfit.loading.circuits.payoff import build_estimation_circuit
from ketfit.loading.core.circuit import Circuit
from ketfit.loading.core.estimation.iterative import AmplitudeEstimate
from ketfit.loading.core.estimation.likelihood import (
    compute_min_half_width,
    estimate_noisy_amplitude,
)
from ketfit.loading.core.estimation.sampling import NOISE_SCALES, estimate_by_sampling
from ketfit.loading.core.estimation.simulation import EncodedMean
lazy from ketfit.hardware import Device
lazy from ketfit.hardware.device import CALIBRATION_SHOTS, check_device
lazy from ketfit.hardware.transpilation import scale_noise

_PROBE_SHOTS = 1000
# A wider probe is read in groups of this many qubits, whose errors are taken as independent.
_MAX_PROBED_QUBITS = 12
# A device's shots are planned from a pilot run, so an interval can be this much too wide.
_PRECISION_TOLERANCE = 1.25
# Without a calibration, a reflection is taken to add this fraction to a preparation's errors.
_REFLECTION_FRACTION = 0.7
_ASSUMED_READOUT_FIDELITY = 0.98


def estimate_on_device(
    loader: Circuit,
    preparation: Circuit,
    encoded: EncodedMean,
    payoffs: FloatArray | None,
    device: Device,
    precision: float,
    confidence: float,
    shots: int,
) -> AmplitudeEstimate:
    """Estimate the mean that ``preparation`` encodes, and warn if noise widens the interval.

    ``payoffs`` has the payoff of each of the loader's basis states, unless they are too many.
    """
    check_device(device)
    device = copy.copy(device)
    device.mitigate_readout = True
    if payoffs is not None:
        # The payoff ignores any qubits after the registers.
        payoffs = np.resize((payoffs - encoded.offset) / encoded.scale, 2**loader.n_qubits)
    result = _estimate_amplitude(
        loader, preparation, payoffs, device, precision / encoded.scale, confidence, shots
    ).rescale_values(encoded.offset, encoded.scale)
    half_width = (result.interval[1] - result.interval[0]) / 2
    if half_width > _PRECISION_TOLERANCE * precision:
        warnings.warn(
            f"The device's noise limits the interval's half-width to {half_width:.2g}, "
            f"above the target of {precision:.2g}. Pass that or more as precision, or use a "
            "better backend or a loader with fewer gates.",
            UserWarning,
            stacklevel=3,
        )
    return result


def _estimate_amplitude(
    loader: Circuit,
    preparation: Circuit,
    payoffs: FloatArray | None,
    device: Device,
    precision: float,
    confidence: float,
    shots: int,
) -> AmplitudeEstimate:
    """Use Grover steps if their errors allow ``precision``, and else sample the loader alone."""
    sampled = convert_to_qiskit(loader, measure=True)

    def count_ones(grover_steps: int, n_shots: int) -> int:
        circuit = build_estimation_circuit(preparation, grover_steps, True)
        return round(n_shots * float(np.clip(device.frequencies(circuit, n_shots)[0][0, 1], 0, 1)))

    def measure_frequencies(noise_scale: int, n_shots: int) -> FloatArray:
        return np.array(device.frequencies(scale_noise(sampled, noise_scale), n_shots)[0][0])

    with device.keeping_results():
        fidelity = device.estimate_fidelity(sampled)
        if fidelity is None:
            gate_fidelity = _probe_fidelity(device, convert_to_qiskit(loader))
            fidelity = gate_fidelity * _ASSUMED_READOUT_FIDELITY**loader.n_qubits
        else:
            scaled_fidelity = device.estimate_fidelity(scale_noise(sampled, NOISE_SCALES[0])) or 0.0
            gate_fidelity = (scaled_fidelity / max(fidelity, 1e-300)) ** (1 / (NOISE_SCALES[0] - 1))
        # A preparation contains the loader, so this check spares transpiling a hopeless one.
        decay = -math.log(max(gate_fidelity, 1e-300))
        if compute_min_half_width(decay, confidence) <= precision:
            decay = _estimate_decay(device, preparation)
        if compute_min_half_width(decay, confidence) <= precision:
            return estimate_noisy_amplitude(count_ones, decay, precision, confidence, shots)
        if payoffs is None:
            raise ValueError(
                f"The device is too noisy for Grover steps on {preparation.n_two_qubit_gates:,} "
                f"two-qubit gates, and {loader.n_qubits} qubits are too many to correct samples "
                "for noise. Use a smaller loader, or omit device to simulate a noiseless one."
            )
        device.check(scale_noise(sampled, NOISE_SCALES[0]))  # before any shot is paid for
        return estimate_by_sampling(
            measure_frequencies,
            payoffs,
            gate_fidelity,
            1 - min(fidelity / max(gate_fidelity, 1e-300), 1),
            CALIBRATION_SHOTS,
            precision,
            confidence,
        )


def _estimate_decay(device: Device, preparation: Circuit) -> float:
    """Return -log(fidelity) of one preparation, with half of a Grover step's reflections."""
    first = device.estimate_fidelity(build_estimation_circuit(preparation, 0, True))
    if first is None:
        fidelity = _probe_fidelity(device, build_estimation_circuit(preparation, 0, False))
        return -(1 + _REFLECTION_FRACTION) * math.log(fidelity)
    third = device.estimate_fidelity(build_estimation_circuit(preparation, 1, True))
    return max(math.log(first / third) / 2, 1e-9) if first and third else math.inf


def _probe_fidelity(device: Device, circuit: QuantumCircuit) -> float:
    """Measure the fidelity on a device without a calibration: undo the circuit, and count zeros."""
    probe = circuit.copy()
    probe.barrier()
    probe.compose(circuit.inverse(), inplace=True)
    probe.measure_all()
    group_size = min(circuit.num_qubits, _MAX_PROBED_QUBITS)
    survival = device.marginal_frequencies(probe, group_size, _PROBE_SHOTS)[0][0, :, 0].prod()
    return math.sqrt(np.clip(survival, 1 / _PROBE_SHOTS, 1 - 0.5 / _PROBE_SHOTS))
