"""The types that the public signatures of resampling share."""

from collections.abc import Hashable, Sequence
from typing import TypeAlias

from gpustat._core.types import Data, ResultArray

Labels: TypeAlias = Sequence[Hashable] | Data  # One for each observation.
Values: TypeAlias = float | ResultArray  # A number for one data set, and an array for a batch.
