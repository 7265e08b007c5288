"""The scikit-learn estimators, which validate input, call ``core`` and store the result."""
