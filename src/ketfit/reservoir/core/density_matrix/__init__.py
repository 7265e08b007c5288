"""Exact simulation of a reservoir's density matrix."""
