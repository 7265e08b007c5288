"""Simulation of a reservoir as an average over pure-state trajectories."""
