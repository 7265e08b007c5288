"""The echo state network, the classical reservoir."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.estimator import check_input_features
from ketfit._core.parallel.threads import check_n_jobs, limit_threads
from ketfit._core.rng import RandomState, check_random_state, create_rng, resolve_seed
from ketfit._core.schema import Validator
from ketfit._core.validation import check_integer, check_number
from ketfit.reservoir.baselines.recurrences import (
    compress_rows,
    run_dense_network,
    run_sparse_network,
)
from ketfit.reservoir.core.feature_map import SETTINGS_STREAM, FeatureMap
from ketfit.reservoir.core.runner import Runner
from ketfit.reservoir.core.scaling import InputScaling, check_input_range, resolve_bounds
from ketfit.reservoir.core.sequences import SequencesLike, as_sequences
from ketfit.reservoir.estimators.base import SimulatedReservoir
from ketfit.reservoir.estimators.search_space import sample_log_uniform
from ketfit.reservoir.invariants.reservoirs import check_echo_state_network
from ketfit.reservoir.invariants.states import is_bounded

MAX_UNITS = 10_000
_MAX_SPARSE_DENSITY = 0.2
# The sparse kernel vectorizes over the batch only above this size.
_MAX_SEQUENTIAL_BATCH = 4


class EchoStateNetwork(SimulatedReservoir):
    """A random recurrent network, usable wherever a :class:`QuantumReservoir` is::

        x <- (1 - leak_rate) x + leak_rate tanh(W x + W_in u + b)

    Parameters
    ----------
    n_units : int
        The number of features.
    spectral_radius : float
        W has signed Gaussian entries, scaled so that this is its largest absolute eigenvalue.
    leak_rate : float
    input_scale, bias_scale : float
        W_in and b are uniform between minus and plus these.
    sparsity : float
        The fraction of W that is zero. Each unit keeps at least one input from the others.
    input_range : (low, high) or None
        Mapped onto [-1, 1]; None learns it in ``fit``. Input may lie outside it.
    n_jobs : int or None
    random_state : int, Generator or None

    Attributes
    ----------
    weights_, input_weights_, bias_ : arrays
    input_range_ : array of shape (2, channels)

    Examples
    --------
    >>> EchoStateNetwork(n_units=30, random_state=0).fit_transform(np.arange(50)).shape
    (50, 30)
    """

    def __init__(
        self,
        n_units: int = 100,
        *,
        spectral_radius: float = 0.9,
        leak_rate: float = 1.0,
        input_scale: float = 0.3,
        bias_scale: float = 0.2,
        sparsity: float = 0.9,
        input_range: ArrayLike | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_units = n_units
        self.spectral_radius = spectral_radius
        self.leak_rate = leak_rate
        self.input_scale = input_scale
        self.bias_scale = bias_scale
        self.sparsity = sparsity
        self.input_range = input_range
        self.n_jobs = n_jobs
        self.random_state = random_state

    def validate_parameters(self) -> None:
        """Raise ``ValueError`` for an invalid parameter."""
        check_integer("n_units", self.n_units, maximum=MAX_UNITS)
        for name in ("spectral_radius", "input_scale", "bias_scale"):
            check_number(name, getattr(self, name), low=0)
        check_number("leak_rate", self.leak_rate, 1e-9, 1)
        check_number("sparsity", self.sparsity, 0, 1)
        check_input_range(self.input_range)
        check_n_jobs(self.n_jobs)
        check_random_state(self.random_state)

    def fit(self, X: SequencesLike, y: object = None) -> Self:
        """Sample the weights and fix the input range. Nothing is trained; ``y`` is unused."""
        self.validate_parameters()
        n_units = int(self.n_units)
        sequences = as_sequences("X", X)
        bounds = resolve_bounds(sequences.steps, self.input_range)
        seed = resolve_seed(self.random_state)
        rng = create_rng(seed, SETTINGS_STREAM)
        mask = rng.random((n_units, n_units)) >= self.sparsity
        # A permutation contains a cycle, so the spectral radius is never zero.
        mask[np.arange(n_units), rng.permutation(n_units)] = True
        weights = rng.normal(size=mask.shape) * mask
        with limit_threads(1):
            weights *= self.spectral_radius / np.abs(np.linalg.eigvals(weights)).max()

        check_input_features(self, X, sequences.n_channels, reset=True)
        self.weights_ = weights
        self.input_weights_ = self.input_scale * rng.uniform(-1, 1, (n_units, sequences.n_channels))
        self.bias_ = self.bias_scale * rng.uniform(-1, 1, n_units)
        self.input_range_ = bounds
        self.n_features_out_ = n_units
        self.seed_ = seed
        self._feature_map = self._build_feature_map()
        return self

    def draw_settings(self, rng: np.random.Generator) -> dict[str, float]:
        """Return one random sample of the most influential parameters, for tuning."""
        return {
            "spectral_radius": rng.uniform(0.4, 1.2),
            "leak_rate": min(1.0, rng.uniform(0.2, 1.6)),
            "input_scale": sample_log_uniform(rng, 0.05, 2.0),
            "bias_scale": sample_log_uniform(rng, 0.1, 1.0),
        }

    def get_feature_names_out(self, input_features: object = None) -> GenericArray:
        """Return ``unit0``, ``unit1`` and so on, whatever the inputs are named."""
        check_is_fitted(self, "n_features_out_")
        return np.array([f"unit{unit}" for unit in range(self.n_features_out_)], dtype=object)

    def _validate_state(self, state: Validator) -> None:
        check_echo_state_network(state)

    def _is_valid_state(self, row: FloatArray) -> bool | None:
        return is_bounded(row) if len(row) == self.n_features_out_ else None

    def _build_feature_map(self) -> FeatureMap:
        self.validate_parameters()
        input_weights = np.column_stack([self.input_weights_, self.bias_])
        runner = _NetworkRunner(self.weights_, input_weights, float(self.leak_rate))
        scaling = InputScaling(self.input_range_, out_of_range="allow")
        return FeatureMap(scaling, [runner], self.n_features_out_, self.seed_, self.n_jobs)


class _NetworkRunner(Runner):
    """The last column of ``input_weights`` is the bias."""

    max_batch_size = 32
    step_overhead = 6.0
    tolerance = 1e-13

    def __init__(self, weights: FloatArray, input_weights: FloatArray, leak_rate: float) -> None:
        n_units = len(weights)
        is_sparse = np.count_nonzero(weights) < _MAX_SPARSE_DENSITY * weights.size
        self._weights = np.ascontiguousarray(weights)
        self._sparse_weights = compress_rows(weights) if is_sparse else None
        self._input_weights = input_weights
        self._leak_rate = leak_rate
        self.initial_state = np.zeros(n_units)
        self.distant_state = np.resize([1.0, -1.0, 1.0], n_units)
        self.block_rows = max(128, 2**17 // n_units)

    def run_block(
        self, states: FloatArray, inputs: FloatArray, rng: np.random.Generator | None
    ) -> tuple[FloatArray, FloatArray]:
        n_steps, batch_size, n_channels = inputs.shape
        is_sequential = self._sparse_weights is not None and batch_size <= _MAX_SEQUENTIAL_BATCH
        width = 1 if is_sequential else batch_size
        features = np.empty((n_steps, batch_size, states.shape[1]))
        for start in range(0, batch_size, width):
            batch = slice(start, start + width)
            augmented_inputs = np.ones((n_steps + 1, n_channels + 1, width))
            augmented_inputs[1:, :-1] = inputs[:, batch].mT
            history = self._input_weights @ augmented_inputs
            history[0] = states[batch].T
            if self._sparse_weights is None:
                run_dense_network(self._weights, history, self._leak_rate)
            else:
                run_sparse_network(*self._sparse_weights, history, self._leak_rate)
            features[:, batch] = history[1:].mT
        return features, features[-1].copy()
