"""The test that decides between two sets of scores on the same held-out data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from scipy.special import stdtrit

from ketfit._core.arrays import FloatArray
from ketfit.evaluation.scores import Score
from ketfit.evaluation.uncertainty import estimate_standard_error

# A relative difference below this is a tie, however certain it is.
TIE_MARGIN = 0.01
# Of each one-sided bound, before it is divided among the candidates for the lead.
SIGNIFICANCE_LEVEL = 0.025


class Finding(Enum):
    WIN = auto()
    EQUIVALENT = auto()  # the confidence interval lies within the margin
    SMALL_LEAD = auto()  # the lead is below the margin, but its interval is not
    UNCERTAIN_LEAD = auto()  # the interval of the lead includes 0
    CONTRADICTED = auto()  # the control metric favors the other side
    NO_OPPONENT = auto()  # no opponent has a finite score, or no model at all


@dataclass(frozen=True)
class Decision:
    """The best score, the opponent that decides ``finding``, and the finding."""

    leader: Score
    opponent: Score
    finding: Finding


@dataclass(frozen=True)
class DecisionRule:
    """How scores are ordered and tested. The fields are those of ``Comparison``."""

    lower_is_better: bool = True
    min_difference: float = 0.0
    min_standard_error: float = 0.0
    control_metric: str | None = None

    def get_loss(self, score: Score) -> float:
        """Return the value with lower as better, and infinity if it is not finite."""
        if not math.isfinite(score.value):
            return math.inf
        return score.value if self.lower_is_better else -score.value

    def rank_scores(self, scores: Sequence[Score]) -> list[Score]:
        """Sort the best first. At equal values a classical model precedes a quantum one."""
        return sorted(scores, key=lambda score: (self.get_loss(score), score.quantum))

    def compute_margin(self, first: Score, second: Score) -> float:
        return max(TIE_MARGIN * max(abs(first.value), abs(second.value)), self.min_difference)

    def compute_lead(self, leader: Score, opponent: Score) -> float:
        return self.get_loss(opponent) - self.get_loss(leader)

    def decide(self, first: Sequence[Score], second: Sequence[Score]) -> Decision:
        """Test the best of all scores against every score of the other side.

        The leader must be ahead of each opponent, which needs no correction for their number. Its
        own selection is corrected for by Bonferroni's method, over the scores of its side that
        are not significantly behind it.
        """
        leader = self.rank_scores([*first, *second])[0]
        allies, opponents = (first, second) if _contains(first, leader) else (second, first)
        best_opponent = self.rank_scores(opponents)[0]
        opponents = self.rank_scores([score for score in opponents if math.isfinite(score.value)])
        if not opponents:
            return Decision(leader, best_opponent, Finding.NO_OPPONENT)
        allies = [score for score in allies if math.isfinite(score.value)]
        level = SIGNIFICANCE_LEVEL / self._count_candidates(leader, allies)
        margin = self.compute_margin(leader, best_opponent)
        if self.compute_lead(leader, best_opponent) > margin:
            for opponent in opponents:
                if self._bound_lead(leader, opponent, level) <= 0:
                    return Decision(leader, opponent, Finding.UNCERTAIN_LEAD)
            return self._confirm(Decision(leader, best_opponent, Finding.WIN), opponents)
        pairs = [(leader, opponent) for opponent in opponents]
        pairs += [(best_opponent, ally) for ally in allies]
        if any(self._bound_lead(*pair, level) < -margin for pair in pairs):
            return Decision(leader, best_opponent, Finding.SMALL_LEAD)
        decision = self._confirm(Decision(leader, best_opponent, Finding.EQUIVALENT), opponents)
        reverse = self._confirm(Decision(best_opponent, leader, Finding.EQUIVALENT), allies)
        return reverse if reverse.finding is Finding.CONTRADICTED else decision

    def is_ahead(self, leader: Score, opponent: Score) -> bool:
        """Return whether ``leader`` wins against ``opponent`` alone."""
        decision = self.decide([leader], [opponent])
        return decision.leader is leader and decision.finding is Finding.WIN

    def _count_candidates(self, leader: Score, allies: Sequence[Score]) -> int:
        return sum(
            score.n_candidates
            for score in allies
            if self._bound_lead(leader, score, SIGNIFICANCE_LEVEL) <= 0
        )

    def _bound_lead(self, leader: Score, opponent: Score, level: float) -> float:
        """Return a one-sided lower confidence bound on how far ``leader`` is ahead."""
        if leader.parts is None or opponent.parts is None:
            return -math.inf
        differences = (opponent.parts - leader.parts) * (1 if self.lower_is_better else -1)
        lead = self.compute_lead(leader, opponent)
        # An opponent that diverges on some folds or seeds has a huge variance, which would make
        # the difference insignificant. Capping its loss can only reduce the expected lead.
        capped = np.minimum(differences, max(abs(leader.value), self.min_difference))
        return max(
            lead - self._compute_half_width(leader, differences, level),
            min(lead, capped.mean()) - self._compute_half_width(leader, capped, level),
        )

    def _compute_half_width(self, score: Score, differences: FloatArray, level: float) -> float:
        error = estimate_standard_error(differences, score.repeat_indices, score.overlap)
        if error is None:
            return math.inf
        quantile = stdtrit(error.degrees_of_freedom, 1 - level)
        return float(quantile * max(error.value, self.min_standard_error))

    def _confirm(self, decision: Decision, opponents: Sequence[Score]) -> Decision:
        """Overrule ``decision`` if an opponent is ahead of its leader in the control metric."""
        leader_value = self._get_control_value(decision.leader)
        best = max(opponents, key=lambda score: np.nan_to_num(self._get_control_value(score)))
        if (1 - TIE_MARGIN) * self._get_control_value(best) > leader_value:
            return Decision(decision.leader, best, Finding.CONTRADICTED)
        return decision

    def _get_control_value(self, score: Score) -> float:
        value = score.details.get(self.control_metric or "")
        return math.nan if value is None else float(value)


def _contains(scores: Sequence[Score], score: Score) -> bool:
    return any(candidate is score for candidate in scores)
