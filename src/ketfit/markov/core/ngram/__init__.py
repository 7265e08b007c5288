"""The context tree of an n-gram model."""
