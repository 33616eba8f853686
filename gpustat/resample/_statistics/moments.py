"""Statistics that follow from sums, which a kernel adds up as it draws."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat.resample._kernels import kernels
from gpustat.resample._kernels.arguments import (
    COUNTS,
    MAX_SPLIT_UNITS,
    Split,
    Target,
    Tile,
    term_count,
)
from gpustat.resample._samples.samples import Samples
from gpustat.resample._samples.ties import AVERAGED_GAIN
from gpustat.resample._samples.units import Units
from gpustat.resample._schemes.base import CountingResampler, Pool, Resampler
from gpustat.resample._schemes.cases import Cases
from gpustat.resample._schemes.models import WildResiduals
from gpustat.resample._schemes.permutations import Regrouping
from gpustat.resample._statistics import fused
from gpustat.resample._statistics.base import (
    MIN_SHARING_SETS,
    BuiltIn,
    Reducer,
    correlation_score,
    in_order_of_units,
)
from gpustat.resample._statistics.replicates import WORKSPACE, Replicates
from gpustat.resample._statistics.sums import (
    Sums,
    UnitTerms,
    centres_of,
    deviations_of,
    evaluate,
    sums_of_runs,
)

_STEP = 1e-20  # Relative to the term. A complex step has no cancellation, so it may be tiny.
_MAX_MASKED_SAMPLES = 16  # Up to this many, a pass over all observations for each sample is faster.

SumFunction: TypeAlias = Callable[[Tile], Array]  # Computes one group's sums from a tile.


def mean(x: Sums) -> Array:
    return x.mean


def mean_difference(x: Sums, y: Sums) -> Array:
    return (x.centre - y.centre) + (x.shift - y.shift)


def ratio(x: Sums, y: Sums) -> Array:
    return x.mean * x.size / (y.mean * y.size)


def welch_t(x: Sums, y: Sums) -> Array:
    return mean_difference(x, y) / x.xp.sqrt(x.variance() / x.size + y.variance() / y.size)


def pearson(x: Sums, y: Sums) -> Array:
    scale = x.xp.sqrt(x.sum_of_squares) * x.xp.sqrt(y.sum_of_squares)
    r = x.comoment(y) * (scale.real > 0) / scale
    return r / x.xp.maximum(abs(r.real), 1)


def f_oneway(*groups: Sums) -> Array:
    size, means = sum(g.size for g in groups), [mean_difference(g, groups[0]) for g in groups]
    grand_mean = sum(g.size * mean for g, mean in zip(groups, means, strict=True)) / size
    deviations = [mean - grand_mean for mean in means]
    # CuPy may take a power by logarithms, which would lose a complex step.
    between = sum(
        g.size * deviation * deviation for g, deviation in zip(groups, deviations, strict=True)
    )
    return (
        between / (len(groups) - 1) / (sum(g.sum_of_squares for g in groups) / (size - len(groups)))
    )


def _f_of_samples(x: Sums) -> Array:
    """`f_oneway` for samples that share a centre, and lie along a further axis of the sums."""
    count, size = x.size.shape[-1], x.size.sum(axis=-1)
    deviations = x.shift - (x.terms[:, 1].sum(axis=-1) / size)[..., None]
    between = (x.size * deviations * deviations).sum(axis=-1)
    return between / (count - 1) / (x.sum_of_squares.sum(axis=-1) / (size - count))


def _min_chunk(scratch: float) -> int:
    """A formula of many samples takes long in Python, however few the replicates are."""
    return min(int(WORKSPACE / 8 / scratch) + 1, 1024)


@dataclass(frozen=True, kw_only=True)
class MomentStatistic(BuiltIn):
    """A formula in the `Sums` of each sample.

    Attributes:
        products: Whether it needs the sums of squares and products.
        is_linear: Whether it is linear in the response, as the wild bootstrap needs.
    """

    formula: Callable[..., Array]
    products: bool = False
    is_linear: bool = False

    def value(self, samples: Samples, device: Device) -> Array:
        if layout := self._layout(samples):
            constants = fused.constants_of(fused.centred(samples, self.products, device), device)
            values = kernels(device).apply(fused.of_data(layout), None, constants)
            return values.reshape(self.shape(samples))
        groups = self.unit_terms(Samples(samples.arrays, samples.paired), device)
        sums = [terms.totals() for terms in groups]
        return self.evaluate(sums, [g.centres for g in groups], device).reshape(self.shape(samples))

    def of_resamples(self, resamples: Samples, device: Device) -> Array:
        if len(resamples.groups[0]) > 1:
            return self.value(resamples, device)
        xp, sums, centres = device.xp, [], []
        for values in resamples.flat:  # Any one value is a centre that avoids cancellation.
            deviations = values - values[:, :1]
            terms = [xp.full(len(values), float(values.shape[1])), deviations.sum(axis=1)]
            if self.products:
                terms.append(xp.multiply(deviations, deviations, out=deviations).sum(axis=1))
            sums.append(xp.stack(terms, axis=1)[..., None])
            centres.append(values[:, :1, None])
        return self.evaluate(sums, centres, device)

    def has_linear_jackknife(self, samples: Samples) -> bool:
        return True

    def rounding_gain(self, observations: int) -> float:
        return AVERAGED_GAIN

    def jackknife(self, samples: Samples, group: int, rows: int, device: Device) -> Array:
        if samples.clusters is None and (layout := self._layout(samples)):
            data, formula = (
                fused.centred(samples, self.products, device),
                fused.without_one(layout, group),
            )
            constants = fused.constants_of(data, device)
            values = kernels(device).apply(formula, data[group].deviations, constants)
            return in_order_of_units(values.reshape(rows, -1), samples.units[group])
        groups = self.unit_terms(samples, device)
        sums, centres = [terms.totals() for terms in groups], [terms.centres for terms in groups]
        values = device.xp.empty((rows, samples.units[group].count))
        sharing = samples.sharing(group)
        for remainders in zip(*(groups[g].totals_without_each() for g in sharing), strict=True):
            units = remainders[0][0]
            sums[sharing.start : sharing.stop] = [totals for _, totals in remainders]
            values[:, units] = self.evaluate(sums, centres, device).reshape(rows, -1)
        return values

    def replicates(self, resampler: Resampler) -> Replicates:
        samples = resampler.samples
        if isinstance(resampler, WildResiduals) and self.is_linear:
            return self._from_weights(resampler)
        has_many_samples = self.formula is f_oneway and len(samples.arrays) > _MAX_MASKED_SAMPLES
        if isinstance(resampler, Regrouping) and has_many_samples and samples.clusters is None:
            return self._f_by_label(resampler)
        has_few_sets = samples.data_sets < MIN_SHARING_SETS
        if isinstance(resampler, Cases):
            is_unshared = has_few_sets or resampler.draws[0].stream_step
            if resampler.is_plain and is_unshared and len(samples.groups[0]) <= 2:
                return self._as_drawn(resampler)
        elif isinstance(resampler, CountingResampler) and has_few_sets and not self.is_rowwise:
            pool = resampler.pool()
            if pool.split and pool.split.units <= MAX_SPLIT_UNITS:
                return self._as_split(pool, pool.split, resampler.device)
        return super().replicates(resampler)

    def _layout(self, samples: Samples) -> fused.Layout | None:
        """None if the samples are so many that a traced formula would be long."""
        width, groups = len(samples.groups[0]), len(samples.groups)
        return (
            fused.Layout(self.formula, self.products, width, groups)
            if width * groups <= 2
            else None
        )

    def _from_weights(self, wild: WildResiduals) -> Replicates:
        """Wild replicates without resamples: the statistic is linear in each unit's weight."""
        samples, device = wild.samples, wild.device
        observed, fitted, flat = self.unit_terms(samples, device), [], samples.flat
        for (_, *predictors), terms, fit in zip(samples.groups, observed, wild.fitted, strict=True):
            arrays = [fit, *(flat[sample] for sample in predictors)]
            fitted.append(UnitTerms(arrays, self.products, terms.units, device, terms.centres))
        totals = [terms.totals() for terms in fitted]
        of_fit = self.evaluate(totals, [terms.centres for terms in fitted], device)
        loadings = []  # For each group, as (data sets, values, units).
        for group, terms in enumerate(observed):
            gradient = self.gradient(totals, observed, group, device)
            gradient = gradient.reshape(-1, *terms.shape).transpose(1, 0, 2)
            parts = [gradient @ (terms[piece] - fitted[group][piece]) for piece in terms.pieces()]
            loadings.append(device.xp.concatenate(parts, axis=-1))

        def compute(chunk: Chunk) -> Array:
            changes: Array = sum(
                loading @ wild.weights(group, chunk).transpose(0, 2, 1)
                for group, loading in enumerate(loadings)
            )
            return of_fit + changes.transpose(1, 0, 2)

        weights = samples.data_sets * sum(units.count for units in samples.units)
        return Replicates(compute, device, 3.0 * weights, 16 * (weights + of_fit.size))

    def _as_drawn(self, resampler: Cases) -> Replicates:
        samples, device = resampler.samples, resampler.device
        groups, draw = fused.centred(samples, self.products, device), kernels(device).drawn_moments
        layout = fused.Layout(self.formula, self.products, len(samples.groups[0]), len(groups))
        formula = fused.of_resample(layout)
        cost = 0.6 * sum(group.deviations.size + 10 * samples.data_sets for group in groups)
        if len(groups) == 1:
            write = partial(draw, formula, groups[0], resampler.draws[0])
            return Replicates.in_place(write, device, cost)

        def compute(chunk: Chunk) -> Array:
            sums = device.xp.empty((len(groups), layout.terms * samples.data_sets, chunk.size))
            for number, (group, draws) in enumerate(zip(groups, resampler.draws, strict=True)):
                draw(formula, group, draws, chunk, Target(sums[number], chunk.start))
            sums = sums.reshape(len(groups), layout.terms, -1, chunk.size).transpose(0, 2, 1, 3)
            centres = [group.constants[:, :1, None] for group in groups]
            return self.evaluate(list(sums), centres, device)

        scratch = self._scratch(samples, len(groups))
        return Replicates(compute, device, cost + scratch / 4, scratch, grain=32)

    @staticmethod
    def _f_by_label(resampler: Regrouping) -> Replicates:
        """Sort the observations by their new samples, which then are runs of the old sizes."""
        pool, device, xp = resampler.pool(), resampler.device, resampler.device.xp
        centre = centres_of(pool.samples.flat, device)
        deviations = deviations_of(pool.samples.flat, centre, device)[..., 0]
        by_unit = deviations.take(device.put(np.argsort(pool.rows[0])), axis=1)
        starts, sizes = np.cumsum([0, *pool.sizes[:-1]]), device.put(pool.sizes, float)

        def compute(chunk: Chunk) -> Array:
            order = resampler.arrangements.table(chunk).astype(np.uint8).argsort(1, kind="stable")
            values = by_unit.take(order, axis=1)
            totals, squares = (sums_of_runs(x, starts, device) for x in (values, values * values))
            terms = xp.stack(xp.broadcast_arrays(sizes, totals, squares), axis=1)
            return _f_of_samples(Sums(terms, centre[..., None], 0, xp))

        return Replicates(compute, device, 8.0 * by_unit.size, 32 * by_unit.size, grain=32)

    def _as_split(self, pool: Pool, rule: Split, device: Device) -> Replicates:
        """One sample's sum may be the total less the other's only if the statistic is linear."""
        table = fused.split_table(pool, not self.is_linear, device)
        layout = fused.Layout(self.formula, self.products, 1, pool.labelled)
        formula = fused.of_split(layout, table.both)
        write = partial(kernels(device).split_moments, formula, table, rule)
        return Replicates.in_place(write, device, 0.25 * table.values.size + 20)

    def reducer(self, pool: Pool, device: Device) -> Reducer:
        sum_functions, centres = (self._by_label if pool.labelled else self.by_count)(pool, device)
        values = sum(array.size for array in pool.samples.arrays) * max(pool.labelled, 1)
        scratch = self._scratch(pool.samples, len(sum_functions))
        return Reducer(
            lambda tile: self.evaluate([sum_of(tile) for sum_of in sum_functions], centres, device),
            cost=0.2 * values * len(pool.samples.groups[0]) + scratch / 4,
            scratch=scratch,
            min_chunk=_min_chunk(scratch + values)
            if len(sum_functions) + len(pool.rows) > 4
            else 1,
        )

    def scores(self, samples: Samples) -> list[Array] | None:
        return list(map(correlation_score, samples.flat)) if self.formula is pearson else None

    def evaluate(self, sums: list[Array], centres: list[Array], device: Device) -> Array:
        """Apply the formula to each group's sums."""
        return evaluate(self.formula, sums, centres, device.xp)

    def gradient(
        self, sums: list[Array], groups: list[UnitTerms], group: int, device: Device
    ) -> Array:
        """With respect to one group's sums, as (values, data sets, replicates, terms)."""
        steps, partials = _STEP * groups[group].magnitudes + 1e-300, []
        for term in range(sums[group].shape[1]):
            perturbed, step = [table.astype(complex) for table in sums], steps[:, term]
            perturbed[group][:, term] += 1j * step
            value = self.evaluate(perturbed, [terms.centres for terms in groups], device)
            partials.append(value.imag / step)
        return device.xp.stack(partials, axis=-1)

    def unit_terms(self, samples: Samples, device: Device) -> list[UnitTerms]:
        flat = samples.flat
        return [
            UnitTerms([flat[sample] for sample in group], self.products, units, device)
            for group, units in zip(samples.groups, samples.units, strict=True)
        ]

    def by_count(self, pool: Pool, device: Device) -> tuple[list[SumFunction], list[Array]]:
        """For each group, the function that sums it by a tile's counts, and its centres."""
        samples, sum_functions, centres = pool.samples, list[SumFunction](), []
        for group, units in zip(samples.groups, samples.units, strict=True):
            arrays, rows = [samples.flat[sample] for sample in group], pool.rows[group[0]]
            centres.append(centres_of(arrays, device))
            if units.clusters is None:
                values = deviations_of(arrays, centres[-1], device)
                sum_of = kernels(device).weighted_sums
                sum_functions.append(
                    partial(sum_of, values, self.products, device.put(rows), COUNTS)
                )
            else:
                sum_functions.append(self._by_cluster(arrays, units, rows, device))
        return sum_functions, centres

    def _by_cluster(
        self, arrays: list[Array], units: Units, rows: Array, device: Device
    ) -> SumFunction:
        """Sum each cluster's terms once, and then weight those totals by the cluster's count."""
        totals = UnitTerms(arrays, self.products, units, device)[:]
        values, first_row = device.put(totals.transpose(0, 2, 1)), rows[0] - units.of[0]
        rows = device.put(first_row + np.arange(units.count), rows.dtype)
        return lambda tile: kernels(device).weighted_sums(values, False, rows, COUNTS, tile)[:, 1:]

    def _by_label(self, pool: Pool, device: Device) -> tuple[list[SumFunction], list[Array]]:
        centre = centres_of(pool.samples.flat[:1], device)
        sources = [
            (deviations_of([array], centre, device), self.products, device.put(rows))
            for array, rows in zip(pool.samples.flat, pool.rows, strict=True)
        ]

        def sum_of(sample: int, tile: Tile) -> Array:
            return sum(
                kernels(device).weighted_sums(*source, sample ^ origin, tile)
                for origin, source in enumerate(sources)
            )

        functions: list[SumFunction] = [partial(sum_of, sample) for sample in range(pool.labelled)]
        return functions, [centre] * pool.labelled

    def _scratch(self, samples: Samples, groups: int) -> int:
        return 16 * samples.data_sets * groups * term_count(len(samples.groups[0]), self.products)
