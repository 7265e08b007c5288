"""A Hamiltonian reservoir as a differentiable function of its weights."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from ketfit._core.arrays import ComplexArray, FloatArray
from ketfit._core.errors import ParameterError
from ketfit._core.memory import check_memory
from ketfit.reservoir.core.config import Realization, ReservoirConfig
from ketfit.reservoir.core.encodings import Encoding
from ketfit.reservoir.core.hamiltonians import PauliTerms, check_terms
from ketfit.reservoir.core.observables import Observables
from ketfit.reservoir.core.training.differentiable import DifferentiableReservoir, ForwardPass
from ketfit.reservoir.core.training.hamiltonian.observables import ObservableTable
from ketfit.reservoir.core.training.hamiltonian.recurrence import (
    backpropagate_states,
    evolve_states,
)
from ketfit.reservoir.core.training.hamiltonian.unitaries import build_node_unitaries
from ketfit.reservoir.core.training.hamiltonian.weights import WeightLayout, project_input_weights

# The learning rates of a coefficient times ``time``, and of a gain or an offset.
_PHASE_STEP = 0.1
_INPUT_STEP = 0.02
# Amplitudes have an infinite slope at an encoding's limit, so training stays within this fraction.
_LIMIT_FRACTION = 0.999
_COMPLEX_STEP = 1e-30


class _Encoded(NamedTuple):
    """Values for each row, and their derivatives with respect to each encoded input."""

    values: FloatArray  # (rows, size)
    slopes: FloatArray  # (channels, rows, size)


class DifferentiableHamiltonian(DifferentiableReservoir):
    """The density-matrix simulation of ``config``, in float64 on the host."""

    def __init__(
        self, config: ReservoirConfig, realization: Realization, layout: WeightLayout
    ) -> None:
        _check_differentiable(config, realization)
        self._config = config
        self._layout = layout
        self._encoding = encoding = config.encoder
        self._dimension = 2 ** (config.n_qubits - encoding.n_replaced)
        self._check_memory()
        self._table = ObservableTable(
            Observables(config.labels, config.time, config.virtual_nodes, config.noise)
        )
        self._drives = [
            cast(PauliTerms, encoding.add_drive([], inputs))
            for inputs in encoding.interpolation_nodes
        ] or [[]]
        memory_qubits = range(encoding.n_replaced, config.n_qubits)
        channels = [config.noise.compute_superoperator(q, config.time) for q in memory_qubits]
        is_noisy = any(not np.array_equal(channel, np.eye(4)) for channel in channels)
        self._superoperators = np.reshape(channels if is_noisy else [], (-1, 4, 4))
        populations = np.full(self._dimension, 1 / self._dimension)
        if config.initial_state == "zero":
            populations = np.eye(1, self._dimension)[0]
        self._initial_state = np.diag(populations)

        self.shot_mask = self._table.shot_mask
        n_operators = len(encoding.frame) * config.n_features_per_copy
        self.bytes_per_step = 8 * (2 * self._dimension**2 + 3 * n_operators)
        self.initial_weights = self.project_weights(self._pack_weights(realization))
        self.step_scales = np.full(layout.size, _INPUT_STEP)
        self.step_scales[: layout.n_parameters] = _PHASE_STEP / (config.time or 1)

    def project_weights(self, weights: FloatArray) -> FloatArray:
        parameters, input_weights = self._layout.split_weights(weights)
        limit = _LIMIT_FRACTION * self._encoding.input_limit
        return self._layout.join_weights(parameters, project_input_weights(input_weights, limit))

    def bind_inputs(
        self, inputs: FloatArray, row_weights: FloatArray
    ) -> Callable[[FloatArray], ForwardPass]:
        return partial(self._run_forward, inputs, row_weights.reshape(-1, 1))

    def _pack_weights(self, realization: Realization) -> FloatArray:
        config = self._config
        hamiltonians = cast(list[PauliTerms], realization.hamiltonians)
        parameters = np.stack([self._layout.extract_parameters(terms) for terms in hamiltonians])
        input_weights = realization.input_weights
        if input_weights is None:  # untrained
            parameters = self._layout.limit_couplings(parameters, config.time)
            shared = np.array([[config.input_gain], [config.input_offset]], float)
            input_weights = np.tile(shared, (config.copies, 1, config.n_channels))
        return self._layout.join_weights(parameters, input_weights)

    def _check_memory(self) -> None:
        """Reject tables and unitaries that do not fit, whatever the batch."""
        config = self._config
        state_size = float(self._dimension) ** 2
        n_operators = self._encoding.frame_size * config.n_features_per_copy
        n_unitaries = (self._encoding.frame_size + 8) * config.virtual_nodes
        entries_per_copy = 4 * n_operators * state_size + 6 * n_unitaries * 4.0**config.n_qubits
        check_memory(
            f"Training copies={config.copies} of n_qubits={config.n_qubits}",
            8 * config.copies * entries_per_copy,
            "Use fewer qubits in each copy, fewer features or fewer channels.",
        )

    def _run_forward(
        self, inputs: FloatArray, row_weights: FloatArray, weights: FloatArray
    ) -> ForwardPass:
        config = self._config
        encoding = self._encoding
        h = self._dimension
        n_steps, n_windows, n_channels = inputs.shape
        n_rows = n_steps * n_windows
        rows = inputs.reshape(n_rows, n_channels)
        parameters, (gains, offsets) = self._layout.split_weights(weights)
        encoded_inputs = gains * rows + offsets
        amplitudes = _differentiate(partial(_compute_kraus_amplitudes, encoding), encoded_inputs)
        components = _differentiate(encoding.compute_weights, encoded_inputs)
        amplitudes_by_step = amplitudes.values.reshape(n_steps, n_windows, -1)

        terms = self._layout.build_terms(parameters)
        unitaries = [
            build_node_unitaries(
                terms + drive, config.node_interval, config.virtual_nodes, config.trotter_steps
            )
            for drive in self._drives
        ]
        columns = self._split_columns(np.stack([each.values for each in unitaries]))
        isometries = np.tensordot(encoding.frame, columns, 1)
        basis = self._build_kraus_basis(columns[:, -1])
        table = self._table.evolve_observables(isometries)

        history = np.empty((n_steps, n_windows, h, h))
        history[0] = self._initial_state
        evolve_states(basis, amplitudes_by_step, self._superoperators, history)
        states = history.reshape(n_rows, -1)
        by_component = (states @ table.reshape(-1, h * h).T).reshape(n_rows, len(table), -1)
        features = np.einsum("rk,rkf->rf", components.values, by_component)
        mean_states = (row_weights * components.values).T @ states

        def run_backward(feature_gradient: FloatArray, moment_gradient: FloatArray) -> FloatArray:
            feature_gradient = feature_gradient.reshape(n_rows, -1)
            # The mean states are one more feature, whose gradient is the row weights.
            output_gradient = np.hstack([feature_gradient, row_weights])
            weighted = np.einsum("rk,rf->rkf", components.values, output_gradient)
            weighted = weighted.reshape(n_rows, -1)
            table_gradient = (weighted.T @ states).reshape(len(table), -1, h * h)[:, :-1]
            isometry_gradient, mean_gradient = self._table.backpropagate(
                isometries, mean_states, table_gradient, moment_gradient
            )
            state_gradients = weighted @ np.hstack([table, mean_gradient[:, None]]).reshape(
                -1, h * h
            )
            basis_gradient, amplitude_gradients = backpropagate_states(
                basis,
                amplitudes_by_step,
                self._superoperators.mT.copy(),
                history,
                state_gradients.reshape(history.shape),
            )

            column_gradient = np.tensordot(encoding.frame.T, isometry_gradient, 1)
            column_gradient[:, -1] += self._gather_column_gradient(basis_gradient)
            term_gradient = np.zeros(len(terms))
            for each, gradient in zip(unitaries, self._join_columns(column_gradient), strict=True):
                term_gradient += each.compute_coefficient_gradient(gradient)[: len(terms)]

            component_gradients = np.einsum("rkf,rf->rk", by_component, feature_gradient)
            component_gradients += row_weights * (states @ mean_gradient.T)
            input_gradients = np.einsum("crk,rk->rc", components.slopes, component_gradients)
            input_gradients += np.einsum(
                "crb,rb->rc", amplitudes.slopes, amplitude_gradients.reshape(n_rows, -1)
            )
            return self._layout.join_weights(
                self._layout.gather_gradient(term_gradient),
                np.stack([np.sum(input_gradients * rows, axis=0), input_gradients.sum(axis=0)]),
            )

        return ForwardPass(
            features.reshape(n_steps, n_windows, -1),
            self._table.compute_second_moments(isometries, mean_states),
            run_backward,
        )

    def _split_columns(self, unitaries: ComplexArray) -> ComplexArray:
        """Map (drives, nodes, dimension, dimension) to (amplitudes, nodes, dimension, h)."""
        by_input = unitaries.reshape(*unitaries.shape[:3], self._dimension, -1)
        return np.moveaxis(by_input, -1, 0).reshape(-1, *by_input.shape[1:-1])

    def _join_columns(self, columns: ComplexArray) -> ComplexArray:
        """Invert ``_split_columns``."""
        by_input = columns.reshape(-1, len(self._drives), *columns.shape[1:])
        return np.moveaxis(by_input, 0, -1).reshape(*by_input.shape[1:-1], -1)

    def _build_kraus_basis(self, columns: ComplexArray) -> FloatArray:
        """Return the kernels' ``basis``. In a mixture, each input state has its own operators."""
        if self._encoding.is_mixed:
            columns = columns[:, :, None, :] * np.eye(len(columns))[:, None, :, None]
        return np.ascontiguousarray(columns).reshape(len(columns), -1).view(np.float64)

    def _gather_column_gradient(self, basis_gradient: FloatArray) -> ComplexArray:
        """Apply the adjoint of ``_build_kraus_basis``."""
        shape = (len(basis_gradient), 2**self._config.n_qubits, -1, self._dimension)
        gradient = basis_gradient.view(np.complex128).reshape(shape)
        return np.einsum("bibj->bij", gradient) if self._encoding.is_mixed else gradient[:, :, 0]


