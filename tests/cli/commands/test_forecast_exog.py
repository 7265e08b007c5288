"""Covariates, seasons and the statistic, in ``ketfit forecast`` and ``ketfit predict``."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import ketfit
from ketfit.cli import app
from ketfit.files.models.archive import load_with_context
from ketfit.report.forecast import plot_forecast, plot_horizon_errors

QUICK = ["--max-updates", 0, "--repeats", 1, "--qubits", 2]
EXOG = ["--column", "demand", "--exog", "price", "--exog", "holiday"]
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "date": pd.date_range("2021-03-01", periods=150),
        "price": RNG.normal(8, 1, 150).round(2),
        "holiday": np.where(RNG.random(150) < 0.2, "yes", "no"),
    }
)
TABLE["demand"] = (
    np.resize([0, 1, 2, 3, 4, 9, 12], 150)
    + (80 - 4 * TABLE["price"] - 10 * (TABLE["holiday"] == "yes"))
    + RNG.normal(0, 0.2, 150)
).round(3)


def run_command(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def run_json(*arguments):
    result = run_command(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def write_table(path, rows, n_observed):
    TABLE.assign(demand=TABLE["demand"][:n_observed]).iloc[rows].to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exog")
    file = write_table(directory / "old.csv", slice(135), 130)
    outputs = ["--save", directory / "model.ketfit", "--output", directory / "forecast.csv"]
    outputs += ["--report", directory / "report.html", "--statistic", "mean"]
    return directory, run_json("forecast", file, *EXOG, *QUICK, *outputs)


def test_covariates_take_effect(fitted):
    assert_allclose(fitted[1]["forecast"], TABLE["demand"][130:135], atol=1.5)
    assert fitted[1]["seasons"] == [7]


def test_every_output_states_the_statistic_and_the_inputs(fitted):
    directory, result = fitted
    assert result["times"] == TABLE["date"][130:135].astype(str).tolist()
    assert (result["statistic"], result["covariates"]) == ("mean", ["price", "holiday"])
    assert result["forecast"] == result["mean"]
    table = pd.read_csv(directory / "forecast.csv")
    assert list(table) == ["date", "forecast", "lower", "upper", "median", "mean", "statistic"]
    assert_allclose(table["median"], result["median"])
    assert set(table["statistic"]) == {"mean"}
    html = (directory / "report.html").read_text()
    for text in ("mean forecast of demand", "Seasons of demand: ", "Covariates: price, holiday."):
        assert text in html


def test_predict_repeats_the_forecast_and_follows_new_rows(fitted, tmp_path):
    directory, result = fitted
    path = directory / "model.ketfit"
    repeated = run_json("predict", path, directory / "old.csv")
    assert (repeated["forecast"], repeated["date"]) == (result["mean"], result["times"])
    median = run_json("predict", path, directory / "old.csv", "--statistic", "median")
    assert median["forecast"] == result["median"]

    file = write_table(tmp_path / "new.csv", np.delete(np.arange(125, 150), 8), 142)
    actual = run_json("predict", path, file, "--horizon", 6)
    exog = np.column_stack([TABLE["price"], TABLE["holiday"] == "yes"])
    exog[133] = (exog[132] + exog[134]) / 2
    new_values = TABLE[["demand"]].mask(TABLE.index.to_series() == 133).to_numpy()[130:142]
    model = ketfit.load(path).update(new_values, exog=exog[130:142])
    assert_allclose(
        actual["forecast"], model.forecast(6, exog=exog[142:148], statistic="mean").flat
    )
    assert actual["date"][0] == "2021-07-21"
    assert "needs a FILE" in run_command("predict", path).stderr


def test_the_context_must_fit_the_model(fitted, tmp_path):
    model, context = load_with_context(fitted[0] / "model.ketfit")
    for change in ({"exog": context["exog"][:1]}, {"statistic": "mode"}):
        ketfit.save(model, tmp_path / "model.ketfit", context | change)
        with pytest.raises(ValueError, match=rf"context\.{min(change)}"):
            ketfit.load(tmp_path / "model.ketfit")
    ketfit.save(model, tmp_path / "model.ketfit", {"statistic": "the caller's own"})
    assert load_with_context(tmp_path / "model.ketfit").context == {"statistic": "the caller's own"}


@pytest.mark.parametrize("is_dated", [True, False])
def test_predict_with_a_model_from_python(is_dated, tmp_path):
    table = TABLE.set_index("date") if is_dated else TABLE
    exog = table[["price", "holiday"]].assign(holiday=table["holiday"] == "yes")
    model = ketfit.ReservoirForecaster(n_candidates=0, random_state=0)
    ketfit.save(model.fit(table["demand"][:130], exog=exog[:130]), tmp_path / "model.ketfit")
    rows = exog.assign(demand=table["demand"][:140])
    rows[100 if is_dated else 130 :].to_csv(tmp_path / "new.csv", index=is_dated)
    actual = run_json("predict", tmp_path / "model.ketfit", tmp_path / "new.csv")
    model.update(table["demand"][130:140], exog=exog[130:140])
    assert_allclose(actual["forecast"], model.forecast(10, exog=exog[140:]))
    if is_dated:
        assert actual["date"][0] == "2021-07-19"


def test_skewed_counts_show_both_statistics(tmp_path):
    rng = np.random.default_rng(0)
    counts = rng.poisson(6, 120) * (rng.random(120) < 0.3)
    pd.DataFrame({"sales": counts}).to_csv(tmp_path / "a.csv", index=False)
    arguments = ["--horizon", 3, "--season", 4, "--season", 12]
    lines = run_command("forecast", tmp_path / "a.csv", *arguments, *QUICK).stdout.splitlines()
    assert "Seasons of sales: 4 and 12 steps." in lines
    assert any("median forecast of sales" in line for line in lines)
    assert ["row", "forecast", "lower", "upper", "mean"] in [line.split() for line in lines]

    result = ketfit.reservoir.compare(counts, 3, max_updates=0, repeats=1, n_qubits=2)
    left, right = Figure().subplots(1, 2)
    plot_forecast(left, result)
    assert_allclose(left.lines[-1].get_ydata()[1:], result.mean[:, 0])
    assert [line.get_label().split()[0] for line in left.lines[-2:]] == ["median", "its"]
    for errors in result.horizon_errors.values():
        errors[:] = [2.0, 2.001, 2.0]
    plot_horizon_errors(right, result)
    assert right.get_ylim()[0] == 0
    assert right.get_ylim()[1] > 2.05
