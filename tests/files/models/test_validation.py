"""A model file with a correct checksum and impossible values is rejected."""

import re
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest

import ketfit
from ketfit._core.arrays import Backend
from ketfit._core.estimator import Estimator
from ketfit.files.models.archive import load_with_context
from tests.files import fuzz_models
from tests.files.mutations import Archive, iterate_slots
from tests.files.specimens import CONTEXTS, SPECIMENS, U

DIRECTORY = Path(__file__).parents[1] / "version-2"
# No result is computed from these, and real fits can leave NaN in them.
DIAGNOSTICS = re.compile(r"history_|restart_scores_|path_")


def read_specimen(name):
    return Archive.from_bytes((DIRECTORY / f"{name}.ketfit").read_bytes())


@pytest.fixture
def load_archive(tmp_path):
    def write_and_load(archive):
        (tmp_path / "m").write_bytes(archive.to_bytes())
        return ketfit.load(tmp_path / "m")

    return write_and_load


def find_slot(archive, suffix):
    """Return the container and key of the first JSON value whose path ends in ``suffix``."""
    return next(
        (c, key) for c, key, path in iterate_slots(archive.manifest) if path.endswith(suffix)
    )


def test_every_estimator_states_its_invariants():
    public = [getattr(ketfit, name) for name in ketfit.__all__]
    classes = [c for c in public if isinstance(c, type) and issubclass(c, Estimator)]
    assert classes
    assert [c for c in classes if c._validate_state is Estimator._validate_state] == []


@pytest.mark.parametrize("name", SPECIMENS)
def test_missing_extra_and_mistyped_attributes_are_rejected(name, load_archive):
    archive = read_specimen(name)
    class_name, _, fitted = archive.manifest["model"]["estimator"]
    for key, value in [*fitted.items(), ("extra_", None)]:
        fitted[key] = {"complex": [1, 1]}
        with pytest.raises(ValueError, match=rf"{class_name}\.{key} must"):
            load_archive(archive)
        del fitted[key]
        is_optional = key == "history_" and class_name == "ReservoirRegressor"
        if key not in ("extra_", "feature_names_in_") and not is_optional:
            with pytest.raises(ValueError, match=rf"{class_name}\.{key} must be present"):
                load_archive(archive)
        fitted[key] = value


@pytest.mark.parametrize("name", [name for name in SPECIMENS if name != "QuantumNeuron"])
def test_every_fitted_array_is_checked_for_rank_and_range(name, load_archive):
    archive = read_specimen(name)
    fitted = archive.manifest["model"]["estimator"][2]
    # A nested estimator's parameters, under its name, need not match its fit.
    slots = [
        (container[key], path)
        for container, key, path in iterate_slots(fitted)
        if key == "array" and not re.search(r"estimator/[A-Z]|scalar", path)
    ]
    assert slots
    for index, path in slots:
        original = archive.arrays[index]
        mutants = [original[None, None]]
        has_numbers = original.size and original.dtype.kind in "ifc"
        if has_numbers and not DIAGNOSTICS.search(path) and "classes_" not in path:
            mutants.append(original.copy())
            mutants[-1].flat[-1] = 2**62 if original.dtype.kind == "i" else np.nan
        for mutant in mutants:
            archive.arrays[index] = mutant
            with pytest.raises(ValueError, match=r"\w+\.\w+_.* must "):
                load_archive(archive)
        archive.arrays[index] = original


@pytest.mark.parametrize(
    ("name", "path", "modify", "message"),
    [
        ("EchoStateNetwork", "/bias_", lambda a: a[1:], r"bias_ must have shape \(features=5\)"),
        ("EchoStateNetwork", "/input_range_", np.flip, "input_range_ must have low < high"),
        ("QuantumReservoir-circuit", "/unitary_", lambda a: 2 * a, "unitary_ must be unitary"),
        ("CircuitReservoir", "/gates", lambda a: a + np.array([0, 1, 1]), "below qubits=2"),
        ("CircuitReservoir-circuit", "/terms", lambda a: a + 9, r"circuit\['terms'\] must index"),
        ("ReservoirRegressor", "/state_", np.zeros_like, "state_ must be a normalized state"),
        ("ReservoirRegressor", "/factors_/0", np.zeros_like, "factors_ must hold n_steps_=80"),
        ("ReservoirClassifier", "/coef_", lambda a: a[:, 1:], r"\(2 \+ n_segments\) \* 4 columns"),
        ("ReservoirForecaster", "/states/0", np.zeros_like, "must be a state of its reservoir"),
        ("RecurrentRegressor", "/input_scaling_", np.zeros_like, r"input_scaling_\[1\] must lie"),
        ("HiddenMarkovModel", "/transition_", lambda a: a / 2, "transition_ must sum to 1"),
        ("HiddenMarkovModel", "/symbols_", lambda a: a[[0, 0]], "symbols_ must .* distinct"),
        ("HiddenQuantumMarkovModel", "/kraus_", np.zeros_like, "kraus_ must preserve the trace"),
        ("HiddenQuantumMarkovModel", "/initial_state_", np.negative, "must be a density matrix"),
        ("NGramModel", "/contexts", lambda a: a + 40, "must extend an earlier node"),
        ("NGramModel", "/followers", lambda a: a + 1, "must be below symbols=2"),
        ("ExactLoader", "/gates_", lambda a: a + 1, r"gates_ must lie in \[-2, 1\], got 2"),
        ("ExactLoader", "/angles_", lambda a: a[1:], r"angles_ must have shape \(angles=3\)"),
        ("QuantumGAN", "/generator", lambda a: np.tile(a, 2), "at most one column for each"),
        ("QuantumMLPRegressor", "/weights_/1", np.zeros_like, "must have no column of zeros"),
        ("QuantumInspiredRegressor", "/scale_", np.zeros_like, "scale_ must lie in"),
    ],
)
def test_impossible_array_is_named_with_its_rule(name, path, modify, message, load_archive):
    archive = read_specimen(name)
    container, key = find_slot(archive, f"{path}/array")
    archive.arrays[container[key]] = modify(archive.arrays[container[key]])
    with pytest.raises(ValueError, match=message):
        load_archive(archive)


