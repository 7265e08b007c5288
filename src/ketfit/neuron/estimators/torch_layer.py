"""A layer of quantum neurons as a PyTorch module. It requires the extra ``torch``."""

from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebder
lazy from torch import Tensor

from ketfit._core.arrays import FloatArray
from ketfit._core.optional_dependencies import import_optional
from ketfit._core.rng import RandomState, create_rng, resolve_seed
from ketfit._core.validation import check_integer
from ketfit.neuron.circuits.methods import create_design
from ketfit.neuron.core.approximation.polynomials import Activation, approximate
from ketfit.neuron.core.layer_kernels import backward_layer, forward_layer, initialize_weights
from ketfit.neuron.core.shot_noise import check_shots
from ketfit.neuron.estimators.perceptron import QuantumNeuron

torch: Any = import_optional("torch", extra="torch", purpose="QuantumLayer")


def _to_numpy(tensor: Tensor) -> FloatArray:
    return np.ascontiguousarray(tensor.detach().cpu().double().numpy())


def _backward_differentiably(
    gradient: Tensor, x: Tensor, weights: Tensor, derivative: FloatArray
) -> tuple[Tensor, Tensor]:
    """Compute ``backward_layer`` in PyTorch's operations, so that it has derivatives itself."""
    rows = torch.nn.functional.pad(x.to(weights), (0, 1), value=1)
    row_norms = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    weight_norms = torch.linalg.vector_norm(weights, dim=0)
    u = rows / row_norms
    v = weights / weight_norms
    z = u @ v
    current = previous = torch.zeros_like(z)
    for coefficient in derivative[:0:-1].tolist():  # Clenshaw's recurrence
        current, previous = coefficient + 2 * z * current - previous, current
    z_gradient = gradient * (float(derivative[0]) + z * current - previous)
    radial = z_gradient * z
    row_gradient = (z_gradient @ v.T - u * radial.sum(dim=1, keepdim=True)) / row_norms
    weight_gradient = (u.T @ z_gradient - v * radial.sum(dim=0)) / weight_norms
    return row_gradient[:, :-1].to(x), weight_gradient


def _create_torch_rng() -> np.random.Generator:
    """Return a stream that is seeded by, and advances, PyTorch's global generator."""
    return create_rng(int(torch.randint(2**62, (), device="cpu")))


class _LayerFunction(torch.autograd.Function):  # type: ignore[misc]
    """The estimators' forward and backward kernels as an autograd function."""

    @staticmethod
    def forward(context: Any, x: Tensor, weights: Tensor, module: QuantumLayer) -> Tensor:
        coefficients = module.design.polynomial.chebyshev
        values, context.cache = forward_layer(_to_numpy(x.T), _to_numpy(weights), coefficients)
        context.derivative = chebder(coefficients)
        context.save_for_backward(x, weights)
        if (shots := check_shots("shots", module.shots)) is not None:
            values = module.design.sample_values(values, shots, module.rng or _create_torch_rng())
        outputs: Tensor = torch.from_numpy(values.T.copy()).to(weights)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None]:
        x, weights = context.saved_tensors
        if torch.is_grad_enabled():  # create_graph=True
            return *_backward_differentiably(gradient, x, weights, context.derivative), None
        needs_input_gradient = context.needs_input_grad[0]
        weight_gradient = np.empty(weights.shape)
        input_gradient = backward_layer(
            _to_numpy(gradient.T),
            _to_numpy(x.T),
            _to_numpy(weights),
            context.derivative,
            context.cache,
            weight_gradient,
            needs_input_gradient,
        )
        return (
            torch.from_numpy(input_gradient.T).to(x) if needs_input_gradient else None,
            torch.from_numpy(weight_gradient).to(weights),
            None,
        )


class QuantumLayer(torch.nn.Module):  # type: ignore[misc]
    """(..., in_features) -> (..., out_features): activation(gain z) for each neuron.

    Here z is the cosine between (x, 1) and (w, b), and the parameters are those of
    :class:`QuantumMLPClassifier`. ``weight`` and ``bias`` have the shapes of ``torch.nn.Linear``'s.
    With ``shots``, the outputs are sampled, and the gradient is that of their exact values.
    With ``random_state=None``, the weights and the shots follow ``torch.manual_seed``.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        activation: Activation = "tanh",
        *,
        gain: float = 4.0,
        degree: int = 13,
        expansion: str = "minimax",
        method: str = "qsp",
        shots: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        super().__init__()
        self.in_features = check_integer("in_features", in_features)
        self.out_features = check_integer("out_features", out_features)
        self.method = method
        self.shots = check_shots("shots", shots)
        polynomial = approximate(activation, gain=gain, degree=degree, expansion=expansion)
        self.design = create_design(method, polynomial, shots)
        self.rng = None if random_state is None else create_rng(resolve_seed(random_state))
        initial_weights = initialize_weights(
            in_features, out_features, self.rng or _create_torch_rng()
        )
        dtype = torch.get_default_dtype()
        self.weight = torch.nn.Parameter(torch.tensor(initial_weights[:-1].T.copy(), dtype=dtype))
        self.bias = torch.nn.Parameter(torch.tensor(initial_weights[-1].copy(), dtype=dtype))

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(f"x must have shape (..., {self.in_features}), got {tuple(x.shape)}.")
        weights = torch.cat([self.weight.T, self.bias[None]])
        if not weights.any(dim=0).all():
            raise ValueError(
                "A neuron's weights and bias are all 0, so its cosine is undefined. "
                "Initialize them to non-zero values."
            )
        values: Tensor = _LayerFunction.apply(x.reshape(-1, self.in_features), weights, self)
        return values.reshape(*x.shape[:-1], self.out_features)

    def neurons(self) -> list[QuantumNeuron]:
        """Return the neurons with their current weights, each of which provides its circuit."""
        polynomial = self.design.polynomial
        return [
            QuantumNeuron(row.copy(), float(bias), polynomial, method=self.method, scaling="cosine")
            for row, bias in zip(_to_numpy(self.weight), _to_numpy(self.bias), strict=True)
        ]

    def extra_repr(self) -> str:
        degree = self.design.polynomial.degree
        return f"{self.in_features}, {self.out_features}, degree={degree}, shots={self.shots}"
