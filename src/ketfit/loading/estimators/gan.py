"""The quantum generative adversarial network of Zoufal, Lucchi and Woerner."""

from itertools import repeat
from typing import Any, NamedTuple, Self

import numpy as np

from ketfit._core.arrays import FloatArray, resolve_backend
from ketfit._core.errors import ParameterError
from ketfit._core.parallel.threads import check_n_jobs, resolve_n_jobs
from ketfit._core.rng import RandomState
from ketfit._core.schema import Validator
from ketfit._core.validation import check_choice, check_integer, check_number
from ketfit.loading.circuits.device import DeviceGenerator, build_parameter_shift_batch
from ketfit.loading.core.ansatz import ENTANGLEMENTS
from ketfit.loading.core.circuit import Circuit
from ketfit.loading.core.discretization.grid_parameters import Bounds, QubitCounts, check_qubits
from ketfit.loading.core.discretization.targets import Target
from ketfit.loading.core.gan.discriminators import DISCRIMINATORS
from ketfit.loading.core.gan.initial_state import check_initial_state
from ketfit.loading.core.gan.training import (
    GENERATOR_LOSSES,
    Checkpoint,
    Structure,
    TrainingOptions,
    initialize_gan,
    train_gan,
)
from ketfit.loading.core.statevector.workspace import Workspace
from ketfit.loading.estimators.dense import DenseLoader
from ketfit.loading.estimators.invariants import check_training
lazy from ketfit.hardware import Batch, Device
lazy from ketfit.hardware.device import check_device

MAX_SHOTS = 10**15
_MAX_STEPS = 10**8


class _Rates(NamedTuple):
    learning_rate: float
    learning_rate_decay: float
    discriminator_rate: float
    betas: tuple[float, float]


# By discriminator, and by whether there is sampling noise.
_DEFAULT_RATES = {
    ("table", False): _Rates(0.05, 0.0, 1.0, (0.9, 0.999)),
    ("table", True): _Rates(0.05, 0.02, 0.7, (0.9, 0.999)),
    ("network", False): _Rates(0.003, 0.001, 0.02, (0.5, 0.999)),
    ("network", True): _Rates(0.003, 0.001, 0.02, (0.5, 0.999)),
}

PAPER_RECIPE: dict[str, Any] = {
    "entanglement": "ring",
    "discriminator": "network",
    "gradient_penalty": 0.03,
    "learning_rate": 1e-4,
    "learning_rate_decay": 0.0,
    "discriminator_rate": 1e-4,
    "betas": (0.7, 0.99),
    "n_steps": 20_000,
    "batch_size": 2000,
    "shots": 2000,
}


