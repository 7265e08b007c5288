"""Model files: estimators as a ZIP archive of JSON and arrays."""
