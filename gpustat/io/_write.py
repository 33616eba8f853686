"""Output files, which are written whole or not at all."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def write_text(text: str, path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        (draft := Path(folder, path.name)).write_bytes(text.encode())
        draft.replace(path)


def write_table(frame: "pd.DataFrame", path: Path) -> None:
    """Write the columns as CSV. Text that a spreadsheet would run as a formula stays text."""
    texts = {name: column.map(_inert) for name, column in frame.items() if column.dtype.kind == "O"}
    safe = frame.assign(**texts).rename(columns=_inert)
    write_text(safe.to_csv(index=False, float_format="%.10g"), path)


def _inert(value: Any) -> Any:
    is_risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_risky and not value[1:].isdigit() else value
