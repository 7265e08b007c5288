"""From a double dot to detector records, to a learnt model, and back to its current and noise."""

import ketfit
from ketfit.markov import DoubleQuantumDot, count_statistics

dot = DoubleQuantumDot(gamma_left=1.0, gamma_right=0.4, coupling=0.5, detuning=0.3)
print(f"The dot:   current {dot.current():.4f}, Fano factor {dot.fano_factor():.4f}")

dt = 0.5
records = dot.records(n_steps=2000, dt=dt, n_records=150, random_state=0)
print(f"Records:   {records.sum():,} electrons in {records.size:,} intervals")

model = ketfit.HiddenQuantumMarkovModel(n_states=3, n_kraus=2, random_state=0).fit(records)
current, fano_factor = count_statistics(model, dt)
print(f"The model: current {current:.4f}, Fano factor {fano_factor:.4f}")
