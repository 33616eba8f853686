"""What the readers of genotypes share."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpustat._backend.device import CPU
from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.mixed._kernels import packing
from gpustat.mixed._kernels.packing import Words

Calls: TypeAlias = NDArray[np.uint8]

_POSITION = r"-?[0-9]{1,18}(?:\.0)?|[0-9](?:\.[0-9]+)?[eE]\+0[0-9]"  # R writes 100000 as 1e+05.
_BYTES_PER_NAME = 400  # For a row's animal, or for its marker's name and position.


class Read(NamedTuple):
    """The calls by marker, the animals' ids, the markers, and PLINK's family of each animal.

    If there are `dosages`, a row for each marker, the calls are the nearest to them.
    """

    words: Words
    ids: list[str]
    markers: Any
    families: list[str] | None = None
    dosages: NDArray[np.float32] | None = None


def pack_rows(blocks: Iterable[Calls], path: FilePath) -> Words:
    """Pack blocks of rows as they come, so that few calls are ever held unpacked."""
    parts, size = list[Words](), 0
    for block in blocks:
        parts.append(packing.pack(block))
        size += parts[-1].nbytes + _BYTES_PER_NAME * len(block)
        CPU.require(2 * size, f"the genotypes of {path}", "thin them")
    if not parts:
        raise InputError(f"{path} has no genotypes")
    return np.concatenate(parts)


def marker_map(names: Any, chromosomes: Any, positions: Any, alleles: Any, others: Any) -> Any:
    """The table of markers. One without a name is called chromosome:position."""
    columns = {"chromosome": chromosomes, "position": positions, "allele": alleles, "other": others}
    frame = pd.DataFrame({name: pd.Series(column, dtype=str) for name, column in columns.items()})
    is_unknown = frame["position"].isin(["NA", "."])
    if not (is_whole := is_unknown | frame["position"].str.fullmatch(_POSITION)).all():
        row = is_whole.argmin()
        raise InputError(
            f"marker number {row + 1} is at {frame['position'][row]!r}, not at a whole number"
        )
    names = pd.Series(names, dtype=str)
    frame.index = names.mask(names == ".", frame["chromosome"] + ":" + frame["position"]).array
    return frame.assign(position=pd.to_numeric(frame["position"].mask(is_unknown.to_numpy())))
