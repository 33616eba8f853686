"""The instruction set that Numba compiles for, its NUMBA_CPU_* overrides included."""

from typing import Any

from numba.core import types
from numba.core.registry import cpu_target

from gpustat._backend.simd.vector import primitive


def _detect() -> tuple[str, int]:
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    if triple.startswith(("aarch64", "arm64")):
        return "neon", 16
    for name, size in (("avx512vbmi", 64), ("avx512bw", 64), ("avx2", 32), ("ssse3", 16)):
        if f"+{name}" in features.split(","):
            return name, size
    return "generic", 16


ISA, BYTES = _detect()


@primitive
def unroll_sparingly(_: Any) -> Any:
    """In this kernel, unroll only short loops of constant length, which compiles faster."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        # llvmlite checks for the attributes that it knows, and this is not one.
        set.add(builder.function.attributes, '"tune-cpu"="generic"')

    return types.none(), lower
