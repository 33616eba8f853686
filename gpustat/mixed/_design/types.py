"""The types of what users pass to a model."""

from collections.abc import Mapping
from typing import TypeAlias

import pandas as pd
from numpy.typing import ArrayLike

Table: TypeAlias = pd.DataFrame | Mapping[str, ArrayLike]
# By component. Only "autocorrelation" may be a mapping, by column.
GivenVariances: TypeAlias = Mapping[str, ArrayLike | Mapping[str, float]]
