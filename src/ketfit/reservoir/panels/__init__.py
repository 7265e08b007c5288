"""Panels: many series, each with its own forecaster."""
