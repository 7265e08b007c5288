"""Quantum machine learning on your own data, next to a good classical method."""

# The imports are lazy, so that `import ketfit` and `ketfit --help` load no numerical library.
lazy from ketfit import hardware as hardware
lazy from ketfit import loading as loading
lazy from ketfit import markov as markov
lazy from ketfit import neuron as neuron
lazy from ketfit import reservoir as reservoir
lazy from ketfit import sampling as sampling
lazy from ketfit import studies as studies
lazy from ketfit.files.models.archive import load, save
lazy from ketfit.loading import DistributionLoader, ExactLoader, GaussianLoader, QuantumGAN
lazy from ketfit.markov import (
    HiddenMarkovModel,
    HiddenQuantumMarkovModel,
    NGramModel,
    SequenceClassifier,
    SplitHiddenQuantumMarkovModel,
)
lazy from ketfit.neuron import (
    QuantumMLPClassifier,
    QuantumMLPRegressor,
    QuantumNeuron,
    VariationalClassifier,
)
lazy from ketfit.reservoir import (
    CircuitReservoir,
    EchoStateNetwork,
    PanelForecaster,
    QuantumFeatureMap,
    QuantumReservoir,
    RecurrentRegressor,
    ReservoirClassifier,
    ReservoirForecaster,
    ReservoirRegressor,
)
lazy from ketfit.sampling import (
    QuantumInspiredClassifier,
    QuantumInspiredRegressor,
    SQMatrix,
    SQVector,
)
lazy from ketfit.studies import sweep

__version__ = "0.2.0"

__all__ = [
    "CircuitReservoir",
    "DistributionLoader",
    "EchoStateNetwork",
    "ExactLoader",
    "GaussianLoader",
    "HiddenMarkovModel",
    "HiddenQuantumMarkovModel",
    "NGramModel",
    "PanelForecaster",
    "QuantumFeatureMap",
    "QuantumGAN",
    "QuantumInspiredClassifier",
    "QuantumInspiredRegressor",
    "QuantumMLPClassifier",
    "QuantumMLPRegressor",
    "QuantumNeuron",
    "QuantumReservoir",
    "RecurrentRegressor",
    "ReservoirClassifier",
    "ReservoirForecaster",
    "ReservoirRegressor",
    "SQMatrix",
    "SQVector",
    "SequenceClassifier",
    "SplitHiddenQuantumMarkovModel",
    "VariationalClassifier",
    "load",
    "save",
    "sweep",
]
