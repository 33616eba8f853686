"""Which resamples to make: all that a kernel needs in order to find any one of them."""

from typing import NamedTuple

SUBSET_STREAM = 0xFFFFFFFF  # Bootstrap streams count up from 0.


class Draws(NamedTuple):
    """Resamples with replacement. Data set d uses the stream `stream + d * stream_step`."""

    key: int
    stream: int
    stream_step: int


class Subsets(NamedTuple):
    """Subsets of `size` observations: at random or, unless `ways` is 0, that many in order."""

    key: int
    size: int
    ways: int
