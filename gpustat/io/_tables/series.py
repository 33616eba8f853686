"""Time series from a wide or a long table."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from gpustat.io._files.lines import File, naming

if TYPE_CHECKING:
    import pandas as pd


def read_series(
    path: File,
    *,
    date: str | None = None,
    series: str | None = None,
    values: Collection[str] = (),
    day_first: bool | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
) -> "pd.DataFrame":
    """Read a column per series, on a regular calendar where an absent date is NaN.

    The table may be wide, with a series in each column or in each row, or long, with an id, a date
    and a value in each row. Without dates, its rows are the steps.

    Args:
        date: The column of dates, or of numbers such as years, if it is not evident.
        series: The column of ids in a long table, if it is not evident.
        values: Read only these columns of values.
        day_first: Whether 02/03/2020 is in March. By default the dates have to show it.
        sheet: The name of the sheet, if a workbook has several.
        decimal: "." or ",", for a text file whose numbers do not show whether 1.250 is 1250.
    """
    from gpustat.io._cells.table import Table
    from gpustat.io._tables import series_layouts as layouts

    with naming(path):
        source = Table(path, sheet, decimal)
        if not (date or values) and layouts.dates_run_across(source.header):
            return layouts.read_across(source, day_first)
        return layouts.read_down(source, date, series, values, day_first)
