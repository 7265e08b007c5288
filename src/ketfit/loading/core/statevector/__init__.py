"""Real statevector simulation of RY and CZ circuits, with exact gradients."""
