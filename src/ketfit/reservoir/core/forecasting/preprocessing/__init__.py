"""Map each column to a standardized series that the linear filter and reservoirs model."""
