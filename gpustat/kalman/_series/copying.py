"""Which of the user's arrays are copied, and which are used in place."""

from gpustat._backend.arrays import Array, on_device_of

MAX_COPIED = 2**25  # Bytes.


def is_small(array: Array) -> bool:
    return bool(array.nbytes <= MAX_COPIED)


def copy_if_small(array: Array) -> Array:
    with on_device_of(array):
        return array.copy() if is_small(array) else array
