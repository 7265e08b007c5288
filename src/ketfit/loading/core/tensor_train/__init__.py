"""Loading without a dense vector: tensor trains, their interpolation and their circuits."""