@pytest.mark.parametrize(
    ("name", "path", "value", "message"),
    [
        ("QuantumReservoir", "/n_qubits", 10**9, "QuantumReservoir: n_qubits can be at most"),
        ("QuantumReservoir", "/time", 1e308, "time"),
        ("QuantumNeuron", "/bias", "x", "QuantumNeuron: bias must be a finite number"),
        ("ReservoirForecaster", "/channels/0", 1, r"\['channels'\]\[0\] must be an integer"),
        ("ReservoirForecaster", "/seed_", -1, r"QuantumReservoir\.seed_ must be an integer"),
        ("ReservoirRegressor", "/reservoir_/estimator/2", {}, "reservoir_ must be fitted"),
        ("CircuitReservoir", "/coupling_map/tuple/0/tuple/0", 10**9, "coupling_map can be at most"),
        ("ExactLoader", "/qubits_/tuple/0", 32, r"target_ must have shape \(states=4294967296\)"),
        ("ExactLoader", "/target_/array", 0, "array 0 is used twice"),
        ("ExactLoader", "/model", [], "model must be an estimator"),
        ("ExactLoader", "/context", [], "context must be a dict"),
        ("QuantumReservoir-circuit", "/openqasm2", "gate g a { }", "defines gates"),
    ],
)
def test_impossible_value_is_named_with_its_rule(name, path, value, message, load_archive):
    archive = read_specimen(name)
    container, key = find_slot(archive, path)
    container[key] = value
    with pytest.raises(ValueError, match=message):
        load_archive(archive)


@pytest.mark.parametrize(
    ("name", "keys", "value"),
    [
        ("ReservoirForecaster", ["columns"], ["y", "z"]),
        ("ReservoirForecaster", ["horizon"], "3"),
        ("ReservoirForecaster", ["horizon"], 10**8),
        ("ReservoirForecaster", ["tail", "values"], np.full((50, 1), np.nan)),
        ("ReservoirForecaster", ["tail", "times"], np.arange(50.0)[::-1]),
        ("ReservoirForecaster", ["tail", "n_steps"], 49),
        ("ReservoirForecaster", ["tail", "utc_offset"], 1e9),
        ("ReservoirForecaster", ["tail", "schedule", "weekmask"], [False] * 7),
        ("QuantumMLPRegressor", ["encoding", 0, "fill"], np.inf),
        ("QuantumMLPRegressor", ["encoding", 1, "other"], True),
        ("QuantumMLPRegressor", ["file_format", "conventions", "missing_codes"], {"a": "x"}),
        ("NGramModel", ["reading", "path"], "other.txt"),
    ],
)
def test_malformed_context_is_rejected(name, keys, value, tmp_path):
    model = ketfit.load(DIRECTORY / f"{name}.ketfit")
    container = context = deepcopy(CONTEXTS[name])
    ketfit.save(model, tmp_path / "m", context)
    assert load_with_context(tmp_path / "m").context.keys() >= context.keys()
    for key in keys[:-1]:
        container = container[key]
    container[keys[-1]] = value
    ketfit.save(model, tmp_path / "m", context)
    with pytest.raises(ValueError, match=rf"context\.{keys[0]}.* must "):
        ketfit.load(tmp_path / "m")


def test_save_writes_no_file_that_load_would_reject(tmp_path):
    model = ketfit.EchoStateNetwork(3).fit(U)
    model.bias_[0] = np.nan
    with pytest.raises(ValueError, match=r"cannot be saved \(EchoStateNetwork\.bias_ must"):
        ketfit.save(model, tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_model_from_a_larger_machine_loads(tmp_path, monkeypatch):
    ketfit.save(ketfit.ExactLoader(2).fit(U).set_params(n_qubits=22), tmp_path / "m")
    monkeypatch.setattr(Backend, "get_available_bytes", lambda _: 2**27)
    model = ketfit.load(tmp_path / "m")
    assert model.sample(3).shape == (3,)
    with pytest.raises(ValueError, match="of memory"):
        model.fit(U)


def test_loading_runs_no_kernel_and_imports_no_extra():
    code = (
        "import gc, pathlib, sys, ketfit; from numba.core.dispatcher import Dispatcher;"
        "[ketfit.load(path) for path in pathlib.Path(sys.argv[1]).iterdir()];"
        "kernels = [o for o in gc.get_objects() if issubclass(type(o), Dispatcher)];"
        "assert kernels and not any(kernel.signatures for kernel in kernels);"
        "assert not {'torch', 'qiskit_aer'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, DIRECTORY], check=True)


@pytest.mark.filterwarnings("ignore")
def test_fuzzer_can_use_every_unmodified_file(tmp_path):
    entries = fuzz_models.list_corpus()
    files = {entry: fuzz_models.read_original(entry, tmp_path) for entry in entries}
    outcomes = {entry: fuzz_models.run_file(data, entry, tmp_path) for entry, data in files.items()}
    assert outcomes == dict.fromkeys(entries, "finite results")


def test_mutants_are_rejected_or_give_finite_results():
    cases = list(fuzz_models.iterate_outcomes(range(300)))
    assert [case for case in cases if case[1] not in fuzz_models.VALID_OUTCOMES] == []
    assert {"rejected on load", "finite results"} <= {outcome for _, outcome, _ in cases}
