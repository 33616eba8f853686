"""Output files, which are written whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


@contextmanager
def draft(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` if all goes well."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        yield (unfinished := Path(folder, path.name))
        unfinished.replace(path)


def write_text(text: str, path: Path) -> None:
    with draft(path) as file:
        file.write_bytes(text.encode())


def write_figure(figure: Any, path: Path) -> None:
    """In the format that the name's suffix says."""
    from matplotlib import pyplot

    with draft(path) as file:
        figure.savefig(file, dpi=120)
    pyplot.close(figure)


def write_table(frame: "pd.DataFrame", path: Path) -> None:
    """Write the columns as CSV. Text that a spreadsheet would run as a formula stays text."""
    texts = {name: column.map(_inert) for name, column in frame.items() if column.dtype.kind == "O"}
    safe = frame.assign(**texts).rename(columns=_inert)
    write_text(safe.to_csv(index=False, float_format="%.10g"), path)


def _inert(value: Any) -> Any:
    is_risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_risky and not value[1:].isdigit() else value
