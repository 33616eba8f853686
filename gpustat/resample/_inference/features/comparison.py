"""From the arguments of a test of many features to their observed statistics."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers, picked, to_host
from gpustat._backend.device import CPU, Device, use
from gpustat._backend.prediction import Effort
from gpustat._core.checks import choice
from gpustat._core.labels import labels_of
from gpustat._core.status import report
from gpustat._core.streams import MAX_REPLICATES, seed_and_key
from gpustat._errors import InputError
from gpustat.resample._inference.features.contrasts import Contrast, contrast_of
from gpustat.resample._inference.features.designs import Designs, are_unequal
from gpustat.resample._inference.features.matrix import Features, real_values
from gpustat.resample._kernels.features import feature_kernels
from gpustat.resample._kernels.features.arguments import Summary
from gpustat.resample._kernels.features.cpu.scores import PRODUCT_COST
from gpustat.resample._samples.labels import align
from gpustat.resample._samples.ties import (
    AVERAGED_GAIN,
    EPS,
    MIN_TOLERANCE,
    precision_of,
    storage_error,
)
from gpustat.resample._samples.units import Units
from gpustat.resample._schemes.arrangements import check_count
from gpustat.resample._schemes.options import Clusters, Scheme, Strata, check_scheme
from gpustat.resample._statistics.replicates import serial_blas

SIDES = {"two-sided": 0, "greater": 1, "less": -1}
_STATUS_MESSAGES = {
    "constant": "the feature is constant, or the covariates explain it, so it was left out",
    "missing": "the feature has NaN, so it was left out",
}


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The data, their arrangements, and what was observed.

    Attributes:
        shape: That of one sample.
        statistic, status: For every feature.
        usable: The features whose status is 0.
        thresholds: For each of those, the score that a permutation has to reach.
    """

    features: Features
    contrast: Contrast
    designs: Designs
    device: Device
    shape: tuple[int, ...]
    labels: Any
    alternative: str
    seed: int
    unit: str
    statistic: Floats
    status: Integers
    usable: Integers
    thresholds: Floats

    def result_fields(self) -> dict[str, Any]:
        """The fields that both tests' results have. It warns of the features that were left out."""
        return {
            "exact": self.designs.arrangements.exact,
            "alternative": self.alternative,
            "n_resamples": self.designs.arrangements.count,
            "seed": self.seed,
            "name": self.contrast.name,
            "unit": self.unit,
            "status": report(self.status, _STATUS_MESSAGES, "features").reshape(self.shape),
            "labels": self.labels,
            "device": self.device.name,
        }


@contextmanager
def compare(
    values: Any,
    groups: Any,
    covariates: Any,
    n_resamples: float,
    alternative: str,
    scheme: Scheme | None,
    nan_policy: str,
    rng: Any,
    device: str | None,
    *,
    is_grid: bool,
    extra_cost: float = 0,
) -> Iterator[Comparison]:
    """Check the arguments of `max_t`, enter their device, and fit every feature.

    Args:
        is_grid: Whether a sample may have several axes.
        extra_cost: Nanoseconds for a feature in a permutation, beyond its product.
    """
    max_count, scheme = check_count(n_resamples), check_scheme(scheme, Strata, Clusters)
    alternative = choice(alternative, "alternative", SIDES)
    omit = choice(nan_policy, "nan_policy", ("raise", "omit")) == "omit"
    # Only the labels of `values` are aligned, so that a memory map is never copied.
    rows = [] if (index := labels_of(values)) is None else index.to_series()
    aligned = align({"values": rows, "groups": groups, "covariates": covariates} | scheme._inputs)
    scheme, array = scheme._with_inputs(aligned), real_values(values, is_grid)
    size, shape = len(array), array.shape[1:]
    tests = min(max_count, MAX_REPLICATES, math.factorial(min(size, 20))) * math.prod(shape)
    cost = tests * (PRODUCT_COST * size + extra_cost)
    effort = Effort(cost, problems=tests, traffic=array.nbytes, launches=50)
    with use(device, values, effort=effort) as target, np.errstate(all="ignore"), serial_blas():
        units = Units(size, *scheme._codes(size))
        contrast = contrast_of(
            aligned["groups"], aligned["covariates"], size, SIDES[alternative], are_unequal(units)
        )
        seed, key = seed_and_key(rng)
        designs = Designs(contrast, units, key, max_count, target)
        limitation = ", exchanged among those of one size" * designs.by_size
        if designs.arrangements.extent == (1, True):
            reason = "clusters of one size never differ" * designs.by_size
            raise InputError(
                f"the scheme allows no other arrangement: {reason or 'no stratum has a contrast'}"
            )
        CPU.require(32 * designs.arrangements.count, "the null distribution", "lower n_resamples")

        features = Features(array.reshape(size, -1), target)
        summary, storage = _summarise(features, designs, precision_of(values), target)
        if (refused := np.isinf(summary.largest) if omit else ~np.isfinite(summary.largest)).any():
            raise _not_finite(features, int(refused.argmax()), shape, omit)
        # How far rounding can move a standardised feature's product with the design.
        arithmetic = EPS * (summary.largest / summary.spread + size) + MIN_TOLERANCE / size**0.5
        rounding = arithmetic + AVERAGED_GAIN * (storage + contrast.predictor_error) / size**0.5
        status = np.where(np.isnan(summary.largest), 2, ~((arithmetic < 0.01) & (storage < 1)))
        if not len(usable := np.flatnonzero(status == 0)):
            raise InputError("every feature is constant or has NaN, so there is nothing to test")
        yield Comparison(
            features=features,
            contrast=contrast,
            designs=designs,
            device=target,
            shape=shape,
            labels=getattr(values, "columns", None),
            alternative=alternative,
            seed=seed,
            unit=scheme._describe(units.strata, units.clusters) + limitation,
            statistic=np.where(status, np.nan, contrast.statistic(summary)),
            status=status,
            usable=usable,
            thresholds=contrast.thresholds(summary, rounding)[usable],
        )


def _summarise(
    features: Features, designs: Designs, precision: Any, device: Device
) -> tuple[Summary, Floats]:
    """Each feature's fit, and its error from storage in a narrow type."""
    xp, is_narrow = device.xp, precision != np.float64
    table = xp.empty((features.count, len(Summary._fields)))
    storage = (xp if is_narrow else np).zeros(features.count)
    for block in features.blocks(features.count):
        values = features.columns(block)
        feature_kernels(device).standardise(values, None, designs.regression, table[block])
        if is_narrow:
            storage[block] = storage_error(values.T, Summary(*table[block].T).spread, precision, xp)
    return Summary(*to_host(table).T), to_host(storage)


def _not_finite(features: Features, feature: int, shape: tuple[int, ...], omit: bool) -> InputError:
    column = to_host(picked(features.matrix, slice(None), np.array([feature])))[:, 0]
    sample = int((np.isinf(column) if omit else ~np.isfinite(column)).argmax())
    index = [sample, *map(int, np.unravel_index(feature, shape))]
    hint = ", or pass nan_policy='omit' to leave out the features with NaN"
    return InputError(
        f"values{index} is {column[sample]}; correct it{hint if np.isnan(column[sample]) else ''}"
    )
