"""The instruction set that Numba compiles for, its NUMBA_CPU_* overrides included."""

from numba.core.registry import cpu_target


def _detect() -> tuple[str, int]:
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    if triple.startswith(("aarch64", "arm64")):
        return "neon", 16
    for name, size in (("avx512vbmi", 64), ("avx512bw", 64), ("avx2", 32), ("ssse3", 16)):
        if f"+{name}" in features.split(","):
            return name, size
    return "generic", 16


ISA, BYTES = _detect()
