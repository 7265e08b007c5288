"""Time series: quantum reservoir computing, and its classical baselines."""

from ketfit.reservoir import tasks
from ketfit.reservoir.baselines.echo_state import EchoStateNetwork
from ketfit.reservoir.baselines.recurrent import RecurrentRegressor
from ketfit.reservoir.circuits.device import DeviceReservoir
from ketfit.reservoir.circuits.transfer import on_device
from ketfit.reservoir.comparison import ForecastComparison, compare
from ketfit.reservoir.diagnostics.capacities import (
    Capacity,
    capacity,
    information_processing_capacity,
    memory_capacity,
    parity_capacity,
)
from ketfit.reservoir.diagnostics.echo_state import EchoStateTest, echo_state_test
from ketfit.reservoir.diagnostics.eigentasks import Eigentasks, compute_eigentasks
from ketfit.reservoir.diagnostics.shadows import Shadows, sample_shadows
from ketfit.reservoir.diagnostics.spectrum import compute_level_spacing_ratio
from ketfit.reservoir.diagnostics.states import (
    compute_density_matrices,
    compute_entanglement_entropy,
    compute_negativity,
    compute_probabilities,
)
from ketfit.reservoir.estimators.circuit import CircuitReservoir
from ketfit.reservoir.estimators.classifier import ReservoirClassifier
from ketfit.reservoir.estimators.extreme_learning import QuantumFeatureMap
from ketfit.reservoir.estimators.forecaster import ReservoirForecaster
from ketfit.reservoir.estimators.panel import PanelForecaster
from ketfit.reservoir.estimators.quantum import QuantumReservoir
from ketfit.reservoir.estimators.regressor import ReservoirRegressor
from ketfit.reservoir.panels.comparison import PanelComparison, compare_panel
from ketfit.reservoir.training import train_reservoir
from ketfit.reservoir.tuning import ShotCurve, shot_curve, tune

__all__ = [
    "Capacity",
    "CircuitReservoir",
    "DeviceReservoir",
    "EchoStateNetwork",
    "EchoStateTest",
    "Eigentasks",
    "ForecastComparison",
    "PanelComparison",
    "PanelForecaster",
    "QuantumFeatureMap",
    "QuantumReservoir",
    "RecurrentRegressor",
    "ReservoirClassifier",
    "ReservoirForecaster",
    "ReservoirRegressor",
    "Shadows",
    "ShotCurve",
    "capacity",
    "compare",
    "compare_panel",
    "compute_density_matrices",
    "compute_eigentasks",
    "compute_entanglement_entropy",
    "compute_level_spacing_ratio",
    "compute_negativity",
    "compute_probabilities",
    "echo_state_test",
    "information_processing_capacity",
    "memory_capacity",
    "on_device",
    "parity_capacity",
    "sample_shadows",
    "shot_curve",
    "tasks",
    "train_reservoir",
    "tune",
]
