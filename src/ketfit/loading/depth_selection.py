"""Selection of the circuit length that is most accurate under a device's noise."""

import copy
import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning
lazy from qiskit.providers import BackendV2

from ketfit._core.validation import check_integer
from ketfit.loading.circuits.device import create_noisy_device
from ketfit.loading.core.distances import total_variation
from ketfit.loading.estimators.loader import DistributionLoader
lazy from ketfit.hardware import Device

_N_BUDGETS = 9


@dataclass(frozen=True)
class DepthChoice:
    """The best loader, and each candidate's total variation from the target."""

    loader: DistributionLoader
    two_qubit_gates: list[int]
    noiseless: list[float]
    noisy: list[float]


def choose_depth(
    loader: DistributionLoader, backend: BackendV2 | Device, *, shots: int = 50_000, seed: int = 0
) -> DepthChoice:
    """Return the best under noise of a fitted loader and up to nine refits on a line of qubits.

    More gates fit better and accumulate more noise. Each candidate is transpiled for ``backend``
    and sampled in Aer with its noise model, which uses no device time. A ``Device`` is run itself.
    """
    if not isinstance(loader, DistributionLoader):
        raise ValueError(f"loader must be a DistributionLoader, got a {type(loader).__name__}.")
    target = loader._get_target()
    shots = check_integer("shots", shots)
    device = backend if isinstance(backend, Device) else create_noisy_device(backend, seed)
    device = copy.copy(device)
    device.min_fidelity = 0  # the noisiest candidates are measured too
    device.check(loader.to_qiskit(measure=True))
    candidates = []
    for budget in np.unique(np.linspace(0, loader.n_two_qubit_gates_, _N_BUDGETS).round()):
        candidate = copy.deepcopy(loader).set_params(
            max_two_qubit_gates=int(budget), connectivity="line", random_state=loader.seed_
        )
        candidate.validate_parameters()
        # Short circuits are expected to miss tol.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            candidate._fit_target(target)
        candidates.append(candidate)
    candidates.append(loader)
    with device.keeping_results():
        noisy_errors = [
            total_variation(loader.target_, candidate.measure(device, shots))
            for candidate in candidates
        ]
    return DepthChoice(
        candidates[int(np.argmin(noisy_errors))],
        [candidate.n_two_qubit_gates_ for candidate in candidates],
        [total_variation(loader.target_, candidate.probabilities_) for candidate in candidates],
        noisy_errors,
    )
