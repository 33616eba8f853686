"""ARIMA's kernels on a GPU."""

from functools import cache
from typing import Any

from gpustat._backend.arrays import Array
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat._backend.device import Device
from gpustat._core.optimize import Optima, Plan
from gpustat.kalman._kernels.arima.sample import Sample, Sizes

PREPARE = Kernel("kalman/arima/prepare.cu", "prepare")
CHOOSE_DIFFERENCES = Kernel("kalman/arima/choice.cu", "choose_differences")
CHOOSE_ORDERS = Kernel("kalman/arima/choice.cu", "choose_orders")
MIN_UNROLLED_STEPS = 100_000  # Of all problems. A smaller job is not worth a kernel of its own.
_MAX_UNROLLED_COLUMNS, _MAX_UNROLLED_DOUBLES = 4, 150
_STACK_BYTES = 2**28


def prepare(y: Array, x: Array, forms: Array, period: int, sample: Sample) -> None:
    table, gaps, facts = sample
    arguments = y, y.shape, x, x.shape, forms, len(forms), period, table, table.shape, gaps, facts
    PREPARE.launch(blocks_for(len(table), WARP), WARP, *arguments)


def maximize(
    plan: Plan,
    device: Device,
    count: int,
    sample: Sample,
    orders: Array,
    sizes: Sizes,
    **options: Any,
) -> Optima:
    (table, gaps, facts), search = sample, plan.search(device, count, **options)
    (blocks, threads), columns, steps = search.geometry, table.shape[1], gaps.shape[1]
    doubles = _stack_doubles(sizes, columns)
    blocks = min(blocks, max(_STACK_BYTES // (8 * doubles * threads), 1))
    states = {sizes.states}
    if len(orders) > 1:  # Most candidates are far smaller than the largest.
        states |= {max(sizes.p, sizes.q), min(sizes.period + 3, sizes.states)}
    unrolled = tuple(sorted(states)) if count * steps >= MIN_UNROLLED_STEPS else ()
    stacks = device.xp.empty(blocks * threads * doubles)
    arguments = table, table.shape, gaps, steps, facts, orders, tuple(sizes), stacks, doubles
    search_kernel(plan.macros, columns, unrolled).launch(
        blocks, threads, *search.arguments, *arguments, shared_bytes=search.shared_bytes
    )
    return search.optima


def choose_differences(
    levels: Sample, period: int, orders: Array, work: Array, forms: Array, kinds: Array
) -> None:
    table, gaps, facts = levels
    arguments = table, table.shape, gaps, gaps.shape[1], facts, period, orders, len(orders)
    CHOOSE_DIFFERENCES.launch(blocks_for(len(table), WARP), WARP, *arguments, work, forms, kinds)


def choose_orders(
    optima: Optima, orders: Array, sizes: Sizes, regressors: int, kinds: Array, warm: Array
) -> None:
    table = optima.table
    arguments = table, table.shape[1], orders, len(orders), tuple(sizes), regressors, kinds, warm
    CHOOSE_ORDERS.launch(blocks_for(len(kinds), WARP), WARP, *arguments, warm.shape[1])


@cache
def search_kernel(macros: tuple[Any, ...], columns: int, unrolled: tuple[int, ...]) -> Kernel:
    """`unrolled` has the rising numbers of states for which the filter should be in registers."""
    vectors = 3 + columns  # The autoregression, the gain, its change, and the means.
    states = [size for size in unrolled if 0 < size * vectors <= _MAX_UNROLLED_DOUBLES]
    sizes = [columns, *states] if states and columns <= _MAX_UNROLLED_COLUMNS else [0]
    min_blocks = 8 if sizes[-1] * vectors <= 20 else 4
    tuning = ("IN_REGISTERS", ", ".join(map(str, sizes))), ("MIN_BLOCKS", min_blocks)
    return Kernel("kalman/arima/search.cu", "search", macros=macros + tuning)


def _stack_doubles(sizes: Sizes, columns: int) -> int:
    length, side = max(sizes.states, sizes.gap_states) + 2, sizes.gap_states + 1
    return (9 + columns) * length + (columns * (columns + 3) + side * (side + 1)) // 2
