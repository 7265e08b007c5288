"""One qubit of memory learns the probability clock, which an HMM needs many states for."""

import ketfit

clock = ketfit.markov.published_process("clock")
train = clock.sample(n_steps=3000, n_sequences=20, random_state=0)
test = clock.sample(n_steps=3000, n_sequences=10, random_state=1)

quantum = ketfit.HiddenQuantumMarkovModel(n_states=2, random_state=0).fit(train)
models = {"true process": clock, "quantum, 2 states": quantum}
for n_states in (2, 4, 8):
    hmm = ketfit.HiddenMarkovModel(n_states, random_state=0)
    models[f"HMM, {n_states} states"] = hmm.fit(train)

for name, model in models.items():
    print(f"{name:20}description accuracy {model.description_accuracy(test, burn_in=1000):.4f}")
print(
    "The probability of a 1 at each step after a 1:", quantum.forecast([1], steps=8)[:, 1].round(2)
)
