"""Option prices and value at risk by amplitude estimation, with each source of error."""
