"""Sample-and-query access to vectors and matrices."""