def _check_differentiable(config: ReservoirConfig, realization: Realization) -> None:
    if realization.feedback is not None:
        raise ParameterError(
            "A reservoir with feedback cannot be trained, because shot noise then enters its "
            "dynamics. Set feedback=0, or use tune.",
            "feedback",
        )
    if config.is_open:
        raise ParameterError(
            "Training applies noise as one layer after each step, so it needs "
            "noise_model='layer' and no jump_operators. Set that, or use tune.",
            "noise_model",
        )
    if not isinstance(config.drive, str):
        for operator in config.drive:
            check_terms("Training", "drive", operator)
    if config.method != "density_matrix":
        raise ParameterError(
            f"Training needs exact features, got method={config.method!r}. Train with "
            "method='density_matrix'; the weights then work with either method.",
            "method",
        )


def _compute_kraus_amplitudes(encoding: Encoding, inputs: FloatArray) -> FloatArray:
    amplitudes = encoding.compute_amplitudes(inputs)
    return np.sqrt(amplitudes) if encoding.is_mixed else amplitudes


def _differentiate(function: Callable[[FloatArray], FloatArray], inputs: FloatArray) -> _Encoded:
    """Differentiate an analytic function of each row by a complex step, which is exact."""
    steps = 1j * _COMPLEX_STEP * np.eye(inputs.shape[1])[:, None, :]
    results = function(inputs + steps)
    return _Encoded(np.ascontiguousarray(results[0].real), results.imag / _COMPLEX_STEP)
