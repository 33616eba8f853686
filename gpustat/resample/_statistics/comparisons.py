"""Statistics that compare samples by the order of their values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._core.checks import real_array
from gpustat._core.labels import labels_of
from gpustat._core.types import Data, ResultArray
from gpustat._errors import InputError
from gpustat.resample._kernels import kernels
from gpustat.resample._kernels.arguments import Scan, Tile
from gpustat.resample._samples.labels import align
from gpustat.resample._samples.samples import Samples
from gpustat.resample._schemes.base import Pool, Resampler, tile_of
from gpustat.resample._schemes.permutations import MAX_SAMPLES, Pairings, Regrouping
from gpustat.resample._statistics.base import BuiltIn, Reducer
from gpustat.resample._statistics.ordering import levels, order_pool, order_rows
from gpustat.resample._statistics.replicates import Replicates

if TYPE_CHECKING:
    import pandas as pd

# Drawing a cell of a table takes as long as pairing, or regrouping, this many observations.
_PAIRED_PER_CELL, _REGROUPED_PER_CELL = 2, 15
_MIN_TABLE_SIZE = 200  # With fewer observations, a test is quick either way.


class ScanTotals(NamedTuple):
    """The sums of a `Scan` for one sample against the others."""

    size: Array
    others: Array
    total: Array
    variance: Array


def auc(x: ScanTotals) -> Array:
    return x.total / (x.size * x.others)


def average_precision(x: ScanTotals) -> Array:
    """As for the AUC, it is NaN unless both classes are there."""
    return x.total * x.others / (x.size * x.others)


def rank_sum(x: ScanTotals) -> Array:
    return x.total + x.size * (x.size + 1) / 2


def kolmogorov_smirnov(x: ScanTotals) -> Array:
    return x.total / (x.size * x.others)


def log_rank(x: ScanTotals) -> Array:
    return x.total / x.variance**0.5


def chi_square(*rows: ScanTotals) -> Array:
    return sum(row.total for row in rows)


@dataclass(frozen=True, kw_only=True)
class Comparison(BuiltIn):
    """A formula in the scan of the first of two samples, or in those of any number of samples.

    Attributes:
        takes_labels: Whether paired samples are (labels, values), and not two samples of values.
    """

    kind: Scan
    formula: Callable[..., Array]
    samples: tuple[int, int | None] = (2, 2)
    takes_labels: bool = False

    def for_samples(self, samples: Samples, by_rows: bool) -> BuiltIn:
        super().for_samples(samples, by_rows)
        max_samples = self.samples[1] or MAX_SAMPLES
        if not (by_rows and self.takes_labels):
            if len(samples.arrays) > max_samples:
                raise InputError(f"the statistic {self.name!r} takes at most {max_samples} samples")
            return self
        labels = samples.flat[0]
        distinct = levels(np.where(np.isnan(labels), np.nanmin(labels), labels), np).max() + 1
        if len(samples.arrays) != 2 or distinct > max_samples:
            raise InputError(
                f"with paired samples {self.name!r} takes (labels, values) and at most "
                f"{max_samples} labels, but data holds {len(samples.arrays)} samples and "
                f"{distinct:,} labels"
            )
        return replace(self, is_rowwise=True)

    def rounding_gain(self, observations: int) -> float:
        return 0.0  # Rounding keeps the order of the values.

    def replicates(self, resampler: Resampler) -> Replicates:
        samples, device = resampler.samples, resampler.device
        if not (isinstance(resampler, Pairings) and self.is_rowwise and samples.data_sets == 1):
            return super().replicates(resampler)
        # A pairing only hands the labels to other values, so the values are sorted once.
        (labels, values), size = samples.flat, samples.observations
        origins = levels(-labels, np)[0]
        pool = Pool(Samples((values,)), [np.arange(size, dtype=np.int32)], int(origins.max()) + 1)
        reducer = replace(self, is_rowwise=False).reducer(pool, device)
        xp, on_device = device.xp, device.put(origins, np.uint8)

        def compute(chunk: Chunk) -> Array:
            of_labels, of_values = (order[0] for order in resampler.orders(chunk))
            table = xp.empty((chunk.size, size), np.uint8)
            table[xp.arange(chunk.size)[:, None], of_values] = on_device.take(of_labels)
            return reducer.reduce(tile_of(table, device))

        cost, scratch = reducer.cost + 10 * size, reducer.scratch + 24 * size
        return Replicates(compute, device, cost, scratch, grain=kernels(device).LANES)

    def reducer(self, pool: Pool, device: Device) -> Reducer:
        if self.is_rowwise:
            data = order_rows(pool, device)
            count = int(data.origins.max()) + 1
        else:
            data = order_pool(pool, device, by_magnitude=self.kind == Scan.LOG_RANK)
            count = pool.labelled or len(pool.rows)
        scanned = range(1 if self.samples[1] == 2 else count)

        def reduce(tile: Tile) -> Array:
            scans = (kernels(device).scan(self.kind, 0.0, data, sample, tile) for sample in scanned)
            return self.formula(*(ScanTotals(*totals.transpose(1, 0, 2)) for totals in scans))

        return Reducer(
            reduce, data.values.size * len(scanned), 64 * len(data.values) * len(scanned)
        )


@dataclass(frozen=True, kw_only=True)
class ChiSquare(Comparison):
    """It depends only on the contingency table, so a test can draw tables with the data's margins.

    Attributes:
        is_alone: Whether the call has one data set. Several must share their arrangements.
    """

    is_alone: bool = False

    def for_samples(self, samples: Samples, by_rows: bool) -> BuiltIn:
        return Comparison.for_samples(
            replace(self, is_alone=samples.data_sets == 1), samples, by_rows
        )

    def replicates(self, resampler: Resampler) -> Replicates:
        samples, device = resampler.samples, resampler.device
        is_free = self.is_alone and samples.units[0].are_plain
        if (
            not (is_free and isinstance(resampler, Pairings | Regrouping))
            or resampler.arrangements.exact
        ):
            return super().replicates(resampler)
        variables = samples.flat if self.is_rowwise else [np.concatenate(samples.flat, axis=1)]
        counts = [np.unique(x, return_counts=True)[1] for x in variables]
        rows, columns = counts if self.is_rowwise else (np.array(samples.sizes), *counts)
        size, cells = samples.observations, len(rows) * len(columns)
        per_cell = _PAIRED_PER_CELL if self.is_rowwise else _REGROUPED_PER_CELL
        if size < max(_MIN_TABLE_SIZE, per_cell * cells):
            return super().replicates(resampler)
        rows, columns = device.put_all([rows.astype(float), columns.astype(float)])
        draw = partial(
            kernels(device).table_chi_squares, rows, columns, resampler.arrangements.draws
        )
        return Replicates(draw, device, cells * (40 + 2 * (size / cells) ** 0.5), 8 * len(columns))


def survival(times: Data, events: Data) -> "ResultArray | pd.Series | pd.DataFrame":
    """Make a sample for the statistic "log_rank" from survival times, some of which are censored.

    Parameters
    ----------
    times : array_like
        The time of each event or censoring. None may be negative.
    events : array_like
        1 or True for an event, and 0 or False for a censored time. If both inputs have pandas
        labels, they are matched by them.

    Returns
    -------
    ndarray or pandas.Series or pandas.DataFrame
        The times, with the censored ones negated. It keeps the labels of `times`.

    Examples
    --------
    >>> from gpustat import resample
    >>> resample.survival([5, 8, 12], [1, 0, 1]).tolist()
    [5.0, -8.0, 12.0]
    """
    labelled, events = align({"times": times, "events": events}).values()
    times, events = to_host(real_array(times, "times")), to_host(real_array(events, "events"))
    if times.shape != events.shape:
        raise InputError(
            f"times and events must match, but have shapes {times.shape}, {events.shape}"
        )
    if (times < 0).any():
        raise InputError(f"times must not be negative, but hold {np.nanmin(times)}")
    if not (np.isin(events, (0, 1)) | np.isnan(events)).all():
        raise InputError(
            "events must be 1 or True for an event, and 0 or False for a censored time"
        )
    signed = np.abs(times) * (2 * events - 1)
    if labels_of(labelled) is None:
        return signed
    sample = labelled.astype(float).copy()
    sample.iloc[:] = signed
    return sample
