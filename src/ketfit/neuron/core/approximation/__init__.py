"""Polynomial approximation of activation functions."""
