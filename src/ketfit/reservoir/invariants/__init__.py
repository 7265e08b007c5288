"""The invariants of the fitted estimators, which a model file is checked against."""
