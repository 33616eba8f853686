"""Permutation tests of many features at once, with Westfall and Young's (1993) adjustments."""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Floats, Integers, as_array, fill, picked, to_host
from gpustat._backend.blas import blas_threads
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device, use
from gpustat._backend.prediction import Effort
from gpustat._backend.progress import progress
from gpustat._core.checks import choice, fraction, real_array
from gpustat._core.labels import labels_of
from gpustat._core.status import report
from gpustat._core.streams import MAX_REPLICATES, seed_and_key
from gpustat._errors import InputError
from gpustat.resample._inference.contrasts import Contrast, Designs, contrast_of
from gpustat.resample._inference.pvalues import pvalue_of_count
from gpustat.resample._kernels import kernels
from gpustat.resample._procedures.permutation import describe_arrangements
from gpustat.resample._procedures.plot import histogram
from gpustat.resample._procedures.result import ResamplingResult
from gpustat.resample._samples.labels import align
from gpustat.resample._samples.ties import precision_of
from gpustat.resample._samples.units import Units
from gpustat.resample._schemes.arrangements import check_count
from gpustat.resample._schemes.options import Clusters, Scheme, Strata, check_scheme
from gpustat.resample._statistics.replicates import serial_blas

if TYPE_CHECKING:
    import pandas as pd

_SIDES = {"two-sided": 0, "greater": 1, "less": -1}
_STATUS_MESSAGES = {
    "constant": "the feature is constant, or the covariates explain it, so it was left out",
    "missing": "the feature has NaN, so it was left out",
}
BLOCK_VALUES = 4_000_000  # Of the features, or of the permuted designs, that are held at once.
_PRODUCT_COST = 0.05  # Nanoseconds on one core for a term of a matrix product.
_PERMUTATIONS_AT_ONCE = 256  # Enough for a CPU's matrix product to run at its full speed.


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MaxTResult(ResamplingResult):
    """A test of each feature.

    Attributes:
        pvalue: Not adjusted for the other features.
        pvalue_stepdown, pvalue_singlestep: They control the family-wise error rate.
        pvalue_fdr: Benjamini and Hochberg's adjustment of `pvalue`.
        null_distribution: Each arrangement's largest |t|; one-sided, its largest or smallest t.
    """

    statistic: Any
    pvalue: Any
    pvalue_stepdown: Any
    pvalue_singlestep: Any
    pvalue_fdr: Any
    null_distribution: Any
    exact: bool
    alternative: str
    n_resamples: int
    seed: int

    def threshold(self, alpha: float = 0.05) -> float:
        """A t beyond this has a single-step p of at most `alpha`; infinite if none can have."""
        sign, observed = _SIDES[self.alternative] or 1, int(not self.exact)
        allowed = (
            int(fraction(alpha, "alpha") * (self.n_resamples + observed) * (1 + 1e-12)) - observed
        )
        maxima = np.sort(sign * to_host(self.null_distribution))
        return float(sign * (maxima[-1 - allowed] if allowed >= 0 else np.inf))

    def to_frame(self) -> "pd.DataFrame":
        """A row for each feature."""
        names = "statistic", "pvalue", "pvalue_stepdown", "pvalue_singlestep", "pvalue_fdr"
        return self._frame(**{name: getattr(self, name) for name in names})

    def plot(self, alpha: float = 0.05, ax: Any = None) -> Any:
        """Draw the null distribution, the top feature and the threshold. Returns the axes."""
        observed = self._extremity(to_host(self.statistic))
        top = np.nanmax(observed) * (_SIDES[self.alternative] or 1)
        threshold = self.threshold(alpha)
        marks = {
            f"observed {top:.4g}": top,
            f"{100 * alpha:g}% threshold {threshold:.4g}": threshold,
        }
        return histogram(self.null_distribution, f"most extreme {self.name}", marks, ax)

    def _extremity(self, t: Floats) -> Floats:
        return t * side if (side := _SIDES[self.alternative]) else np.abs(t)

    def _summary(self) -> "pd.DataFrame":
        return self.to_frame().iloc[np.argsort(-self._extremity(to_host(self.statistic)))[:10]]

    def _heading(self) -> str:
        return (
            f"Max-T test of {self.name} in {len(self.status):,} features, {self.alternative}: "
            f"{describe_arrangements(self)}; {(to_host(self.pvalue_stepdown) <= 0.05).sum():,} "
            f"significant at 5% by step-down, threshold {self.threshold():.4g}"
        )


