"""The sums that moment statistics are made from."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Array, Integers, to_host
from gpustat._backend.device import Device
from gpustat.resample._kernels.arguments import centre_step, term_count
from gpustat.resample._samples.ties import EPS
from gpustat.resample._samples.units import Units

_TERMS_AT_ONCE = 2**18


class Sums(NamedTuple):
    """One variable's view of a group's sums of deviations from their centres.

    Formulas made of these must also hold for complex sums, which is how they are differentiated.

    Attributes:
        terms: As (data sets, terms, replicates), in the order of `term_count`.
        centres: As (data sets, variables, 1).
    """

    terms: Array
    centres: Array
    variable: int
    xp: Any

    @property
    def size(self) -> Array:
        return self.terms[:, 0]

    @property
    def centre(self) -> Array:
        return self.centres[:, self.variable]

    @property
    def shift(self) -> Array:
        """The mean less the centre."""
        return self.terms[:, 1 + self.variable] / self.size

    @property
    def mean(self) -> Array:
        return self.centre + self.shift

    @property
    def sum_of_squares(self) -> Array:
        """The sum of squares about the mean, set to 0 where it is within rounding error of 0."""
        squares = self.comoment(self)
        rounding = 2 * EPS * self.size.real * self._products(self).real
        return self.xp.where(squares.real <= rounding, 0, squares)

    def variance(self, ddof: int = 1) -> Array:
        return self.sum_of_squares / (self.size - ddof)

    def comoment(self, other: "Sums") -> Array:
        """The sum of products about the means, with a variable of the same group."""
        return self._products(other) - self.terms[:, 1 + self.variable] * other.shift

    def _products(self, other: "Sums") -> Array:
        j, i = sorted((self.variable, other.variable))
        return self.terms[:, term_count(self.centres.shape[1], False) + i * (i + 1) // 2 + j]


def evaluate(
    formula: Callable[..., Array], sums: list[Array], centres: list[Array], xp: Any
) -> Array:
    """Apply a formula to the `Sums` of every variable of every group."""
    return formula(
        *(
            Sums(terms, centre, variable, xp)
            for terms, centre in zip(sums, centres, strict=True)
            for variable in range(centre.shape[1])
        )
    )


def centres_of(arrays: list[Array], device: Device) -> Array:
    """The centres that `Centred` describes, as (data sets, variables, 1)."""
    step = centre_step(arrays[0].shape[1])
    subsample = device.xp.stack([device.put(array[:, ::step]) for array in arrays], axis=1)
    return device.xp.sort(subsample)[..., subsample.shape[-1] // 2, None]


def deviations_of(arrays: list[Array], centres: Array, device: Device) -> Array:
    """As (data sets, observations, variables)."""
    deviations = device.xp.empty((*arrays[0].shape, len(arrays)))
    for variable, array in enumerate(arrays):
        deviations[..., variable] = device.put(array)
    deviations -= centres.transpose(0, 2, 1)
    return deviations


class UnitTerms:
    """Each unit's contribution to a group's sums, computed in pieces to save memory."""

    def __init__(
        self,
        arrays: list[Array],
        products: bool,
        units: Units,
        device: Device,
        centres: Array = None,
    ) -> None:
        self.centres, self.units = centres_of(arrays, device) if centres is None else centres, units
        self._arrays, self._products, self._device = arrays, products, device
        self.shape = len(arrays[0]), term_count(len(arrays), products)
        self.at_once = max(_TERMS_AT_ONCE // (self.shape[0] * self.shape[1]), 64)
        self._whole = None if units.clusters is None else device.put(self._cluster_totals())
        if self._whole is None and math.prod(self.shape) * units.count <= _TERMS_AT_ONCE:
            self._whole = self[:]

    def __getitem__(self, units: slice) -> Array:
        """As (data sets, terms, units)."""
        if self._whole is not None:
            return self._whole[..., units]
        return self._of_observations(units if self.units.are_plain else self.units.members[units])

    def pieces(self, count: int | None = None) -> Iterator[slice]:
        count, step = count or self.units.count, self.at_once
        return (slice(i, min(i + step, count)) for i in range(0, count, step))

    def totals(self) -> Array:
        """As (data sets, terms, 1)."""
        return sum(self[piece].sum(axis=-1, keepdims=True) for piece in self.pieces())

    @cached_property
    def magnitudes(self) -> Array:
        """The totals of the terms' absolute values."""
        return sum(abs(self[piece]).sum(axis=-1, keepdims=True) for piece in self.pieces())

    def totals_without_each(self) -> Iterator[tuple[slice, Array]]:
        """The totals with each unit left out, piece by piece.

        They are prefix sums plus suffix sums, since subtracting an outlier from the total would
        cancel.
        """
        xp, pieces = self._device.xp, list(self.pieces())
        others = _sums_of_others(xp.stack([self[piece].sum(axis=-1) for piece in pieces], -1), xp)
        for number, piece in enumerate(pieces):
            yield piece, _sums_of_others(self[piece], xp) + others[..., number, None]

    def _of_observations(self, index: Any) -> Array:
        xp, width = self._device.xp, len(self._arrays)
        if not isinstance(index, slice) and not isinstance(self._arrays[0], np.ndarray):
            index = self._device.put(index)
        values = xp.stack([self._device.put(array[:, index]) for array in self._arrays], axis=1)
        terms = xp.empty((*self.shape, values.shape[-1]))
        terms[:, 0] = 1
        deviations = xp.subtract(values, self.centres, out=terms[:, 1 : 1 + width])
        for i in range(width if self._products else 0):
            first = 1 + width + i * (i + 1) // 2
            xp.multiply(
                deviations[:, i : i + 1],
                deviations[:, : i + 1],
                out=terms[:, first : first + i + 1],
            )
        return terms

    def _cluster_totals(self) -> Array:
        totals = np.zeros((self.shape[0] * self.shape[1], self.units.count))
        for piece in self.pieces(self.units.observations):
            of = self.units.of[piece]
            membership = sparse.csr_array(
                (np.ones(len(of)), of, np.arange(len(of) + 1)), (len(of), self.units.count)
            )
            totals += to_host(self._of_observations(piece)).reshape(len(totals), -1) @ membership
        return totals.reshape(*self.shape, -1)


def sums_of_runs(terms: Array, starts: Integers, device: Device) -> Array:
    """Along the last axis, the sum from each of the `starts` to the next."""
    if not device.is_gpu:
        return np.add.reduceat(terms, starts, axis=-1)
    lasts = device.put(np.append(starts[1:], terms.shape[-1]) - 1)
    running = terms.cumsum(axis=-1).take(lasts, axis=-1)
    sums = running.copy()
    sums[..., 1:] -= running[..., :-1]
    return sums


def _sums_of_others(terms: Array, xp: Any) -> Array:
    sums = xp.zeros(terms.shape)
    sums[..., 1:] = xp.cumsum(terms[..., :-1], axis=-1)
    sums[..., :-1] += xp.cumsum(terms[..., :0:-1], axis=-1)[..., ::-1]
    return sums
