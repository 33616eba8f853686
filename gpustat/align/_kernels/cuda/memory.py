"""What the kernels of a plan share on the GPU."""

from gpustat._backend.arrays import Array
from gpustat._backend.device import Device
from gpustat.align._sequences.packed import Sequences

# Tests define GENERATION here, to run the arithmetic of older cards.
MACROS: tuple[tuple[str, int], ...] = ()


def upload(sequences: Sequences, device: Device) -> tuple[Array, Array]:
    """The codes and their offsets, which stay on the GPU for later calls."""
    codes, starts = sequences._resident.get(
        device, "codes", lambda: device.put_all([sequences._codes, sequences._starts])
    )
    return codes, starts


def code_type(sequences: Sequences) -> str:
    return "u8" if sequences._codes.itemsize == 1 else "int"
