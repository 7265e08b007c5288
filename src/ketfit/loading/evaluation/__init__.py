"""The parts of ``compare``: splits, rows, the scores of one repeat, and their summary."""
