from collections import Counter

import numpy as np
import pytest

from ketfit.evaluation.comparison import Comparison
from ketfit.evaluation.scores import Score, combine_scores

MARKUP = "<script>[bold]$x_{$"


def build_score(model, value, deviation=0.0, seed_offsets=(0, 0, 0), details=None, **fields):
    """Return a score over three seeds. It is quantum unless its name starts with "baseline"."""
    noise = np.random.default_rng(list(model.encode())).normal(size=20)
    folds = deviation * (noise - noise.mean())
    is_quantum = not model.startswith("baseline")
    scores = [
        Score(model, is_quantum, value + offset, value + offset + folds, details or {}, **fields)
        for offset in seed_offsets
    ]
    return combine_scores(scores, overlap=1)


def compare_scores(*scores, **fields):
    return Comparison("title", "MAE", scores, **fields)


@pytest.mark.parametrize(
    ("value", "deviation", "outcome", "tie_kind"),
    [
        (4000, 10, "quantum", None),
        (4700, 10, "classical", None),
        (4340, 0.1, "tie", "equivalent"),
        (4340, 500, "tie", "undecided"),
        (4200, 2000, "tie", "undecided"),
    ],
)
def test_outcome_follows_the_size_and_the_certainty_of_the_lead(
    value, deviation, outcome, tie_kind
):
    result = compare_scores(build_score("model", value, deviation), build_score("baseline", 4343))
    assert (result.to_dict()["outcome"], result.to_dict()["tie_kind"]) == (outcome, tie_kind)
    assert (tie_kind or f"The {outcome} side wins") in result.verdict


def test_higher_can_be_better():
    scores = build_score("model", 0.9, 0.01), build_score("baseline", 0.8)
    assert compare_scores(*scores, lower_is_better=False).outcome == "quantum"


def test_variation_over_seeds_leaves_a_lead_undecided():
    baseline = build_score("baseline", 1)
    assert compare_scores(build_score("model", 0.9, 0.01), baseline).outcome == "quantum"
    unstable = build_score("model", 0.9, 0.01, seed_offsets=(-0.2, 0, 0.2))
    assert compare_scores(unstable, baseline).tie_kind == "undecided"


def test_model_that_diverges_on_one_seed_still_loses():
    unstable = build_score("model", 5, 0.1, seed_offsets=(0, 20, 3000))
    assert compare_scores(unstable, build_score("baseline", 1, 0.1)).outcome == "classical"


def test_one_seed_is_stated():
    scores = [build_score(*row, 0.1, seed_offsets=[0]) for row in [("model", 1), ("baseline", 2)]]
    assert compare_scores(*scores).verdict.endswith("This rests on one seed.")


def test_ideal_row_never_decides_for_the_quantum_side():
    exact = build_score("exact", 1, 0.01, ideal=True)
    result = compare_scores(exact, build_score("shots", 3, 0.01), build_score("baseline", 2))
    assert (result.outcome, result.rival.model) == ("classical", "shots")
    assert result.format_label(exact) == "exact (ideal limit)"
    assert compare_scores(exact, build_score("baseline", 0.5)).outcome == "classical"
    result = compare_scores(exact, build_score("baseline", 2))
    assert result.outcome == "tie"
    assert "only in the ideal limit" in result.verdict


@pytest.mark.parametrize("invalid", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("lower_is_better", [True, False])
def test_score_that_is_not_finite_never_wins(invalid, lower_is_better):
    def get_outcome(*rows):
        result = compare_scores(
            *(build_score(*row) for row in rows), lower_is_better=lower_is_better
        )
        assert result.verdict
        assert np.isfinite(result.winner.value) or not np.isfinite([v for _, v in rows]).any()
        return result.outcome

    assert get_outcome(("model", invalid), ("baseline", 1)) == "classical"
    assert get_outcome(("model", 1), ("baseline", invalid)) == "tie"
    assert get_outcome(("model", invalid), ("baseline", invalid)) == "tie"
    expected = "quantum" if lower_is_better else "classical"
    assert get_outcome(("baseline 1", invalid), ("model", 1), ("baseline 2", 2)) == expected


def test_quantum_row_must_be_ahead_of_every_baseline():
    scores = (
        build_score("model", 1),
        build_score("baseline 1", 1.1),
        build_score("baseline 2", 1.2, 2),
    )
    result = compare_scores(*scores)
    assert result.tie_kind == "undecided"
    assert "baseline 2" in result.verdict


@pytest.mark.parametrize(("n_quantum", "n_baselines"), [(1, 1), (1, 12), (12, 1)])
def test_equal_models_rarely_win(n_quantum, n_baselines):
    rng = np.random.default_rng(0)
    outcomes = Counter()
    for _ in range(300):
        scores = []
        for index in range(n_quantum + n_baselines):
            table = 10 + rng.normal(size=20) + 0.2 * rng.normal(size=(3, 1))
            repeats = [Score(str(index), index < n_quantum, row.mean(), row) for row in table]
            scores.append(combine_scores(repeats, overlap=1))
        outcomes[compare_scores(*scores).outcome] += 1
    assert max(outcomes["quantum"], outcomes["classical"]) <= 0.04 * 300


def test_selection_among_settings_raises_the_threshold():
    def get_outcome(n_candidates):
        model = build_score("model", 9.3, 1, n_candidates=n_candidates)
        return compare_scores(model, build_score("baseline", 10)).outcome

    assert (get_outcome(1), get_outcome(1000)) == ("quantum", "tie")


def test_floors_apply_near_zero_and_to_few_rows():
    scores = build_score("model", 3e-16), build_score("baseline", 1e-15)
    assert compare_scores(*scores, min_difference=1e-9).tie_kind == "equivalent"
    scores = build_score("model", 1), build_score("baseline", 1)
    assert compare_scores(*scores, min_standard_error=1 / 37).tie_kind == "undecided"


@pytest.mark.parametrize(("value", "auc", "outcome"), [(0.6, 0.7, "tie"), (0.6, 0.9, "quantum")])
def test_control_metric_overrules_a_lead(value, auc, outcome):
    scores = (
        build_score("model", value, details={"AUC": auc}),
        build_score("baseline", 0.5, details={"AUC": 0.9}),
        build_score("baseline without AUC", 0.5, details={"AUC": None}),
    )
    assert compare_scores(*scores, lower_is_better=False, control_metric="AUC").outcome == outcome


@pytest.mark.parametrize(
    ("value", "deviation", "unused", "effect"),
    [
        (1, 0.1, False, "gain"),
        (1.8, 2, False, "uncertain"),
        (1.99, 0, False, "none"),
        (3, 0.1, False, "none"),
        (1, 0.1, True, "none"),
    ],
)
def test_ablation_states_the_contribution(value, deviation, unused, effect):
    model = build_score("model", value, deviation, ablation="baseline", unused=unused)
    result = compare_scores(model, build_score("baseline", 2), quantum_part="reservoir")
    assert result.to_dict()["contribution"]["effect"] == effect
    assert result.contribution.gain == pytest.approx(0 if unused else 1 - value / 2)
    assert (result.outcome == "quantum") == (effect == "gain")
    assert ("The reservoir contributes nothing." in result.verdict) == (effect == "none")
    assert bool(result.get_roles(model)) == (effect == "none")


def test_html_is_escaped():
    html = compare_scores(build_score(MARKUP, 1), build_score("baseline", 2))._repr_html_()
    assert html.count("&lt;script&gt;[bold]$x_{$") == 2
    assert "<script" not in html
