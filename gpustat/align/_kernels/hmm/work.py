"""What every kernel of a profile HMM is given."""

from typing import NamedTuple

from gpustat._backend.arrays import Array, Integers
from gpustat._backend.device import Device


class Work(NamedTuple):
    codes: Array  # The letters of all the targets.
    tasks: Array  # A row for each, with the columns that `tables` names.
    scratch: int  # The numbers that the longest task needs.
    cancelled: Integers
    device: Device
