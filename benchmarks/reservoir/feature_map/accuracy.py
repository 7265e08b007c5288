"""Test accuracy of ``QuantumFeatureMap`` and of classical models on the same components."""

from functools import partial

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.svm import SVC

from benchmarks.reservoir.feature_map.speed import project_rows
from ketfit import QuantumFeatureMap

N_SEEDS = 5
WIDTH_FACTORS = (0.5, 1.0, 2.0)
PENALTIES = np.logspace(-6, 3, 19)


def score_best_features(candidates, y, train, test):
    """Select among feature matrices by the leave-one-out error of a ridge classifier."""
    fits = [(RidgeClassifierCV(PENALTIES).fit(F[train], y[train]), F) for F in candidates]
    classifier, features = max(fits, key=lambda fit: fit[0].best_score_)
    return classifier.score(features[test], y[test])


def score_models(X, y, encoding, seed):
    """Every nonlinear model selects among three widths, on the same components."""
    train, test = train_test_split(range(len(X)), test_size=0.3, stratify=y, random_state=seed)
    model = QuantumFeatureMap(encoding=encoding, random_state=seed).fit(X[train])
    score = partial(score_best_features, y=y, train=train, test=test)
    scores = {
        name: score(model.set_params(input_gain=g, shots=shots).transform(X) for g in WIDTH_FACTORS)
        for name, shots in [("exact", None), ("1,000 shots", 1000)]
    }
    components = project_rows(model, X)
    gammas = np.square(WIDTH_FACTORS) / (2 * components[train].var(axis=0).sum())
    sampler = RBFSampler(n_components=model.n_features_out_, random_state=seed)
    machine = GridSearchCV(SVC(), {"gamma": gammas, "C": [1, 10, 100]}, cv=3)
    return scores | {
        "linear": score([components]),
        "random Fourier": score(
            sampler.set_params(gamma=g).fit_transform(components) for g in gammas
        ),
        "RBF SVM": machine.fit(components[train], y[train]).score(components[test], y[test]),
    }


def report_accuracy():
    digits = load_digits()
    datasets = {
        "digits": (digits.images, digits.target),
        "breast cancer": load_breast_cancer(return_X_y=True),
    }
    for name, (X, y) in datasets.items():
        for encoding in ("angle", "field", "dense"):
            runs = [score_models(X, y, encoding, seed) for seed in range(N_SEEDS)]
            percentages = {model: [100 * run[model] for run in runs] for model in runs[0]}
            cells = [
                f"{k} {np.mean(v):.1f} ± {np.std(v, ddof=1):.1f}" for k, v in percentages.items()
            ]
            print(f"{name}, {encoding}:", "; ".join(cells), flush=True)
