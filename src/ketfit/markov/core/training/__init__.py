"""Likelihood maximization, with restarts and early stopping."""
