"""The forecaster's linear filter: exponential smoothers and autoregressions, mixed."""
