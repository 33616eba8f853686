from pathlib import Path
from typing import Any

import click

import gpustat
from gpustat._cli import _options, _outputs
from gpustat.io._files.write import write_figure, write_table

_TABLES = "parameters", "components", "forecasts"
_TRENDS = "level", "linear", "smooth", "constant"
# The steps in the season of a calendar, by the most days that one of its steps can take.
_SEASONS = {1 / 48: 48, 1 / 24: 24, 7: 365.25 / 7, 17: 24, 31: 12, 92: 4, 184: 2}


@click.command()
@click.argument("data", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@_options.sheet
@_options.decimal
@click.option(
    "--date", "--time", "date", metavar="COLUMN", help="The column of dates, if it is not evident."
)
@click.option("--series", metavar="COLUMN", help="The column of ids in a long table.")
@click.option(
    "--value", "--values", "values", metavar="COLUMN", multiple=True, help="Read only these values."
)
@click.option("--day-first/--month-first", default=None, help="How to read 02/03/2020.")
@click.option("--arima", metavar="p,d,q[,P,D,Q,s]", multiple=True, help="An ARIMA model.")
@click.option(
    "--trend", type=click.Choice(_TRENDS, False), multiple=True, help="A structural model."
)
@click.option("--seasonal", metavar="PERIOD[:HARMONICS]", multiple=True, help="A seasonal for it.")
@click.option("--cycle", is_flag=True, help="A damped cycle for it.")
@click.option("--steps", type=click.IntRange(1), default=12, help="To forecast.")
@click.option(
    "--level",
    type=click.FloatRange(0, 1, True, True),
    default=0.95,
    help="Of the forecasts' intervals.",
)
@_outputs.plot("A PNG, SVG or PDF file for the first series.")
@_outputs.folder(*_TABLES)
@_options.scheduler
@_options.settings
def kalman(
    data: Path,
    arima: tuple[str, ...],
    trend: tuple[str, ...],
    seasonal: tuple[str, ...],
    cycle: bool,
    steps: int,
    level: float,
    plot: Path | None,
    out: Path | None,
    **columns: Any,
) -> int:
    """Fit and forecast every series of a table.

    DATA is wide, or long (id, date, value). Given several models, each series chooses by AICc. The
    default ones are a level and a linear trend, with and without the calendar's seasonal. The exit
    status is 1 if a series has no fit.
    """
    candidates = [*map(_arima, arima)]
    if trend or seasonal or cycle:
        seasonals = list(map(_seasonal, seasonal))
        candidates += [
            gpustat.kalman.Structural(kind, seasonals, cycle) for kind in trend or _TRENDS[:2]
        ]
    y = gpustat.io.read_series(data, **columns)
    candidates = candidates or _defaults(y.index)
    first, last = y.index[[0, -1]].astype(str)
    click.echo(
        f"{y.shape[1]:,} series of {len(y):,} steps, {first} to {last}; {y.isna().sum().sum():,} "
        f"values missing\nModels: {'; '.join(map(repr, candidates))}\n"
    )
    selection = gpustat.kalman.fit(candidates, y)
    forecast = selection.forecast(steps).to_frame(level)
    for title, table in ("Parameters", _brief(selection)), ("Forecasts", forecast):
        shown = table.to_string(max_rows=24 if out else None, float_format="{:.6g}".format)
        click.echo(f"{title}\n{shown}\n")
    if out:
        tables = selection.to_frame(), _components(selection), forecast
        for name, table in zip(_TABLES, tables, strict=True):
            write_table(table.reset_index(), out / f"{name}.csv")
    if plot:
        write_figure(selection.plot(steps=steps)[0].figure, plot)
    return int(not selection.status.isin(["ok", "exact"]).all())


def _arima(text: str) -> Any:
    orders = [part.strip() for part in text.split(",")]
    if len(orders) not in (3, 7) or not all(order.isdecimal() for order in orders):
        raise gpustat.InputError(f"--arima must read like 1,1,1 or 0,1,1,0,1,1,12, not {text!r}")
    numbers = list(map(int, orders))
    return gpustat.kalman.ARIMA(numbers[:3], numbers[3:] or None)


def _seasonal(text: str) -> Any:
    period, _, count = text.partition(":")
    try:
        return gpustat.kalman.Harmonics(float(period), int(count)) if count else float(period)
    except ValueError:
        raise gpustat.InputError(
            f"--seasonal must read like 12 or 365.25:3, not {text!r}"
        ) from None


def _season(index: Any) -> float:
    """The steps in a day, a week or a year of this calendar, or 0."""
    if index.dtype.kind != "M" or len(index) < 2:
        return 0
    gaps = (index[1:] - index[:-1]).total_seconds() / 86_400
    if gaps.min() == 1:  # A week has only the days that occur, such as business days.
        return index.day_of_week.nunique()
    if gaps.min() < min(1, gaps.max()):  # Likewise a day has only its opening hours.
        return (index - index.normalize()).nunique()
    return sum(steps for days, steps in _SEASONS.items() if 0.9 * days < gaps.max() <= days)


def _defaults(index: Any) -> list[Any]:
    period = _season(index)
    seasonal = gpustat.kalman.Harmonics(period) if period > 24 else period
    seasonals = [None, seasonal] if 0 < 2 * period < len(index) else [None]
    return [
        gpustat.kalman.Structural(trend, season) for season in seasonals for trend in _TRENDS[:2]
    ]


def _brief(selection: Any) -> Any:
    return selection.to_frame()[["specification", *selection.params, "loglik", "status"]]


def _components(selection: Any) -> Any:
    import pandas as pd

    frames = [fit.components().to_frame() for fit in selection.chosen()]
    return pd.concat(frames).loc[selection.params.index]
