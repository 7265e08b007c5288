"""What regression and classification share: features, splits, metrics and the run."""
