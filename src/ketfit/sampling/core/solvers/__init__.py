"""Sampled and exact least-squares solvers."""
