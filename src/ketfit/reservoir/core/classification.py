"""Fixed-size summaries of feature sequences, and a calibrated ridge classifier on them."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.reservoir.core.ridge import RowDecomposition
from ketfit.reservoir.core.sequences import Sequences

_STEPS_PER_BATCH = 2**16
# The candidate penalties, per sequence.
_RELATIVE_PENALTIES = 10.0 ** np.arange(3, -8, -0.5)


class LinearClassifier(NamedTuple):
    coef: FloatArray  # (classes, summary size)
    intercept: FloatArray  # (classes,)
    penalty: float


def summarize_sequences(
    compute_features: Callable[[Sequences], FloatArray], sequences: Sequences, n_segments: int
) -> FloatArray:
    """Return each sequence's last features, their standard deviations and their segment means.

    The shape is (sequences, (2 + n_segments) * features). The features are computed in batches, so
    that those of all steps are never in memory together.
    """
    offsets = np.append(0, np.cumsum(sequences.lengths))
    boundaries = np.flatnonzero(np.diff(offsets[1:] // _STEPS_PER_BATCH)) + 1
    summaries = []
    for start, stop in pairwise([0, *boundaries, len(sequences.lengths)]):
        steps = sequences.steps[offsets[start] : offsets[stop]]
        batch = Sequences(steps, sequences.lengths[start:stop], "list")
        features = compute_features(batch).astype(float, copy=False)
        summaries.append(_summarize_batch(features, batch.starts, batch.lengths, n_segments))
    return np.vstack(summaries)


def _summarize_batch(
    features: FloatArray, starts: IntArray, lengths: IntArray, n_segments: int
) -> FloatArray:
    offsets = lengths[:, None] * np.arange(n_segments) // n_segments
    segment_starts = (starts[:, None] + offsets).ravel()
    # An empty segment of a very short sequence takes the value of the step at which it starts.
    segment_sizes = np.maximum(np.diff(segment_starts, append=len(features)), 1)
    segment_means = np.add.reduceat(features, segment_starts) / segment_sizes[:, None]
    means = np.add.reduceat(features, starts) / lengths[:, None]
    squares = np.add.reduceat((features - means.repeat(lengths, axis=0)) ** 2, starts)
    deviations = np.sqrt(squares / lengths[:, None])
    last_features = features[starts + lengths - 1]
    return np.hstack([last_features, deviations, segment_means.reshape(len(lengths), -1)])


def fit_ridge_classifier(
    summaries: FloatArray, class_indices: IntArray, penalty: float | None
) -> LinearClassifier:
    """Regress one-hot labels on standardized summaries, and calibrate the softmax of the scores.

    Leave-one-out predictions select the temperature, and the penalty if that is None.
    """
    n_sequences = len(class_indices)
    n_classes = class_indices.max() + 1
    targets = np.eye(n_classes)[class_indices]
    means = summaries.mean(axis=0)
    scales = summaries.std(axis=0)
    scales[scales < 1e-9] = np.inf
    decomposition = RowDecomposition((summaries - means) / scales)
    penalties = n_sequences * _RELATIVE_PENALTIES if penalty is None else np.array([penalty])
    predictions = decomposition.predict_leave_one_out(targets, penalties)
    best = np.sum((predictions - targets) ** 2, axis=(1, 2)).argmin()
    # Label smoothing keeps the inverse temperature finite when the classes are separable.
    smoothed = (targets * n_sequences + 1) / (n_sequences + n_classes)
    inverse_temperature = minimize_scalar(
        lambda scale: -np.sum(smoothed * log_softmax(scale * predictions[best], axis=1)),
        bounds=(0.1, 100),
    ).x
    readout = decomposition.build_problem(targets).solve_ridge(penalties[best])
    coef = readout.coef.T / scales
    intercept = readout.intercept - coef @ means
    return LinearClassifier(
        inverse_temperature * coef, inverse_temperature * intercept, float(penalties[best])
    )
