"""Numerical code, which imports no estimator, Qiskit or scikit-learn."""
