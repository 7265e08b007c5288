"""The parts of ``compare``: the split, the quantum rows, their fitting, and the result."""
