"""Tables of data from files."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from gpustat._core.types import FilePath
from gpustat._errors import warn

if TYPE_CHECKING:
    import pandas as pd


def read_table(
    path: FilePath,
    *,
    columns: Collection[str] | None = None,
    labels: Collection[str] = (),
    sheet: str | None = None,
    decimal: str | None = None,
) -> "pd.DataFrame":
    r"""Read a table with a header from delimited text, a workbook or Parquet.

    The separator and the decimal mark are told from the file. Titles above the header, a row of
    units and empty rows are passed over. A column of mostly numbers must hold only numbers and
    missing values. All other columns, dates among them, are text.

    Parameters
    ----------
    path : str or path
        Delimited text, which may be compressed, or a file that ends in .xlsx or .parquet.
    columns : collection of str, optional
        The columns to read, by default all. They are matched in any letter case, and are returned
        under the spelling that you give.
    labels : collection of str
        Columns of ids or categories, in which "007" is not 7 and any text may stand.
    sheet : str, optional
        The name of the sheet, if a workbook has several.
    decimal : {".", ","}, optional
        The decimal mark of a text file whose numbers do not show whether 1.250 is 1250.

    Returns
    -------
    pandas.DataFrame
        Its index holds the line numbers, so that later errors can name the line. Numbers are
        floats. Labels are integers if that loses nothing, and otherwise text.

    Examples
    --------
    >>> from pathlib import Path
    >>> from gpustat import io
    >>> _ = Path("calves.csv").write_text("Spring weighing\n\nID;Weight\n007;41,5\n7;NA\n")
    >>> io.read_table("calves.csv", columns=["id", "weight"], labels=["id"])
           id  weight
    line
    4     007    41.5
    5       7     NaN
    """
    from gpustat.io._cells.table import Table

    table = Table(path, sheet, decimal)
    labels = [labels] if isinstance(labels, str) else labels
    names = list(filter(None, table.header)) if columns is None else columns
    frame = table.read([names] if isinstance(names, str) else names, labels)
    for name, kind in frame.dtypes.items():
        if kind.kind == "O":
            _warn_of_lookalikes(path, frame[name])
    return frame


def _warn_of_lookalikes(path: FilePath, column: "pd.Series") -> None:
    """East, EAST and "East." are most likely one level. AA and Aa are not."""
    import pandas as pd

    levels = pd.Series(column.unique()).dropna()
    keys = levels.str.lower().str.rstrip(".")
    if (is_alike := keys.duplicated() & (keys.str.len() > 2)).any():
        level, key = levels[is_alike.idxmax()], keys[is_alike.idxmax()]
        warn(
            f"{path}, line {(column == level).idxmax()}: {column.name} is {level!r}, which is kept "
            f"apart from {levels[keys == key].iloc[0]!r}; if they are one, spell them alike"
        )
