"""Electron transport through quantum dots, as hidden quantum Markov models."""
