"""ARIMA's kernels on the CPU."""

from typing import Any

from gpustat._backend.arrays import Array
from gpustat._backend.device import Device
from gpustat._backend.simd import arena
from gpustat._core.optimize import Optima, Plan
from gpustat.kalman._kernels.arima.choice import choose_differences as choose_differences
from gpustat.kalman._kernels.arima.choice import choose_orders as choose_orders
from gpustat.kalman._kernels.arima.prepare import prepare as prepare
from gpustat.kalman._kernels.arima.sample import Sample, Sizes
from gpustat.kalman._kernels.arima.search import LANES, arena_bytes, search_lanes


def maximize(
    plan: Plan,
    device: Device,
    count: int,
    sample: Sample,
    orders: Array,
    sizes: Sizes,
    **options: Any,
) -> Optima:
    search = plan.search(device, count, lanes=LANES, **options)
    memory = arena(arena_bytes(sizes, sample.table.shape[1]))
    search_lanes(search.arguments, sample, orders, sizes, memory)
    return search.optima
