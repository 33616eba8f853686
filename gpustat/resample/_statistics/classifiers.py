"""Differences between two models on the same cases. The data are (labels, first, second)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, gpu_of, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._errors import InputError
from gpustat.resample._kernels import kernels
from gpustat.resample._kernels.arguments import Scan, SortedPool, Tile
from gpustat.resample._samples.samples import Samples
from gpustat.resample._schemes.base import Pool, Resampler
from gpustat.resample._schemes.permutations import ScoreSwaps
from gpustat.resample._statistics.base import BuiltIn, Reducer
from gpustat.resample._statistics.comparisons import ScanTotals
from gpustat.resample._statistics.moments import MomentStatistic
from gpustat.resample._statistics.ordering import midranks, order_rows
from gpustat.resample._statistics.replicates import Replicates


@dataclass(frozen=True, kw_only=True)
class ModelDifference(BuiltIn):
    """Its samples are always paired, and a test exchanges the two models within each row."""

    samples: tuple[int, int | None] = (3, 3)
    is_rowwise: bool = True

    def for_samples(self, samples: Samples, by_rows: bool) -> BuiltIn:
        if len(samples.arrays) != 3:
            raise InputError(
                f"the statistic {self.name!r} takes data=(labels, first model, second model), but "
                f"data holds {len(samples.arrays)} sample(s)"
            )
        return self


@dataclass(frozen=True, kw_only=True)
class RankingDifference(ModelDifference):
    """A formula in the scan of the cases with the higher label, for one model less the other."""

    kind: Scan
    formula: Callable[[ScanTotals], Array]

    def for_samples(self, samples: Samples, by_rows: bool) -> BuiltIn:
        super().for_samples(samples, by_rows)
        labels = samples.flat[0]
        lowest, highest = (end.reduce(labels, axis=1, keepdims=True) for end in (np.fmin, np.fmax))
        if ((labels > lowest) & (labels < highest)).any() or not (lowest < highest).any():
            raise InputError(
                f"the statistic {self.name!r} takes (labels, first scores, second scores) with two "
                f"labels, but data[0] holds {len(np.unique(labels)):,} distinct value(s)"
            )
        return self

    def rounding_gain(self, observations: int) -> float:
        return 0.0  # Rounding keeps the order of the values.

    def reducer(self, pool: Pool, device: Device) -> Reducer:
        labels, *models = pool.samples.flat
        pools = [order_rows(Pool(Samples((labels, x)), pool.rows), device) for x in models]
        return Reducer(
            lambda tile: self._difference(pools, tile, device), 2 * labels.size, 128 * len(labels)
        )

    def replicates(self, resampler: Resampler) -> Replicates:
        if not isinstance(resampler, ScoreSwaps):
            return super().replicates(resampler)
        # Ranks change neither model's statistic, and are exchangeable where scales differ.
        device, (labels, *models) = resampler.device, resampler.samples.flat
        both = Samples((np.tile(labels, 2), np.concatenate(list(map(midranks, models)), axis=1)))
        # The tile gets two rows for each unit: whether it stays, and whether it is swapped.
        stays = resampler.pool().rows[0]
        swapped = stays + resampler.arrangements.units
        orders = (stays, swapped), (swapped, stays)
        pools = [order_rows(Pool(both, [np.concatenate(rows)]), device) for rows in orders]

        def compute(chunk: Chunk) -> Array:
            swaps = resampler.tile(chunk).cells
            cells = device.xp.concatenate([swaps ^ np.uint8(1), swaps], axis=2)
            return self._difference(pools, Tile(cells, chunk.size), device)

        scratch = 4 * resampler.cells + 128 * len(labels)
        return Replicates(compute, device, 4.0 * labels.size, scratch, grain=kernels(device).LANES)

    def _difference(self, pools: list[SortedPool], tile: Tile, device: Device) -> Array:
        scans = (kernels(device).scan(self.kind, 0.0, pool, 0, tile) for pool in pools)
        first, second = (self.formula(ScanTotals(*totals.transpose(1, 0, 2))) for totals in scans)
        return first - second


@dataclass(frozen=True, kw_only=True)
class AccuracyDifference(ModelDifference, MomentStatistic):
    """The mean of one derived sample, `gains`. A test of its signs is McNemar's."""

    def for_samples(self, samples: Samples, by_rows: bool) -> BuiltIn:
        super().for_samples(samples, by_rows)
        return replace(self, is_rowwise=False)


def gains(samples: Samples) -> Samples:
    """1 where only the first model is right, -1 where only the second is, and otherwise 0."""
    labels, *models = samples.arrays
    first, second = (_hits(labels, x, f"data[{i}]") for i, x in enumerate(models, 1))
    return replace(samples, arrays=(first - second,), precision=np.dtype(float))


def _hits(labels: Floats, predictions: Floats, name: str) -> Floats:
    is_missing = np.isnan(labels) | np.isnan(predictions)
    is_class = is_missing | (predictions == np.rint(predictions))
    if not (is_class.all() or (is_class | np.isin(predictions, labels)).all()):
        are_probabilities = ((labels == 0) | (labels == 1)) & (abs(predictions - 0.5) <= 0.5)
        if not (are_probabilities | is_missing).all():
            raise InputError(
                f"for accuracy, {name} must hold predicted labels, or probabilities for the "
                f"labels 0 and 1, but holds {predictions[~is_class][0]:g}"
            )
        predictions = (predictions > 0.5).astype(float)
    return np.where(is_missing, np.nan, predictions == labels)


def classes_as_numbers(data: list[Any]) -> list[Any]:
    """If labels and predictions are all text, number the classes alike in each. Missing is NaN."""
    arrays = [to_host(sample) for sample in data if gpu_of(sample) is None]
    if len(arrays) < len(data) or not all(array.dtype.kind in "OUS" for array in arrays):
        return data
    import pandas as pd

    codes = pd.factorize(np.concatenate([array.astype(object).ravel() for array in arrays]))[0]
    numbers = np.split(np.where(codes < 0, np.nan, codes), np.cumsum([a.size for a in arrays])[:-1])
    return [part.reshape(array.shape) for part, array in zip(numbers, arrays, strict=True)]
