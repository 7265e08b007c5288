"""Correlated normal variables and copulas, loaded by Fourier shifts."""
