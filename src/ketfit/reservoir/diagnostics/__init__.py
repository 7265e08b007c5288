"""Task-independent properties of a reservoir, and the quantities that papers plot."""
