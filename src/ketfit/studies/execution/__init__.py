"""Execution of a study's runs on local cores or Dask, and their storage."""
