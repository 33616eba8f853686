"""Sorting, done once so that each replicate needs only counts."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.device import Device
from gpustat.resample._kernels.arguments import SortedPool
from gpustat.resample._schemes.base import Pool


def order_pool(pool: Pool, device: Device, by_magnitude: bool = False) -> SortedPool:
    """Sort all of a pool's observations together, recording which array each came from."""
    arrays = pool.samples.flat
    values, rows = _joined(arrays, device), _joined(pool.rows, device)
    origins = device.put(np.repeat(np.arange(len(arrays), dtype=np.uint8), pool.samples.sizes))
    order = device.xp.argsort(abs(values) if by_magnitude else values)
    return SortedPool(
        reordered(values, order, device.xp), rows[order], origins[order], pool.labelled > 0
    )


def order_rows(pool: Pool, device: Device) -> SortedPool:
    """Sort paired (labels, values) by value. The highest label is the origin 0."""
    labels, values = device.put_all(pool.samples.flat)
    xp, rows = device.xp, device.put(pool.rows[0])
    origins, order = levels(-labels, xp).astype(np.uint8), xp.argsort(values)
    return SortedPool(
        reordered(values, order, xp), rows[order], reordered(origins, order, xp), False
    )


def levels(values: Array, xp: Any) -> Array:
    """Each value's rank among the distinct values in its row, from 0."""
    order = xp.argsort(values)
    ranks = xp.empty(values.shape, np.int32)
    ranks[xp.arange(len(values))[:, None], order] = ordered_levels(reordered(values, order, xp), xp)
    return ranks


def midranks(values: Floats) -> Floats:
    """The midranks of each row, up to an added constant."""
    codes = levels(values, np)
    codes += values.shape[1] * np.arange(len(values), dtype=np.int32)[:, None]
    counts = np.bincount(codes.ravel()).astype(np.int32)
    return (np.cumsum(counts, dtype=np.int32) - counts / 2)[codes]


def ordered_levels(ordered: Array, xp: Any) -> Array:
    increments = xp.zeros(ordered.shape, bool)
    increments[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    return xp.cumsum(increments, axis=1, dtype=np.int32)


def reordered(values: Array, order: Array, xp: Any) -> Array:
    return xp.take_along_axis(values, order, axis=1)


def _joined(arrays: list[Array], device: Device) -> Array:
    arrays = device.put_all(arrays)
    return arrays[0] if len(arrays) == 1 else device.xp.concatenate(arrays, axis=-1)
