"""Combinations of orders on a GPU: the twins of the functions in `cpu`."""

from gpustat._backend import gpu
from gpustat._backend.arrays import Array
from gpustat._backend.cuda import Kernel, blocks_for
from gpustat.resample._kernels.pairs.arguments import Symmetric

THREADS, TILE = 256, 64  # As in pairs.cu.
PAIRS_PER_BAND, MAX_BANDS = 512, 256

INNER_PRODUCTS = Kernel("resample/pairs.cu", "inner_products")
BETWEEN_GROUPS = Kernel("resample/pairs.cu", "between_groups")


def inner_products(
    left: Symmetric, left_orders: Array, right: Symmetric, right_orders: Array
) -> Array:
    (rows, samples), columns = left_orders.shape, len(right_orders)
    bands = min(blocks_for(samples * (samples - 1) // 2, PAIRS_PER_BAND), MAX_BANDS)
    sums = gpu.cupy().empty((bands, rows, columns))
    INNER_PRODUCTS.launch(
        *((blocks_for(rows, TILE), blocks_for(columns, TILE), bands), THREADS),
        *(*left, left.table.shape[1], left_orders, rows),
        *(*right, right.table.shape[1], right_orders, columns),
        *(samples, sums),
    )
    return sums.sum(axis=0)


def between_groups(orders: Array, bounds: Array, values: Array) -> Array:
    (rows, samples), columns = orders.shape, values.shape[1]
    squares = gpu.cupy().empty((rows, columns))
    args = orders, rows, samples, bounds, len(bounds) - 1, values, columns, squares
    BETWEEN_GROUPS.launch(blocks_for(squares.size, THREADS), THREADS, *args)
    return squares
