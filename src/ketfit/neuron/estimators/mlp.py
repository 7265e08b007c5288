"""Networks of quantum neurons as a scikit-learn classifier and regressor."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import validate_data

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.estimator import (
    Columns,
    PredictionRequest,
    build_prediction_columns,
    build_probability_columns,
)
from ketfit._core.schema import Validator
from ketfit._core.validation import as_finite, check_not_masked
from ketfit.neuron.core.network import compute_standardization
from ketfit.neuron.estimators.fitting import (
    FLOAT_DTYPES,
    OptionalDevice,
    compute_softmax,
    select_classes,
    validate_labelled_table,
)
from ketfit.neuron.estimators.invariants import check_classifier, check_regressor
from ketfit.neuron.estimators.network import LayerRunner, QuantumMLP


class QuantumMLPClassifier(ClassifierMixin, QuantumMLP):  # type: ignore[misc]
    """A network in which every neuron is a circuit for activation(gain z).

    Here z is the cosine between (x, 1) and (w, b). Each layer is measured, and its values are
    encoded again for the next. The last has one tanh neuron for each class, or one for two classes;
    only a scale, an offset and the softmax follow it. Inputs are standardized internally.

    Parameters
    ----------
    hidden_layer_sizes : int, sequence of int, or None
        None is (16, 16), or with ``noise`` the layers that fit the device's error budget.
    activation, gain, degree, expansion
        The hidden neurons' polynomial, as in :func:`approximate`. None is gain 4 and degree 13, or
        with ``noise`` the highest degree within the budget and a gain that suits it.
    method : {"qsp", "ladder"}
    shots : int or None
        Per neuron and row in a prediction. None gives exact values. It can be changed after
        ``fit``.
    train_shots : int, None or "same"
        Train under the noise of this many shots, which makes the network robust to it.
    noise : DeviceNoise or None
        The device that the circuits are routed for, and trained and simulated under. Measured
        values are divided by each layer's attenuation. It can be changed after ``fit``.
    learning_rate, batch_size, max_updates
        Of Adam, which runs until the loss plateaus, and then decays the learning rate to 0.
    validation_fraction : float
        The fraction of the rows held out for early stopping: at most 2,000, and none if it is
        fewer than 10. They are trained on during the final decay.
    random_state : int, Generator or None

    Attributes
    ----------
    classes_ : array
    weights_ : list of arrays of shape (inputs + 1, neurons), with the biases as the last row
    polynomials_ : list of dict
        Each layer's Chebyshev coefficients, and their maximum error.
    gain_ : float
    noise_, attenuations_ : DeviceNoise or None, list of dict
        The noise of the fit, and each layer's ``factor``, ``residual`` and readout errors under it.
    output_scale_, output_offset_ : array of shape (outputs,)
    loss_curve_ : list of float
        The mean loss in each stage of training. Later stages are longer.
    n_updates_ : int
    converged_ : bool

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(300, noise=0.1, random_state=0)
    >>> model = QuantumMLPClassifier(8, shots=1000, random_state=0).fit(X[:200], y[:200])
    >>> model.score(X[200:], y[200:]) > 0.95, model.cost().shots
    (True, 9000)
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on a table ``X`` and one label per row, of two classes or more."""
        self.validate_parameters()
        rows, classes, targets = validate_labelled_table(self, X, y)
        designs = self._fit_network(rows, targets, classify=True)
        self.classes_ = classes
        self._finish_fit(designs)
        return self

    def predict_proba(
        self, X: ArrayLike, *, device: OptionalDevice = None, run_layer: LayerRunner | None = None
    ) -> FloatArray:
        """Return the class probabilities, with shape (rows, classes).

        A ``device``, or a function ``run_layer(neurons, inputs)``, may run the circuits.
        """
        return compute_softmax(self._compute_outputs(X, device, run_layer))

    def predict(
        self, X: ArrayLike, *, device: OptionalDevice = None, run_layer: LayerRunner | None = None
    ) -> GenericArray:
        """Return each row's most probable class. The options are those of ``predict_proba``."""
        outputs = self._compute_outputs(X, device, run_layer)
        return select_classes(outputs, self.classes_)

    def predict_columns(self, request: PredictionRequest) -> Columns:
        """Return the columns of ``ketfit predict``: the class, and each class's probability."""
        X = self._attach_feature_names(request.rows)
        prediction_columns = build_prediction_columns(self.predict(X))
        return prediction_columns | build_probability_columns(self.classes_, self.predict_proba(X))

    def _validate_state(self, state: Validator) -> None:
        check_classifier(state)


class QuantumMLPRegressor(MultiOutputMixin, RegressorMixin, QuantumMLP):  # type: ignore[misc]
    """The network of :class:`QuantumMLPClassifier`, with one output neuron for each target.

    It has the same parameters and attributes. Inputs and targets are standardized internally. The
    output neurons are bounded, so predictions stay near the range of the training targets.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(-2, 2, (400, 2))
    >>> y = np.sin(X[:, 0]) * X[:, 1]
    >>> QuantumMLPRegressor(random_state=0).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.98
    True
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on a table ``X``, with ``y`` of shape (rows,) or (rows, targets)."""
        self.validate_parameters()
        check_not_masked("X", X)
        check_not_masked("y", y)
        rows, raw_targets = validate_data(
            self, X, y, dtype=FLOAT_DTYPES, multi_output=True, y_numeric=True
        )
        targets = as_finite("y", raw_targets).reshape(len(rows), -1)
        mean, scale = compute_standardization("y", targets)
        designs = self._fit_network(rows, (targets - mean) / scale, classify=False)
        scale = scale * (np.ptp(targets, axis=0) > 0)  # a constant target is predicted exactly
        self.output_scale_ = self.output_scale_ * scale
        self.output_offset_ = self.output_offset_ * scale + mean
        self.target_shape_ = list(raw_targets.shape[1:])
        self._finish_fit(designs)
        return self

    def predict(
        self, X: ArrayLike, *, device: OptionalDevice = None, run_layer: LayerRunner | None = None
    ) -> FloatArray:
        """Return the predictions, with one row for each row of ``X``.

        A ``device``, or a function ``run_layer(neurons, inputs)``, may run the circuits.
        """
        return self._compute_outputs(X, device, run_layer).T.reshape(-1, *self.target_shape_)

    def predict_columns(self, request: PredictionRequest) -> Columns:
        """Return the columns of ``ketfit predict``, one for each target."""
        return build_prediction_columns(self.predict(self._attach_feature_names(request.rows)))

    def _validate_state(self, state: Validator) -> None:
        check_regressor(state)
