"""Activation functions as quantum circuits, and networks of such neurons."""

from ketfit.neuron.circuits.network import PredictionCost
from ketfit.neuron.comparison import compare
from ketfit.neuron.core.approximation.polynomials import Approximation, NeuronWarning, approximate
from ketfit.neuron.core.qsp_phases import solve_phases
from ketfit.neuron.estimators.mlp import QuantumMLPClassifier, QuantumMLPRegressor
from ketfit.neuron.estimators.perceptron import QuantumNeuron
from ketfit.neuron.estimators.variational import VariationalClassifier

# Lazy and absent from __all__, because it imports PyTorch.
lazy from ketfit.neuron.estimators.optional_layer import QuantumLayer as QuantumLayer

__all__ = [
    "Approximation",
    "NeuronWarning",
    "PredictionCost",
    "QuantumMLPClassifier",
    "QuantumMLPRegressor",
    "QuantumNeuron",
    "VariationalClassifier",
    "approximate",
    "compare",
    "solve_phases",
]
