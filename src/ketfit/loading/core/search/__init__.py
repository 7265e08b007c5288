"""Search for the most accurate circuit at each two-qubit gate count."""
