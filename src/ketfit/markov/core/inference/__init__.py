"""Likelihoods, gradients, filtering, smoothing and sampling of a hidden process."""
