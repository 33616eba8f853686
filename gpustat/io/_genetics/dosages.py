"""What the readers of dosages share."""

from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.device import CPU
from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.mixed._kernels import packing
from gpustat.mixed._kernels.packing import Words
from gpustat.mixed._relations.dosages import nearest_calls

Row: TypeAlias = NDArray[np.float32]


def library(name: str, what: str) -> Any:
    if not find_spec(name):
        raise ImportError(f"{what} needs {name}, which this package's extra 'dosages' installs")
    return import_module(name)


def collect(rows: Iterable[Row], path: FilePath) -> tuple[Words, Row | None]:
    """The nearest calls of each marker's row, and the dosages themselves unless all are whole."""
    rows, parts, fractional, size = iter(rows), list[Words](), dict[int, Row](), 0
    while batch := list(islice(rows, 32)):
        parts.append(nearest_calls(block := np.array(batch, np.float32)))
        if (np.floor(block) < block).any():
            fractional[len(parts) - 1] = block
        size += parts[-1].nbytes
        hint = "thin them, or read one chromosome at a time"
        CPU.require(size * (34 if fractional else 2), f"the genotypes of {path}", hint)
    if not parts:
        raise InputError(f"{path} has no genotypes")
    if not fractional:
        return np.concatenate(parts), None
    blocks = [
        fractional[number] if number in fractional else packing.copies(words, block.shape[1])
        for number, words in enumerate(parts)
    ]
    return np.concatenate(parts), np.concatenate(blocks)