class QuantumGAN(DenseLoader):
    """A circuit that learns a distribution by training against a classical discriminator D.

    Each step takes a batch of real values x and generated values g, and then::

        D        maximizes  L_D = mean log D(x) + mean log(1 - D(g))
        circuit  minimizes  -mean D(g) / (1 - D(g)),  or  L_G = -mean log D(g)

    The circuit depends on the data only through D. ``QuantumGAN.paper()`` is the published recipe.

    Parameters
    ----------
    n_qubits : int, or one for each variable
    bounds : (low, high), one pair for each variable, or None
        The first and last value of the grid. None, also for one end, covers all but far tails.
    depth : int
        Layers of CZ gates between neighbors, after a layer of RY. Each has one CZ per qubit.
    entanglement : {"brick", "line", "ring"}
        "ring" is the paper's: all of a layer's CZs, then a layer of RY. "brick" has an RY after
        each CZ, and "line" is "brick" without the CZ that closes the ring.
    first_state : {"uniform", "normal", "shallow_normal", "random"}
        The initial state. The normal has each variable's mean and standard deviation, and is loaded
        exactly or with one CZ per qubit. "random" starts from |0...0> with random angles.
    discriminator : {"table", "network"}
        One logit per bin, trained by Newton steps, or a leaky-ReLU network, trained by AMSGRAD.
    hidden_layer_sizes : tuple of int
    gradient_penalty : float
        The weight of mean |d logit(D) / dx|^2 over real values, for the network.
    generator_loss : {"likelihood", "non_saturating"} or None
        "likelihood" is -mean D / (1 - D), with the ratio clipped. At the optimal D its gradient is
        that of KL(target || model). "non_saturating" is the paper's L_G, which collapses onto a few
        bins of a sparse histogram unless D is smooth. None selects the first for the table, and
        the second for the network.
    learning_rate : float or None
        Of the circuit's AMSGRAD. For this and the next three, None selects a default for the
        discriminator and the sampling noise.
    learning_rate_decay : float or None
        Step t uses ``learning_rate / (1 + learning_rate_decay * t)``.
    discriminator_rate : float or None
        The table's fraction of a Newton step, or the network's learning rate.
    betas : (float, float) or None
        The decay rates of AMSGRAD's first and second moments.
    n_steps : int
    batch_size : int or None
        Real values sampled for each step. None uses the exact target.
    shots : int or None
        Runs of each circuit, with parameter-shift gradients. None is exact.
    n_jobs : int or None
        Threads for large states. None uses every core, within any limit set on BLAS.
    device : {"cpu", "cuda", "cuda:N"}
        Where states of over 20 qubits are simulated; a GPU needs the ``torch`` extra. It is not the
        quantum ``Device`` that methods take, and a fitted model does not need it.
    random_state : int, Generator or None

    Attributes
    ----------
    history_ : dict of arrays
        "discriminator_loss", "generator_loss" and "relative_entropy" at each step. The second is
        always L_G, which is log 2 at equilibrium.
    n_steps_ : int
    training_state_ : dict
        The state that ``resume`` continues from. The other attributes are listed under ``Loader``.

    Examples
    --------
    >>> from scipy.stats import lognorm
    >>> gan = QuantumGAN(3, bounds=(0, 7), depth=2, random_state=0).fit_density(lognorm(1))
    >>> gan.relative_entropy_ < 1e-4, gan.n_two_qubit_gates_
    (True, 6)
    """

    def __init__(
        self,
        n_qubits: QubitCounts = 3,
        *,
        bounds: Bounds = None,
        depth: int = 4,
        entanglement: str = "brick",
        first_state: str = "uniform",
        discriminator: str = "table",
        hidden_layer_sizes: tuple[int, ...] = (50, 20),
        gradient_penalty: float = 0.0,
        generator_loss: str | None = None,
        learning_rate: float | None = None,
        learning_rate_decay: float | None = None,
        discriminator_rate: float | None = None,
        betas: tuple[float, float] | None = None,
        n_steps: int = 2000,
        batch_size: int | None = None,
        shots: int | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: RandomState = None,
    ) -> None:
        self.n_qubits = n_qubits
        self.bounds = bounds
        self.depth = depth
        self.entanglement = entanglement
        self.first_state = first_state
        self.discriminator = discriminator
        self.hidden_layer_sizes = hidden_layer_sizes
        self.gradient_penalty = gradient_penalty
        self.generator_loss = generator_loss
        self.learning_rate = learning_rate
        self.learning_rate_decay = learning_rate_decay
        self.discriminator_rate = discriminator_rate
        self.betas = betas
        self.n_steps = n_steps
        self.batch_size = batch_size
        self.shots = shots
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state

    @classmethod
    def paper(cls, n_qubits: QubitCounts = 3, **parameters: Any) -> Self:
        """Return the published recipe: a ring, a network, AMSGRAD at 1e-4, batches of 2,000."""
        return cls(n_qubits, **(PAPER_RECIPE | parameters))

    def validate_parameters(self) -> None:
        """Raise ``ValueError`` for any parameter that is invalid for all data."""
        super().validate_parameters()
        check_initial_state(self.first_state, check_qubits(self.n_qubits))
        self._get_structure()
        if self._get_training_options().gradient_penalty and self.discriminator != "network":
            raise ParameterError(
                f"gradient_penalty={self.gradient_penalty!r} requires discriminator='network', "
                f"got discriminator={self.discriminator!r}.",
                "gradient_penalty",
                "discriminator",
            )
        check_integer("n_steps", self.n_steps, minimum=0, maximum=_MAX_STEPS)
        check_n_jobs(self.n_jobs)
        resolve_backend(self.device)

    def resume(self, n_steps: int | None = None, *, device: Device | None = None) -> Self:
        """Continue training, with the same result as one longer run. Rates and shots may change.

        ``device`` is a quantum ``Device``, unlike the estimator's parameter of that name. Training
        on it uses its shots, and keeps every finished step if a later one fails. To train there
        from the start, fit with ``n_steps=0`` first.
        """
        target = self._get_target()
        self.validate_parameters()
        if self._get_structure() != (fitted_structure := self.training_state_["structure"]):
            raise ValueError(
                "The circuit or discriminator was changed after fit, so training cannot resume. "
                f"Set {fitted_structure} again, or call fit."
            )
        if device is not None:
            check_device(device)
        if n_steps is None:
            n_steps = self.n_steps
        check_integer("n_steps", n_steps, minimum=0, maximum=_MAX_STEPS)
        for n_run_steps in [n_steps] if device is None else repeat(1, n_steps):
            result = self._run_steps(self._get_checkpoint(), target, n_run_steps, device)
            self._store_circuit(*result)
        return self

    def batches(self) -> list[Batch]:
        """Return what one training step runs on a device, for ``ketfit.hardware.cost``."""
        checkpoint = self._get_checkpoint()
        return [build_parameter_shift_batch(checkpoint.circuit, checkpoint.n_fixed_angles)]

    def _fit_circuit(self, target: Target, seed: int) -> tuple[Circuit, FloatArray]:
        checkpoint = initialize_gan(target, self._get_structure(), seed)
        return self._run_steps(checkpoint, target, self.n_steps)

    def _run_steps(
        self, checkpoint: Checkpoint, target: Target, n_steps: int, device: Device | None = None
    ) -> tuple[Circuit, FloatArray]:
        """Train, store the training state, and return the circuit and its probabilities."""
        generator = None
        if device is not None:
            generator = DeviceGenerator(checkpoint.circuit, checkpoint.n_fixed_angles, device)
        options = self._get_training_options(on_quantum_device=device is not None)
        workspace = Workspace(resolve_backend(self.device), resolve_n_jobs(self.n_jobs))
        result, probabilities = train_gan(
            checkpoint, target, options, n_steps, workspace, generator
        )
        self.history_ = result.history
        self.n_steps_ = result.n_steps
        self.training_state_ = result.state
        return result.circuit, probabilities

    def _validate_state(self, state: Validator) -> None:
        super()._validate_state(state)
        check_training(state)

    def _get_checkpoint(self) -> Checkpoint:
        return Checkpoint(self._get_circuit(), self.training_state_, self.history_)

    def _get_structure(self) -> Structure:
        """Validate and return the parameters that ``resume`` requires to be unchanged."""
        return Structure(
            depth=check_integer("depth", self.depth, minimum=0, maximum=1000),
            entanglement=check_choice("entanglement", self.entanglement, ENTANGLEMENTS),
            first_state=self.first_state,
            discriminator=check_choice("discriminator", self.discriminator, DISCRIMINATORS),
            hidden_layer_sizes=[
                check_integer("hidden_layer_sizes", size, maximum=10_000)
                for size in np.ravel(self.hidden_layer_sizes).tolist()
            ],
        )

    def _get_training_options(self, on_quantum_device: bool = False) -> TrainingOptions:
        """Validate and return the parameters that the training loop reads."""
        for name in ("batch_size", "shots"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), maximum=MAX_SHOTS)
        is_noisy = on_quantum_device or self.shots is not None or self.batch_size is not None
        overrides = {
            name: value for name in _Rates._fields if (value := getattr(self, name)) is not None
        }
        rates = _DEFAULT_RATES[self.discriminator, is_noisy]._replace(**overrides)
        if np.shape(rates.betas) != (2,):
            raise ParameterError(f"betas must be two numbers, got {self.betas!r}.", "betas")
        generator_loss = self.generator_loss
        if generator_loss is None:
            generator_loss = "likelihood" if self.discriminator == "table" else "non_saturating"
        return TrainingOptions(
            learning_rate=check_number("learning_rate", rates.learning_rate, 0, 10),
            learning_rate_decay=check_number("learning_rate_decay", rates.learning_rate_decay, 0),
            discriminator_rate=check_number("discriminator_rate", rates.discriminator_rate, 0, 1),
            betas=np.array([check_number("betas", beta, 0, 0.999999) for beta in rates.betas]),
            gradient_penalty=check_number("gradient_penalty", self.gradient_penalty, 0, 1e6),
            generator_loss=check_choice("generator_loss", generator_loss, GENERATOR_LOSSES),
            batch_size=self.batch_size,
            shots=self.shots,
        )
