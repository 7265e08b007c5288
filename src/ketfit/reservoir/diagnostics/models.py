"""The two estimators whose quantum states can be inspected, behind one interface."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import GenericArray
from ketfit.reservoir.core.config import ReservoirConfig
from ketfit.reservoir.core.diagnostics.recording import (
    StateBlock,
    StateFunction,
    iterate_states,
    map_states,
)
from ketfit.reservoir.core.sequences import Sequences, SequencesLike
from ketfit.reservoir.estimators.extreme_learning import QuantumFeatureMap
from ketfit.reservoir.estimators.quantum import QuantumReservoir

type QuantumModel = QuantumReservoir | QuantumFeatureMap


class StateSource(NamedTuple):
    """A fitted model with its validated input. A feature map's rows stand as one sequence."""

    config: ReservoirConfig
    sequences: Sequences
    iterate_states: Callable[[], Iterator[StateBlock]]

    def map_states(self, function: StateFunction) -> GenericArray:
        """Return the function's values, of shape (all steps, copies, nodes, ...)."""
        return map_states(function, self.iterate_states(), self.config, len(self.sequences.steps))


def bind_input(model: QuantumModel, X: SequencesLike) -> StateSource:
    if isinstance(model, QuantumReservoir):
        sequences = model._check_input(X)
        iterate = partial(iterate_states, model._config, model._realization, sequences)
    elif isinstance(model, QuantumFeatureMap):
        simulator = model._simulator
        inputs = model._project_rows(model._check_rows(X))
        sequences = Sequences(inputs, np.array([len(inputs)]), "single")
        iterate = partial(simulator.iterate_states, inputs)
    else:
        raise TypeError(
            f"model must be a QuantumReservoir or a QuantumFeatureMap, got {type(model).__name__}. "
            "A fitted regressor or classifier holds one as reservoir_."
        )
    return StateSource(model._config, sequences, iterate)
