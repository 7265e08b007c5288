"""Thread limits, the thread pool, and jobs on joblib's backends."""
