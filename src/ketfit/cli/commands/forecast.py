"""``ketfit forecast``."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ketfit.cli import options
from ketfit.cli.file_options import add_file_options
from ketfit.cli.runtime import guard_command, save_model, show_progress_bar, write_report
from ketfit.files.tables.file_format import FileFormat
lazy from ketfit.cli.panel_prediction import extract_panel_tails
lazy from ketfit.files.datasets.continuation import extract_tail
lazy from ketfit.files.datasets.covariates import read_series_with_exog
lazy from ketfit.files.datasets.panel import PanelTable, read_panel
lazy from ketfit.report.forecast import ForecastReport
lazy from ketfit.report.panel import PanelReport
lazy from ketfit.reservoir import compare, compare_panel
lazy from ketfit.reservoir.estimators.forecaster import DEFAULT_MAX_UPDATES, suggest_seasons


@add_file_options
def run_forecast(
    file: options.File,
    column: Annotated[
        list[str] | None,
        typer.Option(help="The column to forecast. Repeat it to forecast several together."),
    ] = None,
    id_columns: Annotated[
        list[str] | None,
        typer.Option(
            "--id",
            help="The column that names each row's series, in a file of many. Repeat it for a "
            "compound key.",
        ),
    ] = None,
    max_series: Annotated[
        int, typer.Option(min=2, help="With --id, backtest a sample of at most this many series.")
    ] = 100,
    exog: Annotated[
        list[str] | None,
        typer.Option(
            help="A column that is known in advance, such as a price or a holiday. Future rows "
            "hold it and leave the forecast column empty. It can be repeated."
        ),
    ] = None,
    horizon: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="How many steps to forecast.",
            show_default="1, or the future rows of --exog",
        ),
    ] = None,
    date_column: Annotated[
        str | None, typer.Option(help="The column of dates, or none to use the row order.")
    ] = None,
    season: Annotated[
        list[int] | None,
        typer.Option(
            min=1, help="Steps in a season, or 1 for none. Up to three. Detected if not given."
        ),
    ] = None,
    statistic: Annotated[
        Literal["median", "mean"],
        typer.Option(help="What the forecast column holds. Means can be summed over steps."),
    ] = "median",
    level: Annotated[float, typer.Option(help="Coverage of the prediction interval.")] = 0.9,
    shots: options.Shots = 10_000,
    backend: Annotated[
        str | None,
        typer.Option(
            help="Train, score and price the circuit on this fake IBM backend, such as fez "
            "(needs the ibm extra)."
        ),
    ] = None,
    max_updates: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="The limit on the circuit's training. 0 omits it and the GRU.",
            show_default="300, or 0 with --id unless the circuit is asked for",
        ),
    ] = None,
    model: Annotated[
        Literal["exact", "circuit"] | None,
        typer.Option(
            help="The quantum model that forecasts and is saved: the exact reservoir, or the "
            "trained circuit, which is the default with --backend."
        ),
    ] = None,
    rival: Annotated[
        list[str] | None, typer.Option(help="Also train an rnn, lstm or gru. It can be repeated.")
    ] = None,
    qubits: Annotated[int, typer.Option(min=2, help="Qubits in each untrained reservoir.")] = 4,
    device: options.Device = "cpu",
    repeats: options.Repeats = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
    output: options.Output = None,
    plot: options.Plot = None,
    save: options.Save = None,
    html_report: options.HtmlReport = None,
    *,
    file_format: FileFormat,
) -> None:
    """Forecast a time series with a quantum reservoir, beside classical baselines."""
    settings: dict[str, Any] = {
        "season": season or None,
        "level": level,
        "statistic": statistic,
        "shots": shots,
        "backend": backend,
        "model": model,
        "rivals": rival or (),
        "n_qubits": qubits,
        "device": device,
        "repeats": repeats,
        "random_state": seed,
    }
    with guard_command([file], [output, save, html_report], plot):
        if id_columns:
            panel = read_panel(file, id_columns, column or (), exog or (), date_column, file_format)
            settings |= {"max_series": max_series, "max_updates": max_updates}
            panel_report = _forecast_panel(panel, horizon, save, settings)
            write_report(panel_report, seed, as_json, output, plot, html_report)
            return
        series, encoded_exog = read_series_with_exog(
            file, column or (), exog or (), date_column, file_format, horizon
        )
        horizon = encoded_exog.horizon if encoded_exog else (horizon or 1)
        covariates = encoded_exog.covariates if encoded_exog else []
        with show_progress_bar() as progress:
            result = compare(
                series.values,
                horizon,
                observed=series.observed,
                exog=encoded_exog.features if encoded_exog else None,
                usual_season=suggest_seasons(series.calendar.grid) or None,
                max_updates=DEFAULT_MAX_UPDATES if max_updates is None else max_updates,
                progress=progress,
                **settings,
            )
        tail = extract_tail(series, date_column)
        save_model(
            save,
            result.forecaster,
            series.file_format,
            columns=series.names,
            tail=tail,
            horizon=horizon,
            level=level,
            statistic=statistic,
            exog=covariates,
        )
        times = series.get_times(0, len(series.values) + horizon).rename(series.time_name)
        exog_names = [str(covariate["name"]) for covariate in covariates]
        report = ForecastReport(result, series.names, times, series.notes, exog_names)
        write_report(report, seed, as_json, output, plot, html_report)


def _forecast_panel(
    panel: PanelTable, horizon: int | None, save: Path | None, settings: dict[str, Any]
) -> PanelReport:
    layout = panel.layout
    horizon = horizon or (panel.count_future_rows() if layout.exog_columns else 1) or 1
    with show_progress_bar() as progress:
        result = compare_panel(
            panel.frame,
            horizon,
            id_column=layout.id_columns,
            time_column=layout.time_column,
            target_column=layout.target_column,
            exog_columns=layout.exog_columns,
            progress=progress,
            **settings,
        )
    if save:
        context = {
            "reading": panel.reading,
            "statistic": result.statistic,
            "tails": extract_panel_tails(result.forecaster, panel),
        }
        file_format = panel.table.get_resolved_format()
        save_model(
            save, result.forecaster, file_format, panel=context, horizon=horizon, level=result.level
        )
    covariates = [str(covariate["name"]) for covariate in panel.reading["covariates"]]
    return PanelReport(result, panel.table.notes, covariates)
