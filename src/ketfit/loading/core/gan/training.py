"""The adversarial training loop, which maps one checkpoint to the next."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from ketfit._core.arrays import HOST, Array, FloatArray
from ketfit._core.memory import check_memory
from ketfit._core.parallel.threads import limit_threads
from ketfit._core.rng import create_rng
from ketfit.loading.core.ansatz import build_ansatz
from ketfit.loading.core.circuit import Circuit
from ketfit.loading.core.discretization.grid import Grid
from ketfit.loading.core.discretization.targets import Target
from ketfit.loading.core.gan.amsgrad import create_amsgrad_state, take_amsgrad_step
from ketfit.loading.core.gan.bin_formulas import BinFormulas, get_bin_formulas
from ketfit.loading.core.gan.discriminators import (
    Discriminator,
    NetworkDiscriminator,
    TableDiscriminator,
)
from ketfit.loading.core.gan.generators import ExactGenerator, Generator, SampledGenerator
from ketfit.loading.core.gan.initial_state import build_initial_state
from ketfit.loading.core.statevector.simulator import create_simulator
from ketfit.loading.core.statevector.workspace import Workspace

_INITIALIZATION_STREAM = 0
_BATCH_STREAM = 1
HISTORY_KEYS = ("discriminator_loss", "generator_loss", "relative_entropy")
GENERATOR_LOSSES = ("likelihood", "non_saturating")
# The likelihood loss weights a bin by exp(logit), which is clipped so that rare bins cannot
# dominate a step. Shots estimate those bins' logits poorly, and so need the lower limit.
_MAX_EXACT_LOGIT = 3.0
_MAX_SAMPLED_LOGIT = 1.0
# Beside the states, a GPU holds the target, a batch, the table, the model and temporaries.
_GPU_VECTOR_COUNT = 12


class Structure(TypedDict):
    """The estimator parameters that cannot change during training. Model files store these keys."""

    depth: int
    entanglement: str
    first_state: str
    discriminator: str
    hidden_layer_sizes: list[int]


class TrainingState(TypedDict):
    """``QuantumGAN.training_state_``. Model files store these keys."""

    structure: Structure
    generator: FloatArray  # the AMSGRAD state of the trained angles
    discriminator: FloatArray
    random: Mapping[str, Any]  # the state of NumPy's bit generator


@dataclass(frozen=True)
class TrainingOptions:
    """The estimator parameters of the same names, with their defaults resolved."""

    learning_rate: float
    learning_rate_decay: float
    discriminator_rate: float
    betas: FloatArray
    gradient_penalty: float
    generator_loss: str
    batch_size: int | None
    shots: int | None


@dataclass(frozen=True)
class Checkpoint:
    """The circuit, the optimizers' state and the history after some number of steps."""

    circuit: Circuit
    state: TrainingState
    history: dict[str, FloatArray]

    @property
    def n_steps(self) -> int:
        return len(self.history[HISTORY_KEYS[0]])

    @property
    def n_fixed_angles(self) -> int:
        """The number of leading angles that belong to the initial state."""
        return len(self.circuit.angles) - int(np.shape(self.state["generator"])[1])


def initialize_gan(target: Target, structure: Structure, seed: int) -> Checkpoint:
    grid = target.grid
    _check_network_memory(grid, structure)
    rng = create_rng(seed, _INITIALIZATION_STREAM)
    ansatz = build_ansatz(grid.qubits, structure["depth"], structure["entanglement"])
    max_angle = np.pi if structure["first_state"] == "random" else 0.1
    ansatz = ansatz.with_angles(rng.uniform(-max_angle, max_angle, len(ansatz.angles)))
    if structure["discriminator"] == "table":
        discriminator_state = TableDiscriminator.create_state(grid)
    else:
        hidden_layer_sizes = structure["hidden_layer_sizes"]
        discriminator_state = NetworkDiscriminator.create_state(grid, hidden_layer_sizes, rng)
    state = TrainingState(
        structure=structure,
        generator=create_amsgrad_state(ansatz.angles),
        discriminator=discriminator_state,
        random=create_rng(seed, _BATCH_STREAM).bit_generator.state,
    )
    circuit = build_initial_state(structure["first_state"], target, rng).append_circuit(ansatz)
    return Checkpoint(circuit, state, {key: np.empty(0) for key in HISTORY_KEYS})


