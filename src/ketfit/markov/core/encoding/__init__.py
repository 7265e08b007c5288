"""Conversion of symbol sequences to integer codes."""
