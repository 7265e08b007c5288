"""From typed columns to the input of a model family."""
