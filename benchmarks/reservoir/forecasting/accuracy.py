"""Errors and interval coverage on real series, beside statsforecast and the ablation."""

import numpy as np
import pandas as pd

from benchmarks.reservoir.forecasting.catalogue import (
    load_cases,
    load_index_closes,
    load_named_cases,
)
from benchmarks.reservoir.forecasting.output import print_header, print_row
from benchmarks.reservoir.forecasting.peers import PEER_MODELS
from ketfit import EchoStateNetwork, ReservoirForecaster

LEVEL = 0.9
SEEDS = range(3)
# Each sets parameters of the default forecaster. The network has as many features as the reservoir.
ABLATIONS = {
    "No reservoir": {"n_candidates": 0},
    "Echo state network": {"reservoir": EchoStateNetwork(100)},
}
INDEX_HORIZON = 10
INDEX_TRAINING_YEARS = 5


def forecast_case(case, seed, **parameters):
    """Run ketfit, given only the horizon and the calendar's seasons, in the peers' format."""
    horizon = len(case.test)
    past, future = (None, None) if case.exog is None else np.split(case.exog, [len(case.train)])
    model = ReservoirForecaster(
        horizon=horizon, usual_season=case.seasons or None, random_state=seed, **parameters
    ).fit(case.train, exog=past)
    frame = model.forecast_frame(horizon, LEVEL, exog=future)
    result = {name: frame[name].to_numpy() for name in ["mean", "lower", "upper"]}
    weight = model.reservoir_weight_
    return result | {"forecast": frame["median"].to_numpy(), "uses_reservoir": weight > 0}


def score_forecast(case, result):
    observed_mask = ~np.isnan(case.test)
    actual = case.test[observed_mask]
    forecast, mean, lower, upper = (
        np.asarray(result.get(key, result["forecast"]))[observed_mask]
        for key in ["forecast", "mean", "lower", "upper"]
    )
    error = np.abs(forecast - actual).mean()
    excess = np.maximum(lower - actual, 0) + np.maximum(actual - upper, 0)
    return {
        "MAE": error,
        "MASE": error / case.scale,
        "scaled RMSE": np.sqrt(np.mean((mean - actual) ** 2)) / case.scale,
        "coverage": np.mean((lower <= actual) & (actual <= upper)),
        "MSIS": np.mean(upper - lower + 2 / (1 - LEVEL) * excess) / case.scale,
        "failed": result.get("failure") is not None,
        "uses_reservoir": result.get("uses_reservoir", False),
    }


def score_cases(cases, peers):
    """Return one row of scores for each case, model and seed."""
    rows = []
    for case in cases:
        results = [("ketfit", seed, forecast_case(case, seed)) for seed in SEEDS]
        results += [(name, 0, forecast_case(case, 0, **ABLATIONS[name])) for name in ABLATIONS]
        results += [(name, 0, peers.forecast_case(name, case)) for name in PEER_MODELS]
        labels = {"group": case.group, "series": case.series_name, "case": case.name}
        rows += [
            labels | {"model": model, "seed": seed} | score_forecast(case, result)
            for model, seed, result in results
        ]
    return pd.DataFrame(rows)


def print_errors(groups, metric):
    """ketfit's error is the mean over its seeds. The ablations have the first seed."""
    others = [*ABLATIONS, *PEER_MODELS]
    titles = ["Series", "Origins", "ketfit", "Range of seeds", *others]
    print_header(metric, *titles, "ketfit / best peer", "Reservoir used")
    for group, scores in groups.items():
        errors = scores.groupby("model")[metric].mean()
        own_scores = scores[scores["model"] == "ketfit"]
        seed_errors = own_scores.groupby("seed")[metric].mean()
        print_row(
            group,
            scores["series"].nunique(),
            scores["case"].nunique(),
            f"{errors['ketfit']:.4g}",
            f"{seed_errors.min():.4g} to {seed_errors.max():.4g}",
            *(f"{errors[name]:.4g}" for name in others),
            f"{errors['ketfit'] / errors[PEER_MODELS].min():.3f}",
            f"{own_scores['uses_reservoir'].mean():.0%}",
        )


def print_intervals(groups):
    models = ["ketfit", *PEER_MODELS]
    print_header(f"Coverage of {LEVEL:.0%} intervals (mean scaled interval score)", *models)
    for group, scores in groups.items():
        means = scores.groupby("model")[["coverage", "MSIS"]].mean().loc[models]
        print_row(group, *(f"{row.coverage:.1%} ({row.MSIS:.3g})" for row in means.itertuples()))


def score_groups(split, selected_groups, peers):
    """Every origin has the same weight. MASE favors the median, so the mean is scored by RMSE."""
    cases = [c for c in load_cases(split) if not selected_groups or c.group in selected_groups]
    scores = score_cases(cases, peers)
    groups = dict(list(scores.groupby("group", sort=False))) | {"all": scores}
    print_errors(groups, "MASE")
    print_errors(groups, "scaled RMSE")
    print_intervals(groups)
    failure_counts = scores.groupby("model")["failed"].sum()[PEER_MODELS].to_dict()
    print(f"\nFailed fits, replaced by the naive forecast: {failure_counts}")


def score_named_series(peers):
    groups = {name: score_cases(cases, peers) for name, cases in load_named_cases().items()}
    print_errors(groups, "MAE")


def score_index_coverage(split):
    """The forecaster is fitted once, on the first years. Only its intervals can then adapt."""
    for name, closes in load_index_closes(split).items():
        is_training = closes.index.year < closes.index.year[0] + INDEX_TRAINING_YEARS
        train, later = closes[is_training].to_numpy(), closes[~is_training].to_numpy()
        model = ReservoirForecaster(horizon=INDEX_HORIZON, random_state=0).fit(train)
        origins = np.arange(len(later) - INDEX_HORIZON + 1)
        lower, upper = model.backtest_interval(later, INDEX_HORIZON, origins, LEVEL)
        actual = later[origins[:, None] + np.arange(INDEX_HORIZON)]
        covered = pd.DataFrame((lower <= actual) & (actual <= upper))[[0, INDEX_HORIZON - 1]]
        by_year = covered.groupby(closes.index.year[~is_training][origins]).mean()
        print_header(f"{name}, coverage", "1 step ahead", f"{INDEX_HORIZON} steps ahead")
        summary = pd.DataFrame({"lowest": by_year.min(), "all": covered.mean()}).T
        for label, *coverages in pd.concat([by_year, summary]).itertuples():
            print_row(label, *(f"{coverage:.1%}" for coverage in coverages))
