import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import ketfit
from ketfit.cli import app
from ketfit.files.datasets.panel import read_panel

FAST = ["--qubits", 2, "--repeats", 1, "--max-series", 2]
STORES = ["007", "=1+1", "<b>$x$"]


def run_command(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def run_json(*arguments):
    result = run_command(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def create_table(n_months=44):
    """The rows of the stores alternate. An offer adds half of a store's level."""
    rng = np.random.default_rng(1)
    months = pd.date_range("2020-01-01", periods=n_months, freq="MS")
    is_offer = np.repeat(np.arange(n_months) % 5 == 1, 3) ^ (rng.random(3 * n_months) < 0.1)
    levels = np.tile([10, 100, 1000], n_months)
    return pd.DataFrame(
        {
            "month": months.repeat(3),
            "store": STORES * n_months,
            "sales": (levels * rng.normal(1 + 0.5 * is_offer, 0.01)).round(2),
            "event": np.where(is_offer, "offer", "ordinary"),
        }
    )


def write_table(table, path):
    table.to_csv(path, index=False)
    return path


@pytest.mark.filterwarnings("always:Series .new.. under 12 values")
def test_outputs_and_a_saved_panel(tmp_path):
    table = create_table()
    new_store = pd.DataFrame({"month": table["month"][[119]], "store": "new", "sales": 5.0})
    file = write_table(pd.concat([table[:120], new_store]), tmp_path / "sales.csv")
    model, csv, page = (tmp_path / name for name in ["m.ketfit", "f.csv", "f.html"])
    outputs = ["--save", model, "--output", csv, "--report", page, "--statistic", "mean"]
    result = run_json("forecast", file, "--id", "store", "--horizon", 2, *FAST, *outputs)
    assert (result["metric"], result["columns"]) == ("MASE", ["sales"])
    assert [series["id"] for series in result["series"]] == [*STORES, "new"]
    assert {tuple(series["times"]) for series in result["series"]} == {("2023-05-01", "2023-06-01")}
    assert result["series"][3]["model"] == "naive"
    assert result["series"][3]["upper"] == [None, None]
    means = [value for series in result["series"] for value in series["mean"]]
    assert list(pd.read_csv(csv)["forecast"]) == pytest.approx(means)
    assert "<b>$x$" not in page.read_text()
    assert run_json("predict", model)["forecast"] == pytest.approx(means)

    later = run_json("predict", model, write_table(table, file))
    assert "12 new row(s) of 3 series" in later["notes"][-1]
    assert later["month"][:2] == ["2023-09-01", "2023-10-01"]
    new_rows = table[120:]
    expected = ketfit.load(model).update(new_rows).forecast_frame(2)
    assert later["forecast"] == pytest.approx(list(expected["mean"]))

    table.loc[118, "sales"] += 1
    revised = run_command("predict", model, write_table(table, file))
    assert revised.exit_code == 2
    assert "row 120" in revised.stderr
    assert "revised" in revised.stderr


def test_future_rows_supply_covariates(tmp_path):
    table = create_table().assign(region="west")
    actual = table["sales"].to_numpy(copy=True).reshape(-1, 3)[-4:].T.ravel()
    table.loc[120:, "sales"] = np.nan
    file = write_table(table, tmp_path / "sales.csv")
    model = tmp_path / "m.ketfit"
    keys = ["--id", "region", "--id", "store", "--exog", "event"]
    result = run_json("forecast", file, *keys, *FAST, "--save", model)
    assert result["series"][0]["id"] == ["west", "007"]
    forecasts = [value for series in result["series"] for value in series["forecast"]]
    assert forecasts == pytest.approx(actual, rel=0.05)
    assert run_json("predict", model, file)["forecast"] == pytest.approx(forecasts)
    assert "needs its covariates" in run_command("predict", model).stderr


def test_rows_without_times_need_a_count_of_new_ones(tmp_path):
    table = create_table()[["store", "sales"]]
    file = write_table(table[:120], tmp_path / "sales.csv")
    model = tmp_path / "m.ketfit"
    result = run_command("forecast", file, "--id", "store", *FAST, "--save", model)
    assert "The median forecast of sales in 3 series" in result.stdout
    write_table(table[60:], file)
    assert "--new-rows" in run_command("predict", model, file).stderr
    later = run_json("predict", model, file, "--new-rows", 4)
    series = {key: rows["sales"].to_numpy() for key, rows in table[120:].groupby("store")}
    expected = ketfit.load(model).update(series).forecast_frame()
    assert later["row"] == [45] * 3
    assert later["forecast"] == pytest.approx(list(expected["median"]))


def test_a_panel_from_python_with_numeric_ids(tmp_path):
    table = create_table().assign(store=[1, 2, 3] * 44)
    template = ketfit.ReservoirForecaster(n_candidates=0, random_state=0)
    model = ketfit.PanelForecaster(
        template, id_column="store", time_column="month", target_column="sales"
    )
    ketfit.save(model.fit(table[:120]), tmp_path / "m.ketfit")
    file = write_table(table.rename(columns=str.upper), tmp_path / "sales.csv")
    later = run_json("predict", tmp_path / "m.ketfit", file)
    assert later["store"] == [1, 2, 3]
    expected = model.update(table[120:]).forecast_frame()
    assert later["forecast"] == pytest.approx(list(expected["median"]))


def test_a_stray_spelling_does_not_split_a_series(tmp_path):
    table = create_table().assign(store=["North", "South", "NA"] * 44)
    table.loc[[6, 7], "store"] = ["NORTH", "South."]
    frame = read_panel(write_table(table, tmp_path / "sales.csv"), ["store"]).frame
    assert frame["store"].value_counts().to_dict() == {"North": 44, "South": 44, "NA": 44}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--column", "sales"], "tells them apart with ketfit forecast --id"),
        (["--id", "event"], "occurs twice in the series 'ordinary'"),
        (["--id", "store", "--column", "sales", "--column", "event"], "one --column"),
        (["--id", "store", "--column", "store"], "'store' is named twice"),
        (["--id", "shop"], "no column 'shop'"),
        (["--id", "store", "--exog", "event"], "add future rows with an empty value"),
    ],
)
def test_bad_arguments_name_the_remedy(tmp_path, arguments, message):
    result = run_command("forecast", write_table(create_table(), tmp_path / "s.csv"), *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
