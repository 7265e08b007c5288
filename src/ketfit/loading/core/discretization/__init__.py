"""Grids, and the probabilities that samples and densities give their bins."""
