"""Time series from a wide or a long table."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from gpustat._core.types import FilePath
from gpustat.io._files.lines import naming

if TYPE_CHECKING:
    import pandas as pd


def read_series(
    path: FilePath,
    *,
    date: str | None = None,
    series: str | None = None,
    values: Collection[str] = (),
    day_first: bool | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
) -> "pd.DataFrame":
    r"""Read time series from a table, and lay them on a regular calendar.

    The table may be wide, with a series in each column or in each row, or long, with an id, a date
    and a value in each row. Columns are recognised by their names and contents. If there are no
    dates, the rows are the steps.

    Parameters
    ----------
    path : str or path
        Delimited text, which may be compressed, or a file that ends in .xlsx or .parquet.
    date : str, optional
        The column of dates, or of numbers such as years, if it is not evident.
    series : str, optional
        The column of ids in a long table, if it is not evident.
    values : collection of str
        The columns of values to read, by default all.
    day_first : bool, optional
        Whether 02/03/2020 is in March. By default the other dates have to show it.
    sheet : str, optional
        The name of the sheet, if a workbook has several.
    decimal : {".", ","}, optional
        The decimal mark of a text file whose numbers do not show whether 1.250 is 1250.

    Returns
    -------
    pandas.DataFrame
        A column for each series and a row for each step. A date that the file lacks is NaN.

    Examples
    --------
    >>> from pathlib import Path
    >>> from gpustat import io
    >>> rows = ["shop,month,sales", "a,2020-01,5", "a,2020-02,7", "b,2020-01,2", "b,2020-03,4"]
    >>> _ = Path("sales.csv").write_text("\n".join(rows))
    >>> io.read_series("sales.csv")
                  a    b
    month
    2020-01-01  5.0  2.0
    2020-02-01  7.0  NaN
    2020-03-01  NaN  4.0
    """
    from gpustat.io._cells.table import Table
    from gpustat.io._tables import series_layouts as layouts

    with naming(path):
        values = [values] if isinstance(values, str) else values
        source = Table(path, sheet, decimal)
        if not (date or values) and layouts.dates_run_across(source.header):
            return layouts.read_across(source, day_first)
        return layouts.read_down(source, date, series, values, day_first)
