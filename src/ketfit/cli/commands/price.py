"""``ketfit price``."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option
lazy import numpy as np

from ketfit.cli import options
from ketfit.cli.file_options import add_file_options
from ketfit.cli.runtime import guard_command, save_model, show_progress_bar, write_report
from ketfit.files.output import write_atomically
from ketfit.files.tables.file_format import FileFormat
lazy from ketfit._core.validation import check_number
lazy from ketfit.cli.contracts import Contract, ContractOptions
lazy from ketfit.cli.portfolio_risk import estimate_portfolio_risk
lazy from ketfit.files.datasets.returns import read_returns
lazy from ketfit.hardware import to_qasm
lazy from ketfit.loading import GaussianLoader, compare_pricing
lazy from ketfit.report.pricing import PricingReport

_OPTION = "The option"
_MARKET = "The market"
_DATA = "What the columns hold (detected unless given)"
_N_STEPS = 2


@add_file_options
def run_price(
    file: options.File,
    column: Annotated[
        list[str] | None, Option(help="An asset's prices or returns. Repeat it for a basket.")
    ] = None,
    strike: Annotated[
        list[float] | None,
        Option(
            help="In the units of --spot. Give it twice for a spread.",
            show_default="at the money",
            rich_help_panel=_OPTION,
        ),
    ] = None,
    kind: Annotated[
        Literal["call", "put", "digital-call", "digital-put"],
        Option(help="A digital option pays 1.", rich_help_panel=_OPTION),
    ] = "call",
    weights: Annotated[
        list[str] | None,
        Option(
            help="The units of each asset, such as 0.6,0.4 or 1,-1.",
            show_default="equal, with sum 1",
            rich_help_panel=_OPTION,
        ),
    ] = None,
    maturity: Annotated[float, Option(help="In years.", rich_help_panel=_OPTION)] = 1.0,
    dates: Annotated[
        int | None,
        Option(
            min=1,
            help="Evenly spaced dates that an Asian option averages, or a barrier is tested at.",
            show_default="1, or 12 with --barrier",
            rich_help_panel=_OPTION,
        ),
    ] = None,
    barrier: Annotated[
        list[float] | None,
        Option(help="A level above or below the spot, or one of each.", rich_help_panel=_OPTION),
    ] = None,
    knock: Annotated[
        Literal["out", "in"],
        Option(help="Whether the barrier cancels or activates it.", rich_help_panel=_OPTION),
    ] = "out",
    spot: Annotated[
        list[str] | None,
        Option(
            help=f"Today's price, or last for the file's newest prices. {options.REPEAT_HINT}",
            show_default="100",
            rich_help_panel=_MARKET,
        ),
    ] = None,
    rate: Annotated[
        float, Option(help="Continuously compounded: 0.03 is 3%.", rich_help_panel=_MARKET)
    ] = 0.0,
    dividend: Annotated[
        list[float] | None,
        Option(
            help=f"The dividend yield: 0.02 is 2%. {options.REPEAT_HINT}", rich_help_panel=_MARKET
        ),
    ] = None,
    volatility: Annotated[
        list[float] | None,
        Option(
            help=f"For the price, such as an implied one: 0.2 is 20%. {options.REPEAT_HINT}",
            show_default="the file's",
            rich_help_panel=_MARKET,
        ),
    ] = None,
    quantity: Annotated[
        Literal["prices", "returns", "log-returns"] | None,
        Option("--input", help="Returns are simple ones: 0.01 is 1%.", rich_help_panel=_DATA),
    ] = None,
    percent: Annotated[
        bool, Option("--percent", help="Returns, in which 1.5 is 1.5%.", rich_help_panel=_DATA)
    ] = False,
    periods_per_year: Annotated[
        float | None, Option(help="Rows in a year: 252 without dates.", rich_help_panel=_DATA)
    ] = None,
    date_column: Annotated[
        str | None,
        Option(help="The column of dates, or none to use the row order.", rich_help_panel=_DATA),
    ] = None,
    level: Annotated[float, Option(min=0.5, max=0.9999, help="Of VaR and CVaR.")] = 0.99,
    qubits: Annotated[
        int | None,
        Option(min=2, max=12, help="For each asset and date.", show_default="by the bias"),
    ] = None,
    precision: Annotated[
        float | None,
        Option(help="The half-width of the price's 95% interval.", show_default="0.1% of it"),
    ] = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
    output: options.Output = None,
    plot: options.Plot = None,
    save: options.Save = None,
    html_report: options.HtmlReport = None,
    qasm: Annotated[
        Path | None,
        Option(help="Write the price's whole circuit as OpenQASM 3.", rich_help_panel="Results"),
    ] = None,
    *,
    file_format: FileFormat,
) -> None:
    """Price an option and estimate VaR by amplitude estimation, beside Sobol Monte Carlo."""
    with guard_command([file], [output, save, html_report, qasm], plot):
        for option, value in [("--periods-per-year", periods_per_year), ("--precision", precision)]:
            if value is not None and check_number(option, value) <= 0:
                raise ValueError(f"{option} must be above 0, got {value:g}.")
        returns = read_returns(
            file,
            column or (),
            quantity=quantity,
            is_percent=percent,
            periods_per_year=periods_per_year,
            date_column=date_column,
            file_format=file_format,
        )
        contract_options = ContractOptions(
            strike=strike or [],
            kind=kind,
            weights=weights or [],
            spot=spot or [],
            volatility=volatility or [],
            dividend=dividend or [],
            maturity=maturity,
            rate=rate,
            dates=dates,
            barrier=barrier or [],
            knock=knock,
        )
        contract = Contract.from_options(contract_options, returns)
        simple_returns = np.expm1(returns.log_returns)
        positions = contract.weights * contract.spots
        with show_progress_bar() as progress:
            progress("Pricing", 0, _N_STEPS)
            loader = GaussianLoader(qubits, random_state=seed)
            loader.fit_density(contract.model_log_prices())
            comparison = compare_pricing(
                loader, **contract.get_pricing_arguments(), precision=precision
            )
            progress("Estimating VaR and CVaR", 1, _N_STEPS)
            risk = estimate_portfolio_risk(simple_returns, positions, level, qubits, seed)
        save_model(save, comparison.price.loader, returns.file_format)
        if qasm:
            with write_atomically(qasm) as temporary_path:
                temporary_path.write_text(to_qasm(comparison.price.circuit), "utf-8")
        report = PricingReport(
            comparison,
            risk,
            returns,
            historical_losses=-simple_returns @ positions,
            terms=vars(contract),
            description=contract.describe_terms(returns),
        )
        write_report(report, seed, as_json, output, plot, html_report)
