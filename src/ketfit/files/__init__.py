"""Users' files: tables and datasets in, results and models out."""