def max_t(
    values: Any,
    groups: Any = None,
    covariates: Any = None,
    *,
    n_resamples: float = 9999,
    alternative: str = "two-sided",
    scheme: Scheme | None = None,
    nan_policy: str = "raise",
    rng: Any = None,
    device: str | None = None,
) -> MaxTResult:
    """Test every feature, and adjust for their number by the largest t of each permutation.

    Args:
        values: Samples x features, of any real type. It is read in blocks, so it may be a memmap.
        groups: Two labels, for Welch's t of the later in sorted order less the earlier; or numbers,
            for the t of a slope; or None, to test for a mean of 0 by flipping signs.
        covariates: Samples x covariates. The t is then a regression's, and residuals are permuted.
        alternative: "two-sided", which goes by |t|, "less" or "greater".
        scheme: `Strata` to permute within, or `Clusters` that move as one.
        nan_policy: "raise", or "omit" to leave out the features that have NaN.

    The other arguments are as in `permutation_test`.
    """
    max_count, scheme = check_count(n_resamples), check_scheme(scheme, Strata, Clusters)
    alternative = choice(alternative, "alternative", _SIDES)
    omit = choice(nan_policy, "nan_policy", ("raise", "omit")) == "omit"
    # Only the labels of `values` are aligned, so that a memory map is never copied.
    rows = [] if (index := labels_of(values)) is None else index.to_series()
    aligned = align({"values": rows, "groups": groups, "covariates": covariates} | scheme.inputs)
    groups, covariates = aligned["groups"], aligned["covariates"]
    scheme = scheme.with_inputs(aligned)
    features = _Features(values)
    with (
        use(device, values, effort=features.effort(max_count)) as target,
        np.errstate(all="ignore"),
    ):
        contrast, given = contrast_of(
            groups, covariates, features.size, _SIDES[alternative], target
        )
        units = Units(features.size, *scheme.codes(features.size))
        seed, key = seed_and_key(rng)
        designs = Designs(contrast, given, units, key, max_count)
        count, exact = designs.arrangements.extent
        if exact and count == 1:
            raise InputError("the scheme allows no other arrangement: no stratum has a contrast")
        CPU.require(32 * count, "the null distribution", "lower n_resamples")

        with blas_threads():
            t, thresholds, status = _observe(features, contrast, omit)
        usable = np.flatnonzero(status == 0)
        if not len(usable):
            raise InputError("every feature is constant or has NaN, so there is nothing to test")
        ascending = usable[np.argsort(thresholds[usable], kind="stable")]
        (unadjusted, stepdown), maxima = _count(
            features, ascending, thresholds[ascending], contrast, designs
        )
        null = contrast.t_of_scores(maxima) * (_SIDES[alternative] or 1)

    def by_feature(pvalues: Floats) -> Array:
        everywhere = np.full(len(t), np.nan)
        everywhere[ascending] = pvalues
        return target.deliver(everywhere)

    stepdown = np.maximum.accumulate(stepdown[::-1])[::-1]
    return MaxTResult(
        statistic=target.deliver(np.where(status, np.nan, t)),
        pvalue=by_feature(pvalue_of_count(unadjusted, count, exact)),
        pvalue_stepdown=by_feature(pvalue_of_count(stepdown, count, exact)),
        pvalue_singlestep=by_feature(
            pvalue_of_count(
                count - np.sort(maxima).searchsorted(thresholds[ascending]), count, exact
            )
        ),
        pvalue_fdr=by_feature(_benjamini_hochberg(pvalue_of_count(unadjusted, count, exact))),
        null_distribution=target.deliver(null),
        exact=exact,
        alternative=alternative,
        n_resamples=count,
        seed=seed,
        name=contrast.name,
        unit=scheme.describe(units.strata, units.clusters),
        status=report(status, _STATUS_MESSAGES, "features"),
        labels=features.labels,
        device=target.name,
    )


