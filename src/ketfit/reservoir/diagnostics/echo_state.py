"""The echo state property: whether a reservoir forgets its initial state."""

from dataclasses import dataclass

from ketfit._core.arrays import FloatArray
from ketfit._core.rng import RandomState, create_rng, resolve_seed
from ketfit._core.validation import check_number
from ketfit.reservoir.core.feature_map import count_washout_steps
from ketfit.reservoir.core.sequences import SequencesLike
from ketfit.reservoir.estimators.base import Reservoir, clone_with_seed


@dataclass(frozen=True)
class EchoStateTest:
    """``gaps`` is each step's largest feature difference between two distant initial states."""

    gaps: FloatArray
    tolerance: float

    @property
    def washout(self) -> int:
        """The steps after which the difference stays within the tolerance, or else all steps."""
        return count_washout_steps(self.gaps, self.tolerance)

    @property
    def holds(self) -> bool:
        # An oscillating difference can fall below the tolerance in the last steps by chance.
        return self.washout <= len(self.gaps) - min(8, len(self.gaps))


def echo_state_test(
    reservoir: Reservoir,
    inputs: SequencesLike | None = None,
    *,
    tolerance: float = 1e-6,
    random_state: RandomState = None,
) -> EchoStateTest:
    """Test whether the features come to depend on the inputs only, by default 3,000 random ones."""
    check_number("tolerance", tolerance, low=0)
    seed = resolve_seed(random_state)
    reservoir = clone_with_seed(reservoir, seed)
    if inputs is None:
        inputs = create_rng(seed).uniform(-1, 1, 3000)
        reservoir.set_params(input_range=(-1, 1))
    curve = reservoir.fit(inputs).forgetting_curve(inputs, floor=tolerance)
    return EchoStateTest(curve, tolerance)
