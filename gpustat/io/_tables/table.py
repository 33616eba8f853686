"""Tables of data from files."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from gpustat._errors import warn
from gpustat.io._files.lines import File

if TYPE_CHECKING:
    import pandas as pd


def read_table(
    path: File,
    *,
    columns: Collection[str] | None = None,
    labels: Collection[str] = (),
    sheet: str | None = None,
    decimal: str | None = None,
) -> "pd.DataFrame":
    """Read delimited text, xlsx or Parquet. The index is the line numbers, so errors can name them.

    A column of mostly numbers must be all numbers or missing, with a decimal point or comma.

    Args:
        columns: Read only these. They are matched in any letter case, and keep the given spelling.
        labels: Columns of ids or categories, in which "007" is not 7 and any text may stand.
        sheet: The name of the sheet, if a workbook has several.
        decimal: "." or ",", for a text file whose numbers do not show whether 1.250 is 1250.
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


def _warn_of_lookalikes(path: File, column: "pd.Series") -> None:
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
