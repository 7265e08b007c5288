"""The PyTorch module, and its absence without PyTorch."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn import datasets

import ketfit

X = datasets.make_moons(200, noise=0.15, random_state=0)[0]

WITHOUT_TORCH = """
import sys

import ketfit.neuron

assert "torch" not in sys.modules
sys.modules["torch"] = None
print(hasattr(ketfit.neuron, "QuantumLayer"))
ketfit.neuron.QuantumLayer(2, 3)
"""


def test_layer_matches_its_neurons_and_finite_differences():
    torch = pytest.importorskip("torch")
    module = ketfit.neuron.QuantumLayer(2, 3, "gelu", random_state=0).double()
    x = torch.tensor(X[:6].reshape(2, 3, 2), requires_grad=True)
    expected = np.stack([neuron(x.detach().numpy()) for neuron in module.neurons()], axis=-1)
    np.testing.assert_allclose(module(x).detach(), expected, atol=1e-13)

    def call_module(x, weight, bias):
        return torch.func.functional_call(module, {"weight": weight, "bias": bias}, x)

    assert torch.autograd.gradcheck(call_module, (x, module.weight, module.bias))
    assert torch.autograd.gradgradcheck(call_module, (x, module.weight, module.bias))
    inputs = (x, module.weight, module.bias)
    torch.testing.assert_close(
        torch.autograd.grad(module(x).sin().sum(), inputs, create_graph=True),
        torch.autograd.grad(module(x).sin().sum(), inputs),
    )
    module.float().shots = 10_000
    noisy = module(x.detach().float())
    noisy.sum().backward()
    assert noisy.dtype == module.weight.grad.dtype == torch.float32
    assert 1e-4 < np.abs(noisy.detach().numpy() - expected).max() < 5 * module.design.scale / 100


def test_hessian_is_that_of_the_closed_form():
    torch = pytest.importorskip("torch")
    module = ketfit.neuron.QuantumLayer(2, 1, "sin", gain=2, degree=17, random_state=0).double()
    x = torch.tensor(X[0])

    def compute_sine(x):
        weights = torch.cat([module.weight[0], module.bias])
        return torch.sin(2 * torch.cosine_similarity(torch.cat([x, torch.ones(1)]), weights, 0))

    hessian = torch.autograd.functional.hessian
    torch.testing.assert_close(hessian(lambda x: module(x)[0], x), hessian(compute_sine, x))


def test_weights_and_shots_follow_the_global_seed():
    torch = pytest.importorskip("torch")

    def run_with_seed(seed, call):
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            return call()

    def create_weights():
        return torch.stack([ketfit.neuron.QuantumLayer(2, 3).weight for _ in range(2)])

    module = ketfit.neuron.QuantumLayer(2, 3, shots=100)
    for call in (create_weights, lambda: module(torch.ones(2, 20, 2))):
        first = run_with_seed(0, call)
        assert torch.equal(first, run_with_seed(0, call))
        assert not torch.equal(first, run_with_seed(1, call))
        assert not torch.equal(first[0], first[1])


def test_without_torch_only_construction_raises():
    process = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], capture_output=True, text=True)
    assert process.stdout == "True\n"
    assert "MissingExtraError: QuantumLayer needs" in process.stderr
    assert "pip install" in process.stderr