def train_gan(
    checkpoint: Checkpoint,
    target: Target,
    options: TrainingOptions,
    n_steps: int,
    workspace: Workspace,
    generator: Generator | None = None,
) -> tuple[Checkpoint, FloatArray]:
    """Return the checkpoint ``n_steps`` later, and its circuit's probabilities.

    ``checkpoint`` is not modified, so an interrupt leaves its model intact. Without a
    ``generator``, the circuit is simulated.
    """
    structure = checkpoint.state["structure"]
    _check_network_memory(target.grid, structure)
    workspace.check_gpu_memory(checkpoint.circuit.n_qubits, _GPU_VECTOR_COUNT)
    rng = np.random.default_rng()
    rng.bit_generator.state = checkpoint.state["random"]
    simulator = create_simulator(checkpoint.circuit, workspace)
    n_fixed_angles = checkpoint.n_fixed_angles
    if generator is None:
        generator = (
            ExactGenerator(simulator, n_fixed_angles)
            if options.shots is None
            else SampledGenerator(simulator, n_fixed_angles, options.shots, rng)
        )
    # Shots and the network run on the host. Without them, no per-bin array leaves a GPU.
    stays_on_device = (
        isinstance(generator, ExactGenerator) and structure["discriminator"] == "table"
    )
    backend = simulator.backend if stays_on_device else HOST
    formulas = get_bin_formulas(backend.xp)
    target_probabilities = backend.to_device(target.probabilities)
    discriminator_state = backend.to_device(np.array(checkpoint.state["discriminator"]))
    discriminator = _create_discriminator(
        discriminator_state, target.grid, structure, options, formulas
    )
    generator_state = np.array(checkpoint.state["generator"])
    angles = checkpoint.circuit.angles.copy()
    max_logit = _MAX_EXACT_LOGIT if isinstance(generator, ExactGenerator) else _MAX_SAMPLED_LOGIT
    history_rows = []
    with limit_threads(1):
        for step in range(checkpoint.n_steps, checkpoint.n_steps + n_steps):
            probabilities = simulator.compute_probabilities(angles)
            if not stays_on_device:
                probabilities = simulator.backend.to_host(probabilities)
            real = target_probabilities
            if options.batch_size is not None:
                counts = rng.multinomial(options.batch_size, target.probabilities)
                real = backend.to_device(counts / options.batch_size)
            fake = generator.measure_frequencies(angles, probabilities)
            logits = discriminator.update_logits(real, fake, step)
            discriminator_loss, generator_loss, costs = formulas.compute_losses(logits, real, fake)
            if options.generator_loss == "likelihood":
                costs = formulas.compute_likelihood_costs(logits, max_logit)
            divergence = formulas.compute_divergence(target_probabilities, probabilities)
            rate = options.learning_rate / (1 + options.learning_rate_decay * step)
            gradient = generator.compute_gradient(angles, costs)
            take_amsgrad_step(generator_state, gradient, rate, options.betas, step)
            angles[n_fixed_angles:] = generator_state[0]
            # These are read after the gradient, which has already synchronized with a GPU.
            history_rows.append(
                (float(discriminator_loss), float(generator_loss), max(float(divergence), 0.0))
            )
        probabilities = simulator.backend.to_host(simulator.compute_probabilities(angles))
    columns = zip(HISTORY_KEYS, np.reshape(history_rows, (-1, len(HISTORY_KEYS))).T, strict=True)
    history = {key: np.append(checkpoint.history[key], column) for key, column in columns}
    state = TrainingState(
        structure=structure,
        generator=generator_state,
        discriminator=backend.to_host(discriminator_state),
        random=rng.bit_generator.state,
    )
    return Checkpoint(checkpoint.circuit.with_angles(angles), state, history), probabilities


def _check_network_memory(grid: Grid, structure: Structure) -> None:
    if structure["discriminator"] == "network":
        n_bytes = 32 * grid.size * sum(structure["hidden_layer_sizes"])
        remedy = "Use discriminator='table', or fewer qubits."
        check_memory("The network on this grid", n_bytes, remedy)


def _create_discriminator(
    state: Array, grid: Grid, structure: Structure, options: TrainingOptions, formulas: BinFormulas
) -> Discriminator:
    if structure["discriminator"] == "table":
        return TableDiscriminator(state, options.discriminator_rate, formulas)
    return NetworkDiscriminator(
        state,
        options.discriminator_rate,
        grid,
        structure["hidden_layer_sizes"],
        options.gradient_penalty,
        options.betas,
    )
