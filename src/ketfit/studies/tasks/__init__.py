"""What a study can measure."""
