"""Combinations of orders on the CPU."""

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat.resample._kernels.pairs.arguments import Symmetric
from gpustat.resample._kernels.pairs.cpu import dense, groups
from gpustat.resample._kernels.pairs.cpu.groups import between_groups

__all__ = ["between_groups", "inner_products"]


def inner_products(
    left: Symmetric, left_orders: Integers, right: Symmetric, right_orders: Integers
) -> Floats:
    """For each left order s and right order t, the sum of left[s_i, s_j] right[t_i, t_j], i > j.

    An order may repeat a row of its table, but all orders of a side hold the same rows.
    """
    is_grouped = (
        len(right_orders) > 1
        and not (left.is_factored or right.is_factored or left.quadratic)
        and len(left.table) < left_orders.shape[1]
        and np.count_nonzero(left.table) == np.count_nonzero(left.table.diagonal())
    )
    return (groups if is_grouped else dense).inner_products(left, left_orders, right, right_orders)
