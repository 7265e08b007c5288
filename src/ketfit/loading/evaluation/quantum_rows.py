"""The quantum rows of ``compare``, and their ablation."""

from dataclasses import dataclass

from sklearn.base import clone

from ketfit.loading.estimators.dense import DenseLoader
from ketfit.loading.estimators.exact import ExactLoader
from ketfit.loading.estimators.gan import QuantumGAN
from ketfit.loading.estimators.loader import (
    DEFAULT_GATES_PER_QUBIT,
    DistributionLoader,
)

LOADER_NAME = "shallow loader"
ABLATION_NAME = "unentangled loader"

# Above these limits, training a GAN takes much longer than fitting all the other models.
_MAX_GAN_QUBITS = 12
_MAX_SAMPLED_GAN_QUBITS = 7
_MAX_GAN_DEPTH = 12
# On one variable, more steps with sampling noise change the held-out loss by under 1%. Correlations
# take the GAN's default number.
_UNIVARIATE_SAMPLED_STEPS = 500


@dataclass(frozen=True)
class QuantumRow:
    """A row's unfitted model, and how its distribution is obtained. Rows may share a model."""

    name: str
    model: DenseLoader
    stable_name: str | None = None
    is_measured: bool = False
    is_noisy: bool = False


def create_quantum_rows(
    loader: DistributionLoader, qubits: tuple[int, ...], shots: int, backend_name: str | None
) -> tuple[list[QuantumRow], list[str]]:
    """Return the rows, and notes on omitted ones. The GANs get the loader's budget."""
    n_qubits = sum(qubits)
    on_line = loader.connectivity == "line"
    budget = loader.max_two_qubit_gates
    if budget is None:
        budget = DEFAULT_GATES_PER_QUBIT * n_qubits
    gates_per_layer = max(n_qubits - (on_line or n_qubits == 2), 1)
    gan = QuantumGAN(
        depth=min(budget // gates_per_layer, _MAX_GAN_DEPTH),
        entanglement="line" if on_line else "brick",
        n_jobs=loader.n_jobs,
        device=loader.device,
    )
    n_sampled_steps = _UNIVARIATE_SAMPLED_STEPS if len(qubits) == 1 else gan.n_steps
    sampled_gan_row = QuantumRow(
        f"quantum GAN, {shots:,} shots",
        clone(gan).set_params(shots=shots, n_steps=n_sampled_steps),
        "quantum GAN, with shots",
        is_measured=True,
    )
    rows = [QuantumRow(LOADER_NAME, loader)]
    notes = []
    for row, max_qubits in [
        (QuantumRow("quantum GAN", gan), _MAX_GAN_QUBITS),
        (sampled_gan_row, _MAX_SAMPLED_GAN_QUBITS),
    ]:
        if n_qubits <= max_qubits:
            rows.append(row)
        else:
            notes.append(
                f"The row '{row.name}' is left out above {max_qubits} qubits, as it is slow."
            )
    rows.append(QuantumRow("exact loader", ExactLoader()))
    name = f"{LOADER_NAME}, {shots:,} shots"
    rows.append(QuantumRow(name, loader, f"{LOADER_NAME}, with shots", is_measured=True))
    if backend_name is not None:
        stable_name = f"{LOADER_NAME}, with noise"
        name = f"{name} on {backend_name}"
        rows.append(QuantumRow(name, loader, stable_name, is_measured=True, is_noisy=True))
    return rows, notes


def create_ablation(loader: DistributionLoader) -> DistributionLoader:
    """Return the loader without two-qubit gates, whose bits are independent."""
    ablation: DistributionLoader = clone(loader).set_params(max_two_qubit_gates=0, tol=None)
    return ablation
