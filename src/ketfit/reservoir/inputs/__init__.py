"""The conversion of series and covariates, dated or not, to the arrays that the forecaster fits."""
