"""The numerical parts of the diagnostics."""
