"""Decomposition of complex single-qubit gates and their multiplexors into RY, RZ and CZ."""
