"""Delimited text, such as CSV: its lines, its separator and its parser."""
