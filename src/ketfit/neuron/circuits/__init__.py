"""Qiskit circuits of the models, and their execution on a device."""
