"""Symbol sequences: hidden quantum Markov models, classical baselines and quantum transport."""

from ketfit.markov.baselines.hidden_markov import HiddenMarkovModel
from ketfit.markov.baselines.ngram import NGramModel
from ketfit.markov.comparison import SequenceComparison, compare
from ketfit.markov.estimators.classifier import SequenceClassifier
from ketfit.markov.estimators.quantum import HiddenQuantumMarkovModel
from ketfit.markov.estimators.split import SplitHiddenQuantumMarkovModel
from ketfit.markov.reference_processes import published_process, random_process
from ketfit.markov.selection import select_size
from ketfit.markov.transport.conductor import count_statistics
from ketfit.markov.transport.counting import solve_master_equation
from ketfit.markov.transport.dots import DoubleQuantumDot, QuantumDot

__all__ = [
    "DoubleQuantumDot",
    "HiddenMarkovModel",
    "HiddenQuantumMarkovModel",
    "NGramModel",
    "QuantumDot",
    "SequenceClassifier",
    "SequenceComparison",
    "SplitHiddenQuantumMarkovModel",
    "compare",
    "count_statistics",
    "published_process",
    "random_process",
    "select_size",
    "solve_master_equation",
]
