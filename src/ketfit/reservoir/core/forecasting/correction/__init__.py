"""The forecaster's nonlinear correction: reservoirs that predict the linear filter's residuals."""
