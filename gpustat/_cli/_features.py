"""The tests of many features that `permute` runs: max-T, cluster mass and TFCE."""

import math
import re
from pathlib import Path
from typing import Any

import gpustat
from gpustat._cli._resampling import Table, say
from gpustat.io._files.lines import reading


def tested(table: Table, first: str | None, test: str, where: str) -> Any:
    """The `groups` argument of the test."""
    if "group" not in table.roles:
        say(f"{test} of {table.roles.get('predictor', 'the mean')} in {where}")
        return table.labels("predictor")
    if "predictor" in table.roles:
        raise gpustat.InputError(f"{test} takes either a --group or a --predictor")
    if len(labels := table.groups(first)) > 2:
        say(f"{test} of F among {len(labels):,} groups in {where}")
        return table.labels("group").astype("category")
    say(f"{test} of {labels[0]} less {labels[1]} in {where}")
    return table.labels("group") == labels[0]


def read_array(path: Path) -> Any:
    """A NumPy file, mapped into memory. One that holds Python objects is never unpickled."""
    from numpy.lib.format import open_memmap

    if path.suffix.lower() != ".npy":
        raise gpustat.InputError(f"{path} must be a .npy file, as numpy.save writes")
    with reading(path):
        return open_memmap(path, "r")


def on_grid(values: Any, grid: str) -> Any:
    """Columns in row order as the cells of a grid such as 8x12."""
    import numpy as np

    array = np.asarray(values)
    is_shape = re.fullmatch(r"\d+( *[x,] *\d+)*", grid.strip().lower())
    shape, count = [int(n) for n in re.findall(r"\d+", grid)], math.prod(array.shape[1:])
    if not is_shape or math.prod(shape) != count:
        raise gpustat.InputError(
            f"--grid must be lengths such as 8x12 whose product is the {count:,} features, "
            f"not {grid!r}"
        )
    return array.reshape(-1, *shape)


def read_neighbours(path: Path, values: Any) -> Any:
    """An adjacency from a table of pairs: of columns' names, or of positions on the last axis."""
    import numpy as np
    import pandas as pd
    from scipy import sparse

    from gpustat.io._cells import table

    names = pd.Index(getattr(values, "columns", range(values.shape[-1]))).astype(str)
    source = table.Table(path)
    if len(header := [name for name in source.header if name]) != 2:
        raise gpustat.InputError(
            f"{path} must have two columns, with a pair of neighbours in each row, "
            f"but has {header[:10]}"
        )
    pairs = source.read(header, header, header)[header].astype(str)
    if pd.Index(header).isin(names).all():  # The file has no header.
        pairs.loc[0] = header
    ends = np.array([names.get_indexer(pairs[column]) for column in header])
    if (ends < 0).any():
        row, column = np.argwhere(ends.T < 0)[0]
        raise gpustat.InputError(
            f"{path}, line {pairs.index[row]}: {pairs.iat[row, column]!r} is not one of the "
            f"features, which are {names[:5].tolist()} and so on"
        )
    return sparse.coo_array((np.ones(len(pairs)), tuple(ends)), (len(names), len(names)))
