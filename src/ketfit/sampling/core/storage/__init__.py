"""Matrix storage formats, and the statistics computed in one pass over them."""
