"""The forecaster's numerics: preprocessing, a linear model and its correction."""
