"""Compilation of kernels with Numba."""
