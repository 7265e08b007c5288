"""The GPU code path on PyTorch's CPU tensors, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone

import ketfit
from ketfit import DistributionLoader, QuantumGAN
from ketfit._core.arrays import Backend, resolve_backend
from ketfit.loading import compare
from ketfit.loading.core.ansatz import build_ansatz
from ketfit.loading.core.statevector import simulator, workspace
from ketfit.loading.core.statevector.large import LargeSimulator
from ketfit.loading.core.statevector.losses import Loss
from ketfit.loading.core.statevector.simulator import SmallSimulator
from ketfit.loading.core.statevector.workspace import Workspace

pytest.importorskip("torch")

TARGET = stats.lognorm(0.5)
MISSING_DEVICE = "cuda:999"


@pytest.fixture
def force_large_simulator(monkeypatch):
    monkeypatch.setattr(simulator, "_MAX_SMALL_QUBITS", 2)


@pytest.fixture
def transfers(monkeypatch):
    """The size of each array that goes to or from PyTorch."""
    sizes = {"to_device": [], "to_host": []}
    for name, recorded in sizes.items():

        def record_transfer(self, values, recorded=recorded, transfer=getattr(Backend, name)):  # noqa: B008
            if not self.on_host:
                recorded.append(int(np.prod(values.shape)))
            return transfer(self, values)

        monkeypatch.setattr(Backend, name, record_transfer)
    return sizes


@pytest.mark.parametrize("entanglement", ["ring", "brick", "line"])
@pytest.mark.parametrize("chunk_size", [2**10, 2**24])
def test_gradients_match_numpy(monkeypatch, transfers, entanglement, chunk_size):
    monkeypatch.setattr(workspace, "_GPU_CHUNK_SIZE", chunk_size)
    rng = np.random.default_rng(0)
    shared = Workspace(resolve_backend("torch:cpu"))
    circuits = [build_ansatz([n], 3, entanglement) for n in (7, 14)]
    # Both exist before either runs, so the smaller works in the larger one's states.
    for circuit, large in [(c, LargeSimulator(c, shared)) for c in circuits]:
        angles = np.pi / 2 * (np.arange(len(circuit.angles)) < circuit.n_qubits)
        angles += rng.normal(0, 0.02, len(angles))
        weights = rng.dirichlet(np.ones(2**circuit.n_qubits))
        for loss in Loss:
            objective = large.create_objective(loss, weights)
            counts_before = {name: len(sizes) for name, sizes in transfers.items()}
            actual = np.append(*objective(angles))
            assert all(len(sizes) == counts_before[name] + 1 for name, sizes in transfers.items())
            expected = np.append(*SmallSimulator(circuit).create_objective(loss, weights)(angles))
            assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.usefixtures("force_large_simulator")
@pytest.mark.parametrize(
    "parameters", [{}, {"batch_size": 500}, {"shots": 500}, {"discriminator": "network"}]
)
def test_the_gan_matches_numpy(transfers, parameters):
    gan = QuantumGAN(4, depth=1, n_steps=8, random_state=0, **parameters)
    torch_model = clone(gan).set_params(device="torch:cpu").fit_density(TARGET).resume(4)
    numpy_model = gan.fit_density(TARGET).resume(4)
    assert transfers["to_host"]
    assert_allclose(torch_model.probabilities_, numpy_model.probabilities_, rtol=0, atol=1e-9)
    for name, values in numpy_model.history_.items():
        assert_allclose(torch_model.history_[name], values, rtol=0, atol=1e-9)


@pytest.mark.usefixtures("force_large_simulator")
def test_gan_steps_transfer_no_per_bin_array(transfers):
    def count_large_transfers(n_steps):
        for sizes in transfers.values():
            sizes.clear()
        QuantumGAN(14, depth=1, n_steps=n_steps, device="torch:cpu").fit_density(TARGET)
        return {name: sum(size >= 2**14 for size in sizes) for name, sizes in transfers.items()}

    assert count_large_transfers(0) == count_large_transfers(3) == {"to_device": 2, "to_host": 2}


@pytest.mark.usefixtures("force_large_simulator")
def test_the_loader_matches_numpy(transfers):
    loader = DistributionLoader(4, max_two_qubit_gates=2, random_state=0)
    torch_model = clone(loader).set_params(device="torch:cpu").fit_density(TARGET)
    assert transfers["to_host"]
    numpy_model = loader.fit_density(TARGET)
    assert torch_model.relative_entropy_ == pytest.approx(numpy_model.relative_entropy_, abs=1e-9)


@pytest.mark.parametrize("model", [DistributionLoader, QuantumGAN])
def test_gpu_memory_sets_the_limit(monkeypatch, model):
    monkeypatch.setattr(
        Backend, "get_available_bytes", lambda self: 2**40 if self.on_host else 2**27
    )
    with pytest.raises(ValueError, match=r"21 qubits needs about .* on cpu, and 0\.125 GiB"):
        model(21, device="torch:cpu").fit([0, 1])


def test_a_missing_gpu_is_an_error():
    for fit in (
        DistributionLoader(device=MISSING_DEVICE).fit,
        QuantumGAN(device=MISSING_DEVICE).fit,
    ):
        with pytest.raises(ValueError, match="use device='cpu'"):
            fit([0, 1])
    with pytest.raises(ValueError, match="use device='cpu'"):
        compare(np.arange(50), device=MISSING_DEVICE)


@pytest.mark.usefixtures("force_large_simulator")
@pytest.mark.parametrize(
    "model", [DistributionLoader(3, max_two_qubit_gates=1), QuantumGAN(3, depth=1, n_steps=2)]
)
def test_a_saved_model_needs_no_gpu(tmp_path, model):
    model = clone(model).set_params(device="torch:cpu", random_state=0).fit_density(TARGET)
    ketfit.save(model.set_params(device=MISSING_DEVICE), tmp_path / "model.ketfit")
    loaded = ketfit.load(tmp_path / "model.ketfit")
    assert loaded.device == "cpu"
    assert_array_equal(loaded.sample(20), model.sample(20))
    assert loaded.to_qiskit() == model.to_qiskit()
    assert loaded.estimate(lambda x: x) == model.estimate(lambda x: x)
