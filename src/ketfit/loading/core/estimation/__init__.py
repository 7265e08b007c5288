"""Estimate an expectation value in [0, 1] from measurements, with a confidence interval."""
