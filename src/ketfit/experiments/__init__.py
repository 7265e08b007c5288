"""Published experiments. Each module has ``run_experiment(seed, progress)``."""

# The name on the command line, and what it shows. Its module has underscores for hyphens.
EXPERIMENTS: dict[str, str] = {
    "activation": "Activation functions as circuits, and what the two circuits cost",
    "echo": "The Quantum Native Dojo's echo task, with its baselines and a tuned reservoir",
    "fujii-nakajima": "Memory, parity and NARMA against virtual nodes",
    "santa-fe": "QuEra's Rydberg chain on the Santa Fe laser, beside classical models",
    "phase-transition": "Level statistics and performance of an Ising reservoir across its phases",
    "nisqrc": "Channel equalization by a circuit reservoir, untrained and trained",
    "iris": "Sampled decision boundaries on iris, beside the exact one",
    "qgan": "The quantum GAN of Zoufal, Lucchi and Woerner, with their settings and ketfit's",
    "hqmm": "Hidden quantum Markov models against HMMs on three published processes",
    "trained-reservoir": "Circuit reservoirs trained under shots and noise, beside a GRU",
    "transport": "From a quantum dot's detector records to its current and Fano factor",
}
