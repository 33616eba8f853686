"""The first row and column of the alignment matrix."""

from gpustat._backend.jit import inline
from gpustat.align._kernels.plan import GLOBAL, INFIX, Rules


@inline
def top_border(rules: Rules, column: int) -> int:
    return -(rules.gap_open + column * rules.gap_extend) if column and rules.mode == GLOBAL else 0


@inline
def left_border(rules: Rules, row: int) -> int:
    return -(rules.gap_open + row * rules.gap_extend) if row and rules.mode <= INFIX else 0