class _Features:
    """The user's matrix, which is never copied whole. One block at a time becomes float64."""

    def __init__(self, values: Any) -> None:
        self.labels = getattr(values, "columns", None)
        is_plain = hasattr(values, "shape") and not np.ma.isMaskedArray(values)
        matrix = as_array(values) if is_plain else real_array(values, "values")
        if matrix.dtype.kind not in "biuf":
            matrix = real_array(values, "values")
        if matrix.ndim not in (1, 2) or matrix.size == 0 or len(matrix) < 2:
            raise InputError(
                f"values must be samples x features, with at least 2 samples, "
                f"but has the shape {matrix.shape}"
            )
        self._matrix = matrix.reshape(len(matrix), -1)
        self.precision = precision_of(values)
        self.size, self.count = self._matrix.shape

    def effort(self, n_resamples: float) -> Effort:
        """The matrix is read twice: for the observed statistics, and in their order."""
        permutations, values = min(n_resamples, MAX_REPLICATES), self._matrix.size
        permutations = min(permutations, math.factorial(min(self.size, 20)))
        return Effort(
            _PRODUCT_COST * values * permutations,
            problems=permutations * self.count,
            traffic=2 * self._matrix.nbytes,
            launches=500,
            scaling=0.12,
        )

    def blocks(self, count: int, device: Device) -> Iterator[slice]:
        step = max(int(min(BLOCK_VALUES, device.budget() / 100)) // self.size, 1)
        return (slice(start, start + step) for start in range(0, count, step))

    def read(self, which: slice | Integers, device: Device) -> Array:
        """As (features, samples), on the device."""
        if isinstance(which, slice):
            return device.put(self._matrix[:, which].T, np.float64)
        # Read the columns in storage order, and then put them into the order asked for.
        order = np.argsort(which)
        columns = device.put(picked(self._matrix, slice(None), which[order]).T, np.float64)
        return columns[device.put(np.argsort(order))]


def _observe(
    features: _Features, contrast: Contrast, omit: bool
) -> tuple[Floats, Floats, Integers]:
    """Each feature's t, the score that a permutation has to reach, and its status."""
    (t, thresholds), status = np.empty((2, features.count)), np.zeros(features.count, np.intp)
    xp = contrast.device.xp
    for block in features.blocks(features.count, contrast.device):
        values = features.read(block, contrast.device)
        if (refused := xp.isinf(values) if omit else ~xp.isfinite(values)).any():
            feature, sample = np.argwhere(to_host(refused))[0]
            raise InputError(
                f"values[{sample}, {block.start + feature}] is {float(values[feature, sample])}; "
                "correct it, or pass nan_policy='omit' to leave out the features with NaN"
            )
        standardised, spread = contrast.standardised(values)
        rounding = contrast.rounding(values, spread, features.precision)
        t[block] = to_host(contrast.t(standardised))
        thresholds[block] = to_host(contrast.thresholds(standardised, rounding))
        status[block] = np.where(
            to_host(xp.isnan(values).any(axis=1)), 2, np.isinf(to_host(rounding))
        )
    return t, thresholds, status


def _count(
    features: _Features,
    ascending: Integers,
    thresholds: Floats,
    contrast: Contrast,
    designs: Designs,
) -> tuple[Integers, Floats]:
    """The unadjusted and step-down counts, and each permutation's highest score.

    `ascending` lists the usable features from the lowest observed score to the highest.
    """
    count, at_once = designs.arrangements.count, max(2 * BLOCK_VALUES // contrast.design.size, 1)
    grain = min(at_once, _PERMUTATIONS_AT_ONCE)
    at_once -= at_once % grain

    def work(piece: Chunk, piece_maxima: Floats) -> Iterator[Integers]:
        piece_counts, size = np.zeros((2, len(ascending)), np.int64), len(piece_maxima)
        running_max = contrast.device.xp.full(size, -np.inf)
        with progress("max-T", size * len(ascending)) as advance:
            for start in range(0, size, at_once):
                permutations = Chunk(start, min(start + at_once, size), np.zeros(1, np.uint8))
                permuted = designs(permutations.after(piece.start))
                for block in features.blocks(len(ascending), contrast.device):
                    values = features.read(ascending[block], contrast.device)
                    factors = contrast.factors(contrast.standardised(values)[0], permuted)
                    piece_counts[:, block] += _step_down(
                        factors, contrast, thresholds[block], running_max[permutations.rows]
                    )
                    advance(permutations.size * len(thresholds[block]))
        fill(piece_maxima, running_max)
        yield piece_counts

    counts, maxima = np.zeros((2, len(ascending)), np.int64), np.empty(count)
    batch.run(
        work,
        count,
        contrast.device,
        cost=_PRODUCT_COST * len(ascending) * contrast.design.size,
        label="max-T",
        outputs=[maxima],
        collect=counts.__iadd__,
        grain=grain,
        schedule="whole",
        distribute=True,
    )
    return counts, maxima


def _step_down(
    factors: list[tuple[Array, Array]], contrast: Contrast, thresholds: Floats, maxima: Array
) -> Integers:
    device = contrast.device
    counts = np.zeros((2, len(thresholds)), np.int64)
    lock = threading.Lock()
    thresholds = device.put(thresholds)

    def work(chunk: Chunk) -> None:
        chunk_factors = [(features, design[chunk.rows]) for features, design in factors]
        chunk_counts = to_host(
            kernels(device).step_down(chunk_factors, contrast.score, thresholds, maxima[chunk.rows])
        )
        with lock:
            counts[...] += chunk_counts

    with serial_blas():
        batch.run(
            work,
            len(maxima),
            device,
            cost=_PRODUCT_COST * len(factors) * factors[0][0].size,
            label=None,
            grain=len(maxima) if device.is_gpu else _PERMUTATIONS_AT_ONCE,
            max_size=None if device.is_gpu else _PERMUTATIONS_AT_ONCE,
        )
    return counts


def _benjamini_hochberg(pvalues: Floats) -> Floats:
    order, adjusted = np.argsort(pvalues)[::-1], np.empty_like(pvalues)
    adjusted[order] = np.minimum.accumulate(
        pvalues[order] * len(order) / np.arange(len(order), 0, -1)
    )
    return adjusted
