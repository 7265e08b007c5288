"""A small fitted model of each class, and the calls whose results a model file must preserve.

``python -m tests.files.specimens`` writes the current format version's missing files.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparsePauliOp
from scipy.stats import loguniform

import ketfit
from ketfit.files.models.archive import FORMAT_VERSION
from ketfit.hardware import DeviceNoise
from ketfit.reservoir import train_reservoir

# No random numbers: their streams may change between NumPy versions, and the stored files do not.
U = np.sin(np.arange(80) ** 2 / 7)
TABLE = pd.DataFrame({"a": U, "b": np.roll(U, 3)})
TARGET = U * np.roll(U, 3) + U
LABELS = np.where(U > 0, "up", "down")
PANEL = pd.DataFrame({"id": np.repeat(["a", "b"], 40), "time": np.tile(range(40), 2), "value": U})
WORDS = [["sun" if u > 0.2 else "rain" for u in segment] for segment in np.split(U, 4)]


def _create_reservoir(**settings):
    return ketfit.QuantumReservoir(2, virtual_nodes=2, random_state=0, **settings)


def _create_circuit():
    circuit = QuantumCircuit(2)
    circuit.rxx(0.7, 0, 1)
    return circuit


def _create_step():
    circuit = QuantumCircuit(2)
    circuit.ry(Parameter("gain") * Parameter("input") + 0.3, 1)
    circuit.rxx(Parameter("coupling"), 0, 1)
    return circuit


def _create_circuit_reservoir(**settings):
    noise = DeviceNoise(
        two_qubit_error=(0.01, 0.02),
        readout_error=(0.01, 0.03),
        t1=1e-4,
        measure_reset_time=4e-6,
        coupling_map=[(0, 1), (1, 2)],
    )
    return ketfit.CircuitReservoir(
        2, n_readout=1, copies=2, noise=noise, random_state=0, **settings
    )


def _train_regressor(reservoir):
    return train_reservoir(reservoir, TABLE, TARGET, max_updates=5, washout=5, random_state=0)


def _generate_logistic_map():
    values = [0.3]
    while len(values) < 80:
        values.append(3.9 * values[-1] * (1 - values[-1]))
    return values


def _transform_series(model):
    return model.transform(U)


def _predict_table(model):
    return model.predict(TABLE)


def _score_sequences(model):
    return model.score_samples(WORDS)


def _score_values(model):
    return model.score_samples(U)


SPECIMENS = {
    "QuantumReservoir": (
        lambda: _create_reservoir(
            hamiltonian=SparsePauliOp(["XY", "ZI"]), damping=0.1, feedback=0.2
        ).fit(U),
        _transform_series,
    ),
    "QuantumReservoir-circuit": (
        lambda: _create_reservoir(circuit=_create_circuit()).fit(U),
        _transform_series,
    ),
    "QuantumReservoir-trained": (
        lambda: _train_regressor(_create_reservoir(copies=2, damping=0.1, noise_model="layer")),
        _predict_table,
    ),
    "CircuitReservoir": (lambda: _create_circuit_reservoir().fit(U), _transform_series),
    "CircuitReservoir-circuit": (
        lambda: _create_circuit_reservoir(circuit=_create_step()).fit(U),
        _transform_series,
    ),
    "CircuitReservoir-trained": (
        lambda: _train_regressor(_create_circuit_reservoir()),
        _predict_table,
    ),
    "QuantumFeatureMap": (
        lambda: ketfit.QuantumFeatureMap(2, n_components=1, random_state=0).fit(TABLE),
        lambda model: model.transform(TABLE),
    ),
    "EchoStateNetwork": (
        lambda: ketfit.EchoStateNetwork(5, random_state=0).fit(U),
        _transform_series,
    ),
    "ReservoirRegressor": (
        lambda: ketfit.ReservoirRegressor(_create_reservoir()).fit(TABLE, TARGET),
        _predict_table,
    ),
    "ReservoirClassifier": (
        lambda: ketfit.ReservoirClassifier(_create_reservoir()).fit(U.reshape(8, 10), [1, 2] * 4),
        lambda model: model.predict_proba(U.reshape(8, 10)),
    ),
    "ReservoirForecaster": (
        lambda: ketfit.ReservoirForecaster(
            _create_reservoir(), n_candidates=2, search={"time": loguniform(2, 5)}, random_state=0
        ).fit(_generate_logistic_map()),
        lambda model: model.forecast(4),
    ),
    "PanelForecaster": (
        lambda: ketfit.PanelForecaster(
            ketfit.ReservoirForecaster(n_candidates=0), random_state=0
        ).fit(PANEL),
        lambda model: model.forecast_frame(2)["median"].to_numpy(),
    ),
    "RecurrentRegressor": (
        lambda: ketfit.RecurrentRegressor(n_units=2, n_epochs=1, random_state=0).fit(TABLE, TARGET),
        _predict_table,
    ),
    "DistributionLoader": (
        lambda: ketfit.DistributionLoader(3, random_state=0).fit(U),
        _score_values,
    ),
    "LargeDistributionLoader": (
        lambda: ketfit.DistributionLoader(24, max_two_qubit_gates=4, random_state=0).fit(U),
        _score_values,
    ),
    "ExactLoader": (lambda: ketfit.ExactLoader(2).fit(U), _score_values),
    "GaussianLoader": (
        lambda: ketfit.GaussianLoader(4, marginals="empirical", random_state=0).fit(U),
        _score_values,
    ),
    "QuantumGAN": (lambda: ketfit.QuantumGAN(2, n_steps=20, random_state=0).fit(U), _score_values),
    "HiddenMarkovModel": (
        lambda: ketfit.HiddenMarkovModel(2, random_state=0).fit(WORDS),
        _score_sequences,
    ),
    "HiddenQuantumMarkovModel": (
        lambda: ketfit.HiddenQuantumMarkovModel(random_state=0).fit(WORDS),
        _score_sequences,
    ),
    "SplitHiddenQuantumMarkovModel": (
        lambda: ketfit.SplitHiddenQuantumMarkovModel(2, 2, random_state=0).fit(WORDS),
        _score_sequences,
    ),
    "NGramModel": (lambda: ketfit.NGramModel().fit(WORDS), _score_sequences),
    "SequenceClassifier": (
        lambda: ketfit.SequenceClassifier(ketfit.NGramModel()).fit(WORDS, ["x", "y"] * 2),
        lambda model: model.predict_proba(WORDS),
    ),
    "QuantumNeuron": (
        lambda: ketfit.QuantumNeuron([0.9, -0.7], 0.4, lambda z: np.tanh(2 * z), degree=5),
        lambda model: model(TABLE.to_numpy()),
    ),
    "QuantumMLPRegressor": (
        lambda: ketfit.QuantumMLPRegressor((3,), random_state=0).fit(TABLE, TARGET),
        _predict_table,
    ),
    "QuantumMLPClassifier": (
        lambda: ketfit.QuantumMLPClassifier((3,), random_state=0).fit(TABLE, LABELS),
        lambda model: model.predict_proba(TABLE),
    ),
    "VariationalClassifier": (
        lambda: ketfit.VariationalClassifier(
            2, 2, noise=ketfit.hardware.DeviceNoise(two_qubit_error=0.01), random_state=0
        ).fit(TABLE, LABELS),
        lambda model: model.predict_proba(TABLE),
    ),
    "QuantumInspiredRegressor": (
        lambda: ketfit.QuantumInspiredRegressor(random_state=0).fit(TABLE, TARGET),
        _predict_table,
    ),
    "QuantumInspiredClassifier": (
        lambda: ketfit.QuantumInspiredClassifier(random_state=0).fit(TABLE, LABELS),
        lambda model: model.decision_function(TABLE),
    ),
}

# A context as a command would save it, for some of the specimens.
CONTEXTS = {
    "ReservoirForecaster": {
        "columns": ["y"],
        "horizon": 3,
        "level": 0.9,
        "tail": {
            "values": np.array(_generate_logistic_map())[30:, None],
            "times": pd.date_range("2020-01-31", periods=50).to_numpy(),
            "time_name": "day",
            "date_column": None,
            "n_steps": 80,
            "head": np.array(_generate_logistic_map())[:50, None],
            "utc_offset": 3600.0,
            "schedule": {"weekmask": [True] * 7, "slots": [0.0]},
        },
    },
    "QuantumMLPRegressor": {
        "encoding": [
            {"name": "a", "kind": "number", "fill": 0.0, "flag_missing": False},
            {"name": "b", "kind": "category", "levels": ["x"], "other": False},
        ],
        "target": "y",
        "file_format": {
            "separator": ",",
            "missing": ["?"],
            "conventions": {"decimal": ".", "missing_codes": {"a": [-99.0]}, "na_labels": ["b"]},
        },
    },
    "NGramModel": {"reading": {"column": None, "group": None, "tokens": "words", "gap": None}},
}


def write_missing_files():
    directory = Path(__file__).parent / f"version-{FORMAT_VERSION}"
    directory.mkdir(exist_ok=True)
    for name, (create_model, compute_output) in SPECIMENS.items():
        if not (path := directory / f"{name}.ketfit").exists():
            model = create_model()
            ketfit.save(model, path, {"expected": np.asarray(compute_output(model))})


if __name__ == "__main__":
    write_missing_files()
