"""The Lindblad equation, solved by a polynomial of its generator."""
