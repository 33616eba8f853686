"""The types that the family's public signatures share."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpustat._core.types import Data, ResultArray

if TYPE_CHECKING:
    import pandas as pd

Observations: TypeAlias = "Data | pd.DataFrame | Mapping[Hashable, ArrayLike]"
RegressorValues: TypeAlias = "Observations | Sequence[str] | None"
ColumnNames: TypeAlias = Hashable | Sequence[Hashable]
# A figure of one series, an array of them for a batch, or a Series if the batch has names.
PerSeries: TypeAlias = "np.number[Any] | np.bool | ResultArray | pd.Series"
TextPerSeries: TypeAlias = "str | ResultArray | pd.Series"
Panels: TypeAlias = NDArray[np.object_]  # Of matplotlib's Axes, from top to bottom.
