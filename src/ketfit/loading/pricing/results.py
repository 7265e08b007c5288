"""An estimate by amplitude estimation, with its errors, its circuit and that circuit's cost."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
lazy from qiskit import QuantumCircuit

from ketfit._core.validation import check_number
from ketfit.loading.circuits.conversion import convert_to_qiskit
from ketfit.loading.circuits.payoff import build_grover_operator
from ketfit.loading.core.circuit import Circuit
from ketfit.loading.core.estimation.iterative import AmplitudeEstimate
from ketfit.loading.estimators.base import Loader
lazy from ketfit.hardware import cost

_N_COUNTED_RUNS = 9


@dataclass(frozen=True)
class EstimationCost:
    """The size of the circuit and of its Grover operator, on all-to-all connectivity.

    The operator runs the circuit twice. The total is over every shot of the estimate.
    """

    qubits: int
    two_qubit_gates: int
    loader_two_qubit_gates: int
    depth: int
    grover_qubits: int
    grover_two_qubit_gates: int
    grover_depth: int
    total_two_qubit_gates: int

    def __str__(self) -> str:
        return "\n".join(
            f"{name.replace('_', ' '):<24}{value:>18,}" for name, value in vars(self).items()
        )


@dataclass(frozen=True)
class Procedure:
    """What an estimate ran. ``simulate(precision, rng)`` repeats it on a noiseless device."""

    preparation: Circuit
    result: AmplitudeEstimate
    simulate: Callable[[float, np.random.Generator], AmplitudeEstimate]


@dataclass(frozen=True)
class CircuitEstimate:
    """A value at each stage. The four errors sum to ``estimate - true``.

    Attributes
    ----------
    true : float or None
        Under the distribution or samples themselves, with no grid; None if they are unknown.
    on_grid, loaded, encoded : float
        Under the loader's target, under its circuit, and as the payoff circuit encodes it.
    estimate, interval
        By amplitude estimation. The interval is of ``encoded``, and covers no other error.
    n_queries : int
        Applications of the circuit or its inverse.
    standard_error : float
        Of the first four values, where they are sums over Sobol points; else 0.
    offset, scale : float
        The circuit encodes offset + scale times the probability that its last qubit is 1.
    loader
        The circuit's loader: the given one, or its copy with larger registers.
    """

    true: float | None
    on_grid: float
    loaded: float
    encoded: float
    mass_outside: float
    standard_error: float
    offset: float
    scale: float
    loader: Loader = field(repr=False, compare=False)
    _procedure: Procedure = field(repr=False, compare=False)
    estimate: float = field(init=False)
    interval: tuple[float, float] = field(init=False)
    n_queries: int = field(init=False)
    method: str = field(init=False)  # as in ``AmplitudeEstimate``

    def __post_init__(self) -> None:
        result = self._procedure.result
        vars(self).update(
            estimate=result.value,
            interval=result.interval,
            n_queries=result.n_queries,
            method=result.method,
        )

    @property
    def grid_error(self) -> float | None:
        """The error from rounding to the grid, and from the mass outside its bounds."""
        return None if self.true is None else self.on_grid - self.true

    @property
    def loader_error(self) -> float:
        """The error from the difference between the loader's circuit and its target."""
        return self.loaded - self.on_grid

    @property
    def payoff_error(self) -> float:
        """The error of the accumulator. Circuits without one have none."""
        return self.encoded - self.loaded

    @property
    def estimation_error(self) -> float:
        """The error from a finite number of queries, and from a device's noise."""
        return self.estimate - self.encoded

    @cached_property
    def circuit(self) -> QuantumCircuit:
        """The whole state preparation: the loader on the lowest qubits, then the payoff."""
        return convert_to_qiskit(self._procedure.preparation)

    @cached_property
    def grover_operator(self) -> QuantumCircuit:
        """One Grover step, on the qubits of ``circuit`` and, from 5 up, one clean ancilla."""
        return build_grover_operator(self._procedure.preparation)

    @cached_property
    def cost(self) -> EstimationCost:
        """Qubits, two-qubit gates and depth, of ``circuit`` and of ``grover_operator``."""
        preparation = cost(self.circuit)
        grover = cost(self.grover_operator)
        loader_gates = self.loader.n_two_qubit_gates_
        shot_gates = loader_gates if self.method == "sampling" else preparation.two_qubit_gates
        return EstimationCost(
            qubits=preparation.qubits,
            two_qubit_gates=preparation.two_qubit_gates,
            loader_two_qubit_gates=loader_gates,
            depth=preparation.depth,
            grover_qubits=grover.qubits,
            grover_two_qubit_gates=grover.two_qubit_gates,
            grover_depth=grover.depth,
            total_two_qubit_gates=sum(
                shots * (shot_gates + steps * grover.two_qubit_gates)
                for steps, shots in self._procedure.result.rounds
            ),
        )

    def count_queries(self, precision: float) -> int:
        """Return the median ``n_queries`` of nine noiseless estimates to this half-width."""
        if not check_number("precision", precision, low=0):
            raise ValueError("precision must be above 0, got 0.")
        rng = np.random.default_rng(0)
        runs = [self._procedure.simulate(precision, rng) for _ in range(_N_COUNTED_RUNS)]
        return int(np.median([run.n_queries for run in runs]))

    def __str__(self) -> str:
        low, high = self.interval
        preparation = self._procedure.preparation
        grid_error = "unknown" if self.grid_error is None else f"{self.grid_error:+.2e}"
        lines = [
            f"on the grid {self.on_grid:12.6g}  grid error {grid_error}, "
            f"with {100 * self.mass_outside:.2g}% of the mass outside",
            f"loaded      {self.loaded:12.6g}  loader error {self.loader_error:+.2e}",
            f"encoded     {self.encoded:12.6g}  payoff error {self.payoff_error:+.2e}, with "
            f"{preparation.n_two_qubit_gates:,} two-qubit gates on {preparation.n_qubits} qubits",
            f"estimated   {self.estimate:12.6g}  estimation error {self.estimation_error:+.2e}, "
            f"interval {low:.6g} to {high:.6g} from {self.n_queries:,} queries",
        ]
        if self.method == "sampling":
            lines[-1] += ", by sampling: the device is too noisy for Grover steps"
        if self.true is not None:
            lines.insert(0, f"true        {self.true:12.6g}")
        if self.standard_error:
            lines.append(
                f"Sums over Sobol points have a standard error of {self.standard_error:.1e}."
            )
        return "\n".join(lines)


class OptionPrice(CircuitEstimate):
    """The result of ``price_option``, with the attributes of ``CircuitEstimate``."""


@dataclass(frozen=True)
class RiskEstimate:
    """The quantile of the loss at ``level``, and the mean loss beyond it.

    The first's circuit flags a loss that reaches the estimated threshold, and the second's encodes
    the mean loss beyond that threshold.
    """

    level: float
    value_at_risk: CircuitEstimate
    conditional_value_at_risk: CircuitEstimate

    def __str__(self) -> str:
        level = f"{100 * self.level:g}%"
        return f"{level} VaR\n{self.value_at_risk}\n{level} CVaR\n{self.conditional_value_at_risk}"
