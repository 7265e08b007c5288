"""The most probable hidden path of a sequence."""
