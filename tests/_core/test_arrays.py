import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import ketfit
from ketfit import QuantumReservoir, ReservoirRegressor
from ketfit._core.arrays import resolve_backend


@pytest.fixture
def mock_single_gpu(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2**29, 2**33))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 2**30)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 2**29)


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "mps", None, 0])
def test_unknown_device_is_rejected(device):
    with pytest.raises(ValueError, match="device must be 'cpu', 'cuda'"):
        resolve_backend(device)


def test_pytorch_without_cuda_is_reported(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.raises(ValueError, match=r"needs a CUDA build of PyTorch.*device='cpu'"):
        QuantumReservoir(device="cuda").fit([0, 1])


def test_missing_pytorch_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match=r"\[torch\]"):
        resolve_backend("cuda")


@pytest.mark.usefixtures("mock_single_gpu")
def test_missing_gpu_index_is_reported():
    assert resolve_backend("cuda").device == "cuda:0"
    with pytest.raises(ValueError, match="'cuda:1' is not available: PyTorch finds 1 GPU"):
        resolve_backend("cuda:1")


@pytest.mark.usefixtures("mock_single_gpu")
def test_batch_size_and_memory_check_use_gpu_memory():
    assert resolve_backend("cuda").get_batch_bytes() == 2**26
    with pytest.raises(ValueError, match=r"on cuda:0, and 1 GiB are free.*at most 9 qubits"):
        QuantumReservoir(12, device="cuda").fit([0, 1])


def test_model_from_gpu_loads_on_requested_device(tmp_path):
    u = np.sin(np.arange(60.0))
    model = ReservoirRegressor(QuantumReservoir(3, device="torch:cpu"), washout=5).fit(u, u**2)
    expected = model.predict(u)
    model.reservoir.device = model.reservoir_.device = "cuda:7"
    ketfit.save(model, tmp_path / "model.ketfit")
    for device in ("cpu", "torch:cpu"):
        loaded = ketfit.load(tmp_path / "model.ketfit", device)
        assert loaded.reservoir_.device == loaded.reservoir.device == device
        assert_allclose(loaded.predict(u), expected, atol=1e-7)


def test_compare_passes_qubits_and_device():
    series = np.sin(np.arange(80) / 3) ** 3 + np.random.default_rng(0).normal(0, 0.01, 80)
    result = ketfit.reservoir.compare(series, n_qubits=2, device="torch:cpu", random_state=0)
    assert {(r.n_qubits, r.device) for r in result.forecaster.reservoirs_} == {(2, "torch:cpu")}
