"""What the kernels of a job share on the GPU."""

from gpustat._backend.arrays import Array
from gpustat._backend.device import Device
from gpustat.align._sequences.packed import Sequences


def upload(sequences: Sequences, device: Device) -> tuple[Array, Array]:
    """The codes and their offsets, which stay on the GPU for later calls."""
    return sequences._form(
        (device.xp, device.index),
        lambda: (device.put(sequences._codes), device.put(sequences._starts)),
    )


def code_type(sequences: Sequences) -> str:
    return "u8" if sequences._codes.itemsize == 1 else "int"
