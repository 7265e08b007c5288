"""A study's TOML file, parsed and validated."""
