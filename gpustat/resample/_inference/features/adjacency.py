"""Which features are neighbours: on a grid, by the user's matrix, or both."""

import math
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from gpustat._core.checks import choice, finite_array
from gpustat._core.labels import match_labels
from gpustat._errors import InputError


def adjacency_of(adjacency: Any, shape: tuple[int, ...], labels: Any) -> sparse.csr_array:
    """A symmetric matrix over the features of one sample, in C order.

    A matrix may cover only the last axes of `shape`. The others then form a grid.
    """
    if adjacency is None or isinstance(adjacency, str):
        kind = choice(adjacency or "faces", "adjacency", ("faces", "corners"))
        return _grid(shape, kind == "corners")
    if hasattr(adjacency, "iloc") and adjacency.ndim == 2:
        rows = adjacency.index if labels is None else labels
        adjacency = match_labels(adjacency, rows, "adjacency", "values.columns")
        adjacency = match_labels(adjacency.T, rows, "adjacency.T", "values.columns")
    matrix = adjacency if sparse.issparse(adjacency) else finite_array(adjacency, "adjacency")
    sizes = [math.prod(shape[axis:]) for axis in range(len(shape))]
    if matrix.shape not in [(size, size) for size in sizes]:
        raise InputError(
            f"adjacency must have a row and a column for each of the {sizes[0]:,} features, or for "
            f"each place on the last axes of {shape}, but has the shape {matrix.shape}"
        )
    if not np.isfinite((links := sparse.csr_array(matrix)).data).all():
        raise InputError("every value of adjacency must be finite")
    links = links != 0
    links = links + links.T
    if axes := sizes.index(matrix.shape[0]):
        links = sparse.kronsum(links, _grid(shape[:axes], False), "csr")
    return sparse.csr_array(links)


def _grid(shape: tuple[int, ...], with_corners: bool) -> sparse.csr_array:
    count, shape = math.prod(shape), tuple(length for length in shape if length > 1) or (1,)
    padded = np.pad(np.arange(count, dtype=np.int32).reshape(shape), 1, constant_values=-1)
    shifted = [
        padded[tuple(slice(1 + d, 1 + d + n) for d, n in zip(step, shape, strict=True))].ravel()
        for step in product((-1, 0, 1), repeat=len(shape))
        if 0 < sum(map(abs, step)) <= (len(shape) if with_corners else 1)
    ]
    table = np.column_stack(shifted)
    starts = np.append(0, np.cumsum(sum(column >= 0 for column in shifted)))
    return sparse.csr_array((np.ones(starts[-1], bool), table[table >= 0], starts), (count, count))
