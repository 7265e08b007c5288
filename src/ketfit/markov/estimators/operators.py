"""The base class of the two quantum models, whose parameters are Kraus operators."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
lazy from qiskit import QuantumCircuit

from ketfit._core.arrays import ComplexArray, FloatArray, IntArray
from ketfit._core.estimator import CircuitExport, ExportOption, ExportRequest
from ketfit._core.rng import RandomState
from ketfit._core.validation import check_choice, check_integer, check_number
from ketfit.markov.core.decoding.beam_search import BeamPath, find_beam_path
from ketfit.markov.core.encoding.encoder import SymbolSequence
from ketfit.markov.core.encoding.sequences import EncodedSequences
from ketfit.markov.core.inference.process import Process, pad_rows
from ketfit.markov.core.kraus import (
    Operators,
    build_process,
    build_readout,
    build_transfer_matrices,
    compute_smoothed_states,
    pack_trace_and_state,
    unpack_hermitian,
)
from ketfit.markov.core.training.quantum_learners import CayleyLearner, LbfgsLearner
from ketfit.markov.core.training.restarts import Learner
from ketfit.markov.estimators.base import check_result_size
from ketfit.markov.estimators.hidden_state import HiddenStateModel, check_possible
lazy from ketfit.hardware import Device
lazy from ketfit.markov.circuits import build_sequence_circuit, sample_on_device

_DEFAULT_EXPORT_STEPS = 10
_MAX_EXPORT_SECONDS = 60


class OperatorModel(HiddenStateModel[Operators]):
    """A hidden quantum Markov model whose state is one or several linked blocks."""

    export_options = ExportOption.STEPS
    # The change of the sub-state under each family of operators.
    _moves: ClassVar[tuple[int, ...]] = (0,)

    n_kraus: int
    optimizer: str
    learning_rate: float
    decay: float
    momentum: float
    kraus_: ComplexArray
    initial_state_: ComplexArray

    @abstractmethod
    def _get_operators(self) -> Operators:
        """Return the fitted operators."""

    @abstractmethod
    def _get_training_layout(self) -> tuple[IntArray, int]:
        """Return the links to train, and the number of operators per symbol and link."""

    @property
    def _memory_size(self) -> int:
        return math.prod(self.initial_state_.shape[:-1])

    def validate_parameters(self) -> None:
        super().validate_parameters()
        check_integer("n_kraus", self.n_kraus)
        if check_choice("optimizer", self.optimizer, ("lbfgs", "cayley")) == "cayley":
            check_number("learning_rate", self.learning_rate, 1e-9, 1)
            check_number("decay", self.decay, 0.5, 1)
            check_number("momentum", self.momentum, 0, 0.999)

    def export_circuits(self, request: ExportRequest) -> CircuitExport:
        return export_models([self], request)

    def filter(self, sequence: SymbolSequence) -> ComplexArray:
        """Return the state after each step, given the symbols up to it.

        Each has the shape of ``initial_state_``.
        """
        data = self._encode_sequence(sequence)
        trajectory = self._compute_trajectory(self._build_process(data), data)
        return unpack_hermitian(trajectory.states[1:], self.initial_state_.shape)

    def smooth(self, sequence: SymbolSequence) -> ComplexArray:
        """Return the state after each step, given the entire sequence: sqrt(rho) E sqrt(rho).

        rho is the filtered state, and E the effect of the later symbols. This is a density matrix,
        its mean over all futures is rho, and where both are diagonal it is the classical posterior.
        """
        data = self._encode_sequence(sequence)
        trajectory = self._compute_trajectory(self._build_process(data), data, backward=True)
        states = unpack_hermitian(trajectory.states[1:], self.initial_state_.shape)
        effects = unpack_hermitian(trajectory.effects[1:], self.initial_state_.shape)
        return compute_smoothed_states(states, effects)

    def transfer_matrices(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        operators = self._get_operators()
        check_result_size(len(self.symbols_) * operators.initial.size, operators.initial.size)
        trace, state = pack_trace_and_state(operators)
        return state, build_transfer_matrices(operators), trace

    def to_qiskit(self, n_steps: int = 1, measure: bool = False) -> QuantumCircuit:
        """Return the circuit that emits ``n_steps`` symbols, one sequence per shot.

        The memory takes the lowest qubits. Each step writes the index of its symbol in
        ``symbols_`` to the next classical bits, the first step and the lowest bit first.
        """
        return self._build_circuit(n_steps, measure, max_seconds=math.inf)

    def sample(
        self,
        n_steps: int,
        n_sequences: int | None = None,
        random_state: RandomState = None,
        *,
        device: Device | None = None,
    ) -> list[Any]:
        """Return one list of labels, or a list of ``n_sequences`` such lists.

        Without a ``random_state`` the model's own is used, so a seeded model repeats its sample.
        On a ``device`` each sequence is one shot.
        """
        if device is None:
            return super().sample(n_steps, n_sequences, random_state)
        n_rows = 1 if n_sequences is None else check_integer("n_sequences", n_sequences)
        circuit = self.to_qiskit(n_steps, measure=True)
        labels = self._decode_labels(sample_on_device(circuit, len(self.symbols_), n_rows, device))
        return labels[0] if n_sequences is None else labels

    def _build_circuit(self, n_steps: int, measure: bool, max_seconds: float) -> QuantumCircuit:
        blocks = self._get_operators().initial
        n_steps = check_integer("n_steps", n_steps)
        kraus = self.kraus_.reshape(len(self.kraus_), len(blocks), -1, *self.kraus_.shape[-3:])
        return build_sequence_circuit(kraus, self._moves, blocks, n_steps, measure, max_seconds)

    def _search_path(
        self, sequence: SymbolSequence, beam_width: int, by_operator: bool
    ) -> BeamPath:
        data = self._encode_sequence(sequence)
        beam_width = check_integer("beam_width", beam_width, maximum=4096)
        check_result_size(len(data.codes), beam_width // 2)
        path = find_beam_path(self._get_operators(), data.codes, beam_width, by_operator)
        if path.log_probability == -np.inf:
            check_possible(self._compute_probabilities(data), data)
            raise ValueError(f"No path within beam_width={beam_width} fits the sequence. Raise it.")
        return path

    def _prepare_training(
        self, data: EncodedSequences
    ) -> tuple[Learner[Operators], EncodedSequences, Callable[[Operators], Operators]]:
        links, n_kraus = self._get_training_layout()
        shared = self.n_states, n_kraus, links, self.smoothing
        learner: Learner[Operators] = LbfgsLearner(*shared)
        if self.optimizer == "cayley":
            rates = map(float, (self.learning_rate, self.decay, self.momentum))
            learner = CayleyLearner(*shared, *rates)
        return learner, data, lambda operators: operators

    def _build_process(self, data: EncodedSequences) -> Process:
        return build_process(self._get_operators(), data)

    def _build_readout(self) -> FloatArray:
        return pad_rows(build_readout(self._get_operators()))


def export_models(models: list[OperatorModel], request: ExportRequest) -> CircuitExport:
    """Return one circuit per model. Their syntheses share one time limit."""
    n_steps = _DEFAULT_EXPORT_STEPS if request.steps is None else request.steps
    max_seconds = _MAX_EXPORT_SECONDS / len(models)
    circuits = {
        f"class{index}": model._build_circuit(n_steps, request.measure, max_seconds)
        for index, model in enumerate(models)
    }
    return CircuitExport(
        circuits, [f"A shot emits {n_steps:,} symbols, numbered from 0 as in symbols_."]
    )
