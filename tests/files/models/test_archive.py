import hashlib
import io
import json
import pickle
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import Ridge

import ketfit
from ketfit.files.models.archive import FORMAT_VERSION, load_with_context
from tests.files.specimens import SPECIMENS, TABLE, TARGET

VERSION_1_DIRECTORY = Path(__file__).parents[1] / "version-1"
NETWORK = VERSION_1_DIRECTORY / "EchoStateNetwork.ketfit"


def test_every_estimator_has_a_specimen():
    public = [getattr(ketfit, name) for name in ketfit.__all__]
    estimators = {
        c.__name__ for c in public if isinstance(c, type) and issubclass(c, BaseEstimator)
    }
    assert estimators <= set(SPECIMENS)


def test_every_specimen_has_a_file_of_the_current_version():
    directory = VERSION_1_DIRECTORY.with_name(f"version-{FORMAT_VERSION}")
    assert {path.stem for path in directory.iterdir()} == set(SPECIMENS)
    assert len(list(VERSION_1_DIRECTORY.iterdir())) == 20


@pytest.mark.parametrize(
    "path",
    sorted(VERSION_1_DIRECTORY.parent.glob("version-*/*.ketfit")),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_stored_file_predicts_as_stored_and_saves_again(path, tmp_path):
    model, context = load_with_context(path)
    ketfit.save(model, tmp_path / "m")
    for loaded in (model, ketfit.load(tmp_path / "m")):
        assert_allclose(SPECIMENS[path.stem][1](loaded), context["expected"], rtol=1e-6, atol=1e-9)


def test_a_version_1_reservoir_keeps_its_noise_layer_and_unbiased_drive_in_a_refit():
    model = ketfit.load(VERSION_1_DIRECTORY / "ReservoirRegressor.ketfit")
    for reservoir in (model.reservoir, model.reservoir_):
        assert (reservoir.noise_model, reservoir.drive_bias) == ("layer", 0)


def test_a_version_1_forecaster_with_shots_gains_a_step_counter():
    model = ketfit.load(Path(__file__).with_name("version-1-sampled-forecaster.ketfit"))
    # As version 0.1.0 forecast it. Only the second step has other shots.
    first, second = model.forecast(2)
    assert first == pytest.approx(0.31524619, abs=1e-8)
    assert second == pytest.approx(0.63804574, abs=1e-4)
    assert np.isfinite(model.update([0.1, 0.35]).forecast_interval(2)).all()


@pytest.mark.parametrize("name", ["CircuitReservoir-trained", "QuantumReservoir-trained"])
def test_loaded_model_keeps_its_training_through_a_refit(name):
    model, context = load_with_context(VERSION_1_DIRECTORY.parent / f"version-2/{name}.ketfit")
    refitted = clone(model).set_params(reservoir__random_state=1).fit(TABLE, TARGET)
    assert_allclose(refitted.predict(TABLE), context["expected"], atol=1e-6)


def test_saved_models_predict_identically_in_new_process(tmp_path):
    expected = {}
    for name, (create_model, compute_output) in SPECIMENS.items():
        with warnings.catch_warnings(action="ignore"):
            model = create_model()
        ketfit.save(model, tmp_path / f"{name}.ketfit")
        expected[name] = compute_output(model)
    code = (
        "import sys, numpy, ketfit; from specimens import SPECIMENS as S;"
        "outputs = {n: S[n][1](ketfit.load(f'{sys.argv[1]}/{n}.ketfit')) for n in S};"
        "numpy.savez(sys.argv[1] + '/outputs.npz', **outputs)"
    )
    subprocess.run(
        [sys.executable, "-c", code, tmp_path], check=True, cwd=VERSION_1_DIRECTORY.parent
    )
    with np.load(tmp_path / "outputs.npz") as actual:
        for name, values in expected.items():
            assert_array_equal(actual[name], values, err_msg=name)


def sample_value(rng, depth=0):
    leaves = [None, True, 2**70, -0.1, np.inf, 1 - 2j, 'é\n"$', np.float32(0.1), np.int8(3)]
    leaves += [rng.normal(size=(2, 3)).T, np.array(["a", "bc"]), np.array([1, "x", None], object)]
    if depth > 2 or rng.random() < 0.4:
        return leaves[rng.integers(len(leaves))]
    items = [sample_value(rng, depth + 1) for _ in range(rng.integers(4))]
    return [items, tuple(items), dict(zip(["array", 1, (2, 3)], items, strict=False))][
        rng.integers(3)
    ]


@pytest.mark.parametrize("seed", range(30))
def test_builtin_and_numpy_values_round_trip(seed, tmp_path):
    value = sample_value(np.random.default_rng(seed))
    ketfit.save(ketfit.EchoStateNetwork(), tmp_path / "m", {"value": value})
    actual = load_with_context(tmp_path / "m").context["value"]
    assert_equal(actual, value)
    assert repr(actual) == repr(value)


@pytest.mark.parametrize("seed", range(60))
def test_corrupt_file_is_rejected_or_unaffected(seed, tmp_path):
    rng = np.random.default_rng(seed)
    data = bytearray(NETWORK.read_bytes())
    index = rng.integers(len(data))
    data[index] ^= 1 << rng.integers(8)
    (tmp_path / "m").write_bytes(data if seed % 3 else data[:index])
    try:
        weights = ketfit.load(tmp_path / "m").weights_  # as when the bit was in a time stamp
    except ValueError as error:
        assert "damaged" in str(error) or "newer" in str(error)  # noqa: PT017
    else:
        assert seed % 3
        assert_array_equal(weights, ketfit.load(NETWORK).weights_)


def rewrite_archive(path, modify, sign=True, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(NETWORK) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["model.json"])
    checksum = members.pop("sha256")
    modify(manifest, members)
    members["model.json"] = json.dumps(manifest).encode()
    if sign:
        checksum = hashlib.sha256(b"".join(members.values())).hexdigest()
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in (members | {"sha256": checksum}).items():
            archive.writestr(name, content)
    return path


def build_npy_header(shape, descr="<f8"):
    stream = io.BytesIO()
    np.lib.format.write_array_header_2_0(
        stream, {"shape": shape, "descr": descr, "fortran_order": False}
    )
    return stream.getvalue()


@pytest.mark.parametrize(
    ("modify", "options", "message"),
    [
        (lambda m, _: m.update(version=FORMAT_VERSION + 1), {}, "Install a newer"),
        (
            lambda m, _: m["model"]["estimator"][1].update(leak_rate=0.5),
            {"sign": False},
            "checksum",
        ),
        (lambda *_: None, {"compression": zipfile.ZIP_DEFLATED}, "compressed"),
        (lambda m, _: m["model"]["estimator"].__setitem__(0, "save"), {}, "not an estimator"),
        (lambda m, _: m["model"]["estimator"][2].update(transform=1), {}, "not a fitted"),
        (lambda _, f: f.update({"0.npy": build_npy_header((10**12,))}), {}, "larger than it is"),
        (
            lambda _, f: f.update({"0.npy": build_npy_header((1,), "|O") + pickle.dumps(1)}),
            {},
            "pickle",
        ),
    ],
)
def test_altered_newer_and_oversized_files_are_rejected(modify, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        ketfit.load(rewrite_archive(tmp_path / "m", modify, **options))


def test_unserializable_value_is_named_and_existing_file_is_kept(tmp_path):
    (tmp_path / "m").write_text("old")
    with pytest.raises(ValueError, match=r"model\.reservoir holds a Ridge"):
        ketfit.save(ketfit.ReservoirRegressor(Ridge()), tmp_path / "m")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


# Each change makes a fitted model's derived state outdated, if the model has the parameter.
PARAMETER_CHANGES = {
    "shots": 10,
    "damping": 0.3,
    "time": 1.7,
    "leak_rate": 0.4,
    "alpha": 3.0,
    "washout": 3,
    "degree": 3,
    "gain": 1.5,
    "prediction_draws": 7,
    "random_state": 5,
}


def compute_output_or_error(compute_output, model):
    try:
        return compute_output(model)
    except ValueError as error:
        return str(error)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SPECIMENS)
def test_set_params_after_fit_has_same_effect_before_and_after_saving(name, tmp_path):
    create_model, compute_output = SPECIMENS[name]
    model = create_model()
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    for parameter in model.get_params():
        if (value := PARAMETER_CHANGES.get(parameter.rpartition("__")[2])) is not None:
            compute_output_or_error(compute_output, model)  # fills the model's caches
            ketfit.save(model.set_params(**{parameter: value}), tmp_path / "model.ketfit")
            assert_equal(
                compute_output_or_error(compute_output, model),
                compute_output_or_error(compute_output, ketfit.load(tmp_path / "model.ketfit")),
                err_msg=parameter,
            )
