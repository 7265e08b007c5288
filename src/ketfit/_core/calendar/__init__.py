"""The regular grid of a series' times, which reveals missing steps and continues the dates."""
