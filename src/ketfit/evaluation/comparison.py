"""The result of every family's ``compare``: held-out scores, a verdict and an ablation."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from html import escape
from typing import Any, Literal

lazy import pandas as pd

from ketfit.evaluation.decision import TIE_MARGIN, Decision, DecisionRule, Finding
from ketfit.evaluation.scores import Score, format_number

type Outcome = Literal["quantum", "classical", "tie"]
type Effect = Literal["gain", "uncertain", "none"]


@dataclass(frozen=True)
class Contribution:
    """What the quantum part of the row ``model`` adds to the row ``ablation``, which lacks it.

    ``gain`` is the relative improvement of the metric. ``effect`` is "none" if that is under 1%,
    "gain" if it is also significant, and else "uncertain".
    """

    model: str
    ablation: str
    effect: Effect
    gain: float
    text: str


@dataclass(frozen=True)
class Comparison:
    """Quantum models and their classical baselines, scored on the same held-out data.

    Attributes
    ----------
    title, metric : str
    scores : sequence of Score
    lower_is_better : bool
    notes : sequence of str
    quantum_part : str
        What an ablation removes, as a singular noun: "reservoir".
    min_difference : float
        A smaller difference is a tie even if it exceeds 1%, as between two errors near zero.
    min_standard_error : float
        A floor on the standard error of a difference, for a metric that counts rows.
    control_metric : str or None
        A key of the details, with higher as better. A lead is undecided if this contradicts it.
    """

    title: str
    metric: str
    scores: Sequence[Score]
    lower_is_better: bool = True
    notes: Sequence[str] = ()
    _: KW_ONLY
    quantum_part: str = "quantum part"
    min_difference: float = 0.0
    min_standard_error: float = 0.0
    control_metric: str | None = None

    @cached_property
    def rule(self) -> DecisionRule:
        return DecisionRule(
            self.lower_is_better, self.min_difference, self.min_standard_error, self.control_metric
        )

    @property
    def ranking(self) -> list[Score]:
        """All scores, best first. A score that is not finite is last."""
        return self.rule.rank_scores(self.scores)

    @property
    def best_quantum(self) -> Score:
        """The best quantum row that a device could deliver, or the best ideal one if none could."""
        return self._quantum_contenders[0]

    @property
    def best_classical(self) -> Score:
        return self._classical_contenders[0]

    @property
    def winner(self) -> Score:
        """The better of ``best_quantum`` and ``best_classical``, also in a tie."""
        return self.rule.rank_scores([self.best_quantum, self.best_classical])[0]

    @property
    def rival(self) -> Score:
        """The other of ``best_quantum`` and ``best_classical``."""
        return self.best_classical if self.winner.quantum else self.best_quantum

    @property
    def outcome(self) -> Outcome:
        leader = self._decision.leader
        if not leader.quantum:
            has_won = self._decision.finding in (Finding.WIN, Finding.NO_OPPONENT)
            return "classical" if has_won and math.isfinite(leader.value) else "tie"
        has_won = self._decision.finding is Finding.WIN and not (leader.ideal or leader.unused)
        return "quantum" if has_won else "tie"

    @property
    def is_tie(self) -> bool:
        return self.outcome == "tie"

    @property
    def tie_kind(self) -> Literal["equivalent", "undecided"] | None:
        """In a tie, whether the data exclude a difference of 1% or are too few to tell."""
        if not self.is_tie:
            return None
        return "equivalent" if self._decision.finding is Finding.EQUIVALENT else "undecided"

    @cached_property
    def contribution(self) -> Contribution | None:
        """The ablation of ``best_quantum``, if it has one and both scores are finite."""
        return self.measure_contribution(self.best_quantum)

    @property
    def contributes_nothing(self) -> bool:
        """Whether the ablation is as good as ``best_quantum``, so that no device is priced."""
        return self.contribution is not None and self.contribution.effect == "none"

    @property
    def verdict(self) -> str:
        """The headline. The text of ``contribution`` is its second line."""
        sentences = [self._describe_decision()]
        if self.contributes_nothing:
            sentences.append(f"The {self.quantum_part} contributes nothing.")
        if not self.is_tie and self.winner.n_repeats == 1:
            sentences.append("This rests on one seed.")
        return " ".join(sentences)

    @property
    def verdict_lines(self) -> list[str]:
        return [self.verdict, *([self.contribution.text] if self.contribution else [])]

    def measure_contribution(self, score: Score) -> Contribution | None:
        ablation = next((row for row in self.scores if row.model == score.ablation), None)
        if ablation is None or not math.isfinite(lead := self.rule.compute_lead(score, ablation)):
            return None
        gain = lead / abs(ablation.value) if ablation.value and not score.unused else 0.0
        values = (
            f"{self.metric} {format_number(score.value)} with it, and "
            f"{format_number(ablation.value)} for {ablation.model}"
        )
        effect: Effect = "none"
        if score.unused:
            text = f"the fitted model ({score.model}) makes no use of the {self.quantum_part}"
        elif lead <= self.rule.compute_margin(score, ablation):
            text = f"the {self.quantum_part} adds nothing: {values}"
        elif self.rule.is_ahead(score, ablation):
            effect = "gain"
            text = f"the {self.quantum_part} improves the score by {gain:.1%}: {values}"
        else:
            effect = "uncertain"
            text = f"the {self.quantum_part}'s gain of {gain:.1%} is not established: {values}"
        return Contribution(score.model, ablation.model, effect, gain, f"Ablation: {text}.")

    def get_roles(self, score: Score) -> list[str]:
        """Return what tables and plots state beside the row's name."""
        if not score.quantum:
            is_ablation = any(row.ablation == score.model for row in self.scores)
            return ["ablation"] if is_ablation else []
        roles = ["ideal limit"] if score.ideal else []
        contribution = self.measure_contribution(score)
        if score.unused:
            roles.append("unused")
        elif contribution is not None and contribution.effect == "none":
            roles.append("no gain")
        return roles

    def format_label(self, score: Score) -> str:
        roles = self.get_roles(score)
        return f"{score.model} ({', '.join(roles)})" if roles else score.model

    def to_dict(self) -> dict[str, Any]:
        rows = [
            {
                "model": score.model,
                "quantum": score.quantum,
                "value": score.value,
                "standard_error": score.standard_error,
                **score.details,
                "role": ", ".join(self.get_roles(score)),
            }
            for score in self.scores
        ]
        return {
            "title": self.title,
            "metric": self.metric,
            "scores": rows,
            "winner": self.winner.model,
            "tie": self.is_tie,
            "outcome": self.outcome,
            "tie_kind": self.tie_kind,
            "verdict": self.verdict,
            "contribution": self.contribution and vars(self.contribution),
            "repeats": self.winner.n_repeats,
            "notes": list(self.notes),
        }

    @cached_property
    def _quantum_contenders(self) -> list[Score]:
        scores = [score for score in self.ranking if score.quantum]
        return [score for score in scores if not score.ideal] or scores

    @cached_property
    def _classical_contenders(self) -> list[Score]:
        return [score for score in self.ranking if not score.quantum]

    @cached_property
    def _decision(self) -> Decision:
        return self.rule.decide(self._quantum_contenders, self._classical_contenders)

    def _describe_decision(self) -> str:
        leader = self._decision.leader
        opponent = self._decision.opponent
        finding = self._decision.finding
        if not math.isfinite(leader.value):
            return f"Undecided: no model has a finite {self.metric}."
        values = (
            f"{self.metric} {format_number(leader.value)} against "
            f"{format_number(opponent.value)} for {opponent.model}"
        )
        if not self.is_tie:
            return f"The {self.outcome} side wins: {leader.model}, with {values}."
        if finding is Finding.EQUIVALENT:
            is_absolute = self.rule.compute_margin(leader, opponent) == self.min_difference
            margin = f"{self.min_difference:.2g}" if is_absolute else f"{TIE_MARGIN:.0%}"
            return (
                f"A tie, the sides are equivalent: {leader.model} has {values}, and a difference "
                f"above {margin} is excluded."
            )
        reasons = {
            Finding.WIN: (
                "only in the ideal limit. Add finite shots for a verdict about a device"
                if leader.ideal
                else f"it makes no use of the {self.quantum_part}"
            ),
            Finding.SMALL_LEAD: f"the data cannot exclude that a model is {TIE_MARGIN:.0%} ahead",
            Finding.UNCERTAIN_LEAD: "the lead is within the noise of the held-out data and seeds",
            Finding.CONTRADICTED: f"the latter has the better {self.control_metric}",
            Finding.NO_OPPONENT: "no baseline has a finite score",
        }
        return f"A tie, undecided: {leader.model} has {values}, but {reasons[finding]}."

    def _repr_html_(self) -> str:
        """Render for a notebook. The CSS classes stop MathJax from parsing dollar signs."""
        frame = pd.DataFrame(self.to_dict()["scores"]).drop(columns=["quantum", "role"])
        frame["model"] = list(map(self.format_label, self.scores))
        frame = frame.rename(columns={"value": self.metric, "standard_error": "±"})
        table = frame.to_html(index=False, na_rep="", float_format="{:.4g}".format)
        lines = "".join(f"<p><b>{escape(line)}</b></p>" for line in self.verdict_lines)
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(self.title)}</p>{table}'
            f"{lines}{notes}</div>"
        )


class ComparisonResult:
    """The base of each family's result, which a notebook displays as its comparison."""

    comparison: Comparison

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.comparison.verdict}>"

    def _repr_html_(self) -> str:
        return self.comparison._repr_html_()
