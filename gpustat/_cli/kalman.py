from pathlib import Path
from typing import Any

import click

import gpustat
from gpustat._cli import _forecasters, _options, _outputs
from gpustat.io._files.write import write_figure, write_table

_TABLES = "parameters", "components", "forecasts", "scores", "validation"
# The statuses that are no failure.
_FITTED = "ok", "exact", "short", "constant", "intermittent", "gaps"
# The steps in the season of a calendar, by the most days that one of its steps can take.
_SEASONS = {1: 7, 7: 365.25 / 7, 17: 24, 31: 12, 92: 4, 184: 2}
_MAX_SEASON = 1000  # The longest that the automatic models take.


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
@click.option(
    "--regressor",
    "--regressors",
    "regressors",
    metavar="COLUMN",
    multiple=True,
    help="A known input. Rows without a value give its future.",
)
@_forecasters.options
@click.option(
    "--period", type=click.IntRange(1), help="Steps in a season; the calendar's if unset."
)
@click.option("--windows", type=click.IntRange(1), help="Cross-validate on this many windows.")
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
    models: _forecasters.Models,
    regressors: tuple[str, ...],
    period: int | None,
    windows: int | None,
    steps: int,
    level: float,
    plot: Path | None,
    out: Path | None,
    **columns: Any,
) -> int:
    """Fit and forecast every series of a table.

    DATA is wide, or long (id, date, value). The default model is auto, with the calendar's season.
    Given several ARIMA and structural models, each series chooses by AICc. The exit status is 1 if
    a series has no fit.
    """
    y, inputs = _read(data, regressors, steps, columns)
    if period is None and 1 < (season := round(_season(y.index))) <= _MAX_SEASON:
        period = season
    specification = models.specification(period or 1)
    first, last = y.index[[0, -1]].astype(str)
    click.echo(
        f"{y.shape[1]:,} series of {len(y):,} steps, {first} to {last}; {y.isna().sum().sum():,} "
        f"values missing\nModels: {_forecasters.describe(specification)}\n"
    )
    tables = {}
    if windows:
        options = {"steps": steps, "windows": windows, "period": period, "level": level}
        scores = gpustat.kalman.cross_validate(specification, y, regressors=inputs, **options)
        tables = {"scores": scores.to_frame(), "validation": scores.forecasts}
    fit = gpustat.kalman.fit(specification, y, regressors=inputs)
    tables |= {"parameters": fit.to_frame(), "forecasts": fit.forecast(steps).to_frame(level)}
    shown = {"Parameters": _brief(tables["parameters"]), "Forecasts": tables["forecasts"]}
    if windows:
        shown[f"Cross-validation (MASE at lag {scores.period})"] = tables["scores"]
    for title, table in shown.items():
        text = table.to_string(max_rows=24 if out else None, float_format="{:.6g}".format)
        click.echo(f"{title}\n{text}\n")
    if out:
        for name, table in (tables | _components(fit)).items():
            write_table(table.reset_index(), out / f"{name}.csv")
    if plot:
        write_figure(fit.plot(steps=steps)[0].figure, plot)
    return int(not fit.status.isin(_FITTED).all())


def _read(
    data: Path, regressors: tuple[str, ...], steps: int, columns: dict[str, Any]
) -> tuple[Any, Any]:
    """The series up to the last value of any, and the regressors for `steps` more, or None."""
    import pandas as pd

    y = gpustat.io.read_series(data, **columns)
    if not regressors:
        return y, None
    parts = {
        name: gpustat.io.read_series(data, **columns | {"values": [name]}) for name in regressors
    }
    if is_wide := all(part.columns.tolist() == [name] for name, part in parts.items()):
        y = y.loc[:, ~y.columns.str.lower().isin([name.lower() for name in regressors])]
    if not y.notna().any(axis=None):
        raise gpustat.InputError("apart from the regressors, the table holds no values")
    for name, part in parts.items():
        _require_future(name, part, y, steps)
    inputs = {name: part[name] if is_wide else part.unstack() for name, part in parts.items()}
    return y.loc[: y.last_valid_index()], pd.DataFrame(inputs).dropna()


def _require_future(name: str, regressor: Any, y: Any, steps: int) -> None:
    """`regressor` has a column for each series of y, or one for them all."""
    ends, known = (frame.notna()[::-1].cummax().sum().to_numpy() for frame in (y, regressor))
    if (ahead := (known - ends).clip(0)).min() < steps:
        raise gpustat.InputError(
            f"a forecast of {steps} steps needs the future of {name}, but the table has "
            f"{ahead.min()} such rows after the last value of {y.columns[ahead.argmin()]}; add "
            "rows with only the date and the regressors" + ", or lower --steps" * bool(ahead.min())
        )


def _season(index: Any) -> float:
    """The steps in a day, a week or a year of this calendar, or 0."""
    if index.dtype.kind != "M" or len(index) < 2:
        return 0
    gaps = (index[1:] - index[:-1]).total_seconds() / 86_400
    if gaps.max() < 1 and gaps.min() == gaps.max():
        return float(1 / gaps.max())
    if gaps.min() == 1 < gaps.max():  # A week has only the days that occur, such as business days.
        return index.day_of_week.nunique()
    if gaps.min() < min(1, gaps.max()):  # Likewise a day has only its opening hours.
        return (index - index.normalize()).nunique()
    return sum(steps for days, steps in _SEASONS.items() if 0.9 * days < gaps.max() <= days)


def _brief(parameters: Any) -> Any:
    """Without the standard errors, the first seasonal states and the criteria."""
    details = r"se_.*|season\d+|aicc?|bic|observations"
    return parameters.loc[:, ~parameters.columns.str.fullmatch(details)]


def _components(fit: Any) -> dict[str, Any]:
    """Their table by its name, if the model has components."""
    import pandas as pd

    fit = getattr(fit, "transformed", fit)
    fits = fit.chosen() if isinstance(fit, gpustat.kalman.Selection) else [fit]
    frames = [part.components().to_frame() for part in fits if hasattr(part, "components")]
    return {"components": pd.concat(frames).loc[fit.status.index]} if frames else {}
