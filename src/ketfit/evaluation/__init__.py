"""Held-out scores, their uncertainty, verdicts, data splits, timing and the expert baselines."""
