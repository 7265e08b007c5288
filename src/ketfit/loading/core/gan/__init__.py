"""The generators, discriminators and training loop of the quantum GAN."""
