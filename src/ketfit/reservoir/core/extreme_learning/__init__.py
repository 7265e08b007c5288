"""The quantum extreme learning machine: one evolution from a pure state for each row."""
