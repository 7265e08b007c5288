"""Load an asset's price at expiry into a short circuit, and price options on it."""

import numpy as np
from scipy.stats import lognorm

import ketfit
from ketfit.loading import price_option

initial_price = 100.0
rate = 0.03
volatility = 0.25
years = 0.5
median = initial_price * np.exp((rate - volatility**2 / 2) * years)
spot = lognorm(volatility * np.sqrt(years), scale=median)

loader = ketfit.DistributionLoader(8, tol=1e-4, random_state=0).fit_density(spot)
gan = ketfit.QuantumGAN(8, random_state=0).fit_density(spot)
for model in (loader, gan, ketfit.ExactLoader(8).fit_density(spot)):
    n_gates = model.n_two_qubit_gates_
    error = model.relative_entropy_
    print(f"{type(model).__name__:20}{n_gates:4} two-qubit gates, relative entropy {error:.1e}")

for kind in ("call", "put"):
    print(f"\nA European {kind} struck at 105")
    discount = np.exp(-rate * years)
    print(price_option(loader, 105, kind, source=spot, discount=discount, precision=0.01))
