"""The Santa Fe laser recording (Hübner, Abraham and Weiss), which ketfit does not ship."""

from importlib import import_module
from importlib.util import find_spec

import numpy as np

from ketfit._core.arrays import FloatArray

LASER = "Santa Fe laser"
N_STEPS = 2000
INSTALL_HINT = "For the Santa Fe laser, run: pip install reservoirpy"


def load_laser() -> FloatArray | None:
    """Return the first ``N_STEPS`` intensities, from 0 to 255, or None without reservoirpy."""
    if not find_spec("reservoirpy"):
        return None
    recording = import_module("reservoirpy.datasets").santafe_laser()
    return np.asarray(recording, float).ravel()[:N_STEPS]
