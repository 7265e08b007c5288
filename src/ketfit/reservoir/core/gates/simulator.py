"""The step and the measurement of a gate circuit, for the density-matrix simulator."""

from functools import partial

import numpy as np

from ketfit._core.arrays import HOST, Array, FloatArray
from ketfit._core.jit.decorators import kernel
from ketfit.reservoir.core.density_matrix.sampler import OutcomeSampler
from ketfit.reservoir.core.density_matrix.simulator import DensityMatrixSimulator
from ketfit.reservoir.core.density_matrix.step import Evolver, Step, TransferStep
from ketfit.reservoir.core.gates.circuit import compute_monomials
from ketfit.reservoir.core.gates.instrument import Instrument
from ketfit.reservoir.core.gates.kernels import run_program
from ketfit.reservoir.core.noise import Noise
from ketfit.reservoir.core.observables import Observables
from ketfit.reservoir.core.readout import FoldedReadout

_INTERPOLATION_TOLERANCE = 1e-13


class GateStep(Step):
    """Runs the gates of every step."""

    n_array_calls = 0

    def __init__(self, instrument: Instrument, angle_coefficients: FloatArray) -> None:
        self._instrument = instrument
        self._angle_coefficients = angle_coefficients
        # Batches are small, so that a long series gives every core one.
        self.working_set = HOST.get_batch_bytes() // (16 * HOST.itemsize)

    def encode_inputs(self, inputs: FloatArray) -> FloatArray:
        return compute_monomials(self._instrument.circuit, inputs)

    def create_evolver(self, batch_size: int) -> Evolver:
        def evolve_states(states: Array, monomials: Array) -> None:
            program = self._instrument.state_program
            run_program(program, self._angle_coefficients, monomials, states[:-1], states[1:])

        return evolve_states

    def compute_probabilities(self, states: FloatArray, inputs: FloatArray) -> FloatArray:
        program = self._instrument.probability_program
        outputs = np.empty((1, len(states), program.n_outputs))
        monomials = self.encode_inputs(inputs[None])
        run_program(program, self._angle_coefficients, monomials, states[None], outputs)
        return np.asarray(outputs[0])


class TabulatedStep(TransferStep):
    """Sums the Chebyshev series of the step and of the outcome probabilities."""

    def __init__(self, coefficients: FloatArray) -> None:
        n_polynomials, state_size, _ = coefficients.shape
        super().__init__(
            coefficients[..., :state_size].reshape(-1, state_size),
            partial(_evaluate_polynomials, n_polynomials),
            HOST,
        )
        self._effects = np.hstack(list(coefficients[..., state_size:]))

    def compute_probabilities(self, states: FloatArray, inputs: FloatArray) -> FloatArray:
        weights = self.compute_weights(inputs)
        return np.asarray(np.vecmat(weights, (states @ self._effects).reshape(*weights.shape, -1)))

    def fold_outcomes(self, outcome_coef: FloatArray) -> FoldedReadout:
        """Return the readout ``probabilities @ outcome_coef``."""
        effects = self._effects.reshape(len(self._effects), -1, len(outcome_coef)) @ outcome_coef
        return FoldedReadout(effects.T, self.compute_weights)


class ReadoutMeasurement:
    """The means of the Z strings on the readout qubits."""

    def __init__(
        self, step: GateStep | TabulatedStep, labels: list[str], shots: int | None
    ) -> None:
        self._step = step
        # The instrument's probabilities already include the readout error.
        self._sampler = OutcomeSampler(Observables(labels, 0.0, 1, Noise()), shots)
        self.width = 32 * len(labels)

    def __call__(
        self, states: Array, inputs: FloatArray, rng: np.random.Generator | None
    ) -> FloatArray:
        return self._sampler(self._step.compute_probabilities(states, inputs), rng)

    def fold_readout(self, coef: FloatArray) -> FoldedReadout | None:
        if isinstance(self._step, GateStep):
            return None
        return self._step.fold_outcomes(self._sampler.compute_outcome_coefficients(coef))


def _evaluate_polynomials(n_polynomials: int, inputs: FloatArray) -> FloatArray:
    """Return the Chebyshev polynomials of inputs (..., 1), as (..., n_polynomials)."""
    polynomials = np.empty((inputs.size, n_polynomials))
    _fill_polynomials(inputs.flatten(), polynomials)
    return polynomials.reshape(*inputs.shape[:-1], n_polynomials)


@kernel
def _fill_polynomials(values: FloatArray, polynomials: FloatArray) -> None:
    for row in range(len(values)):
        previous = values[row]
        current = 1.0
        for degree in range(polynomials.shape[1]):
            polynomials[row, degree] = current
            previous, current = current, 2 * values[row] * current - previous


def build_simulator(
    instrument: Instrument, angle_coefficients: FloatArray, shots: int | None
) -> DensityMatrixSimulator:
    """Return one copy's simulator, whose shots are independent between steps."""
    table = instrument.tabulate(angle_coefficients, _INTERPOLATION_TOLERANCE)
    step = (
        GateStep(instrument, angle_coefficients)
        if table is None
        else TabulatedStep(table.coefficients)
    )
    measurement = ReadoutMeasurement(step, instrument.labels, shots)
    return DensityMatrixSimulator(step, measurement, instrument.layout, "zero", shots, HOST)
