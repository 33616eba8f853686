"""The arithmetic of packed calls: their frequencies, their copies on devices, and Z Z'."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import Device
from gpustat._backend.prediction import Effort
from gpustat._backend.resident import Resident
from gpustat._errors import InputError
from gpustat.mixed._kernels import packing
from gpustat.mixed._kernels.packing import NO_CALL, Words
from gpustat.mixed._relations.centred import Centred, Markers

MAX_CACHED = 12_000  # Animals whose G is cached for the next fit.
NEARLY_ALL = 1.3  # G is formed for all animals if they are at most this many times those wanted.
# Nanoseconds for each call in a product with one column, and with a group of eight.
CALL_COST, WIDE_CALL_COST = 0.06, 0.22


class PackedCalls:
    """The part of `Genotypes` that knows nothing of names."""

    _ids: pd.Index
    _words: Words
    _counts: Integers  # Each marker's calls of 0, 1 and 2 copies, and its missing ones.
    _resident: Resident
    # Each animal's position, or -1, in a block of Z Z' on the host; and that block.
    _cache: tuple[Integers, Floats] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": None}

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of animals and of markers."""
        return len(self._ids), len(self._words)

    @cached_property
    def _frequencies(self) -> Floats:
        """Each marker's frequency of the counted allele, or NaN if it has no call."""
        called = self._counts[:, :NO_CALL].sum(axis=1)
        return (self._counts[:, :NO_CALL] @ [0, 0.5, 1]) / np.where(called, called, np.nan)

    @property
    def _minor(self) -> Floats:
        return np.minimum(self._frequencies, 1 - self._frequencies)

    @cached_property
    def _scale(self) -> float:
        if not self._sums_of_squares.any():
            raise InputError("no marker varies between the genotyped animals, so there is no G")
        return float(np.nansum(2 * self._frequencies * (1 - self._frequencies)))

    @property
    def _sums_of_squares(self) -> Floats:
        """The diagonal of Z' Z."""
        deviations = np.arange(NO_CALL) - 2 * np.nan_to_num(self._frequencies)[:, None]
        return (self._counts[:, :NO_CALL] * deviations**2).sum(axis=1)

    @property
    def _mean_diagonal(self) -> float:
        return self._sums_of_squares.sum() / len(self) / self._scale

    @property
    def _has_gaps(self) -> bool:
        return bool(self._counts[:, NO_CALL].any())

    def _centred(self, device: Device, frequencies: Floats) -> Centred:
        return Centred.put(self._words, len(self), frequencies, self._has_gaps, device)

    def _on(self, device: Device) -> Centred:
        return self._resident.get(device, "calls", lambda: self._centred(device, self._frequencies))

    def _effort(self, columns: int = 1, products: int = 1) -> Effort:
        """The cost of products with Z or Z'. The calls stay on a GPU, so they are no traffic."""
        calls, groups = len(self) * self.shape[1], -(-columns // 8)
        return Effort(
            products * calls * min(CALL_COST * columns, WIDE_CALL_COST * groups),
            problems=calls / 1000,
            traffic=products * 8 * columns * sum(self.shape),
            launches=products * 4,
            scaling=0.2,
        )

    def _tested_on(self, device: Device) -> Markers:
        """What a scan tests."""
        return self._on(device)

    @property
    def _tested_squares(self) -> Floats:
        return self._sums_of_squares

    def _products(self, rows: Integers, columns: Integers, device: Device) -> Floats:
        """A block of Z Z'. A square one is kept for the next fit."""
        positions, products = self._cache or (np.full(len(self), -1), None)
        if products is None or (positions[np.append(rows, columns)] < 0).any():
            if not (np.array_equal(rows, columns) and 0 < len(rows) <= MAX_CACHED):
                return self._crossed(rows, columns, device)
            is_most = len(self) <= min(NEARLY_ALL * len(rows), MAX_CACHED)
            animals = np.arange(len(self)) if is_most else rows
            positions, products = np.full(len(self), -1), self._crossed(animals, animals, device)
            positions[animals] = np.arange(len(animals))
            self._cache = positions, products
        return products.take(positions[rows], axis=0).take(positions[columns], axis=1)

    def _crossed(
        self, rows: Integers, columns: Integers, device: Device, markers: Integers | None = None
    ) -> Floats:
        """A block of Z Z', over these markers or all."""
        if not (len(rows) and len(columns)):
            return np.empty((len(rows), len(columns)))
        markers = np.arange(self.shape[1]) if markers is None else markers

        def centred(animals: Integers) -> Centred:
            if np.array_equal(animals, np.arange(len(self))):
                return self._on(device).part(markers)
            words = packing.take(self._words, markers, animals)
            frequencies = self._frequencies[markers]
            return Centred.put(words, len(animals), frequencies, self._has_gaps, device)

        left = centred(rows)
        return left.crossed(left if np.array_equal(rows, columns) else centred(columns))
