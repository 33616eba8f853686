"""The checked input of a resampling call, and the division of its batch into parts."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend import batch, chunks, settings
from gpustat._backend.arrays import Array, Floats, Integers, gpu_of, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.dask import pieces
from gpustat._backend.device import CPU, Device, use
from gpustat._errors import InputError
from gpustat.resample._inference.effort import resampling_effort
from gpustat.resample._samples.labels import align_samples
from gpustat.resample._samples.samples import Samples, as_sequence, check_samples
from gpustat.resample._samples.ties import precision_of, tie_tolerance
from gpustat.resample._schemes.options import Scheme
from gpustat.resample._statistics.base import BuiltIn, Statistic
from gpustat.resample._statistics.classifiers import (
    AccuracyDifference,
    ModelDifference,
    classes_as_numbers,
    gains,
)
from gpustat.resample._statistics.function import Function
from gpustat.resample._statistics.regression import LeastSquares, split_predictors

PART_VALUES = 4_000_000  # The data, or the replicates, that are worked on at once.
GPU_PART_GAIN = 32  # How many times as many a GPU takes for a built-in statistic.
MAX_STORED_BYTES = 1e9  # Bytes of replicates in a result, unless the user asks for them.
UNDEFINED = 1  # The status of a data set that gives no result.
_MIN_GROUPED_SETS = 8  # Fewer data sets with gaps stay apart, so that a cluster can share them.
_MAX_THREADED_DRAWS = 2e7  # With more draws than this, threads share a data set's replicates.


class Part(NamedTuple):
    """Some data sets. Their statistic has `rows` values, at `position` in the results."""

    samples: Samples
    first_set: int
    rows: int
    position: tuple[slice, slice | Integers]
    label: str | None  # For a progress bar, if it is the only part.


@dataclass(frozen=True)
class ResamplePlan:
    """A resampling call whose arguments have been checked.

    Attributes:
        shape: The shape of the result: the statistic's axes, then those of the batch.
        labels: The names along that shape, if it has one axis and they are known.
        min_size: The observations that each sample needs.
    """

    statistic: Statistic
    samples: Samples
    scheme: Scheme
    device: Device
    shape: tuple[int, ...]
    labels: Any
    min_size: int

    @property
    def unit(self) -> str:
        return self.scheme._describe(self.samples.strata, self.samples.clusters)

    @property
    def grid(self) -> tuple[int, int]:
        """The working shape of results: (values of the statistic, data sets)."""
        data_sets = self.samples.data_sets if self._is_separable else 1
        return math.prod(self.shape) // data_sets, data_sets

    def nan_array(self, *more_axes: int) -> Array:
        return np.full((*self.grid, *more_axes), np.nan)

    def in_shape(self, results: Array | None) -> Array | None:
        """From the axes of `grid` to those of `shape`."""
        return None if results is None else results.reshape((*self.shape, *results.shape[2:]))

    def to_output(self, results: Array) -> Array:
        return self.device.deliver(self.in_shape(results))

    def allocate_replicates(self, count: int, keep: bool | None) -> Array | None:
        """An array for `count` replicates of every value, if they are to be kept."""
        size = 8 * math.prod(self.shape) * count
        if keep:
            CPU.require(size, "the replicates", "pass keep_replicates=False")
        elif keep is not None or size > min(MAX_STORED_BYTES, CPU.budget() / 2):
            return None
        device = self.device
        if device.is_gpu and not settings.current().cluster and size < device.budget() / 4:
            return device.xp.empty((*self.grid, count))
        return device.empty_result((*self.grid, count))

    def tie_tolerance(self, part: Part, variables: list[tuple[Array, Integers | None]]) -> Floats:
        """For each of the part's rows, given the arrays that are resampled and their strata."""
        gain = self.statistic.rounding_gain(sum(part.samples.sizes))
        each = [tie_tolerance(*variable, self.samples.precision, gain) for variable in variables]
        by_set = np.max(each, axis=0)
        # A function that relates the data sets to each other needs the largest tolerance.
        return np.resize(by_set if self.grid[1] > 1 else by_set.max(), part.rows)

    def run_in_parts(
        self,
        work: Callable[..., None],
        results: Sequence[Array | None],
        count: int,
        label: str,
        *,
        independent: bool = False,
        one_by_one: bool = False,
        calls_user: bool = False,
    ) -> None:
        """Call `work(part, *outputs)` on parts that are small enough for `count` replicates.

        The outputs are the part's slices of the `results`, whose first axes are `grid`.
        """
        samples, (set_rows, data_sets) = self.samples, self.grid
        # Without their gaps, data sets of equal sizes share their draws, as complete ones do.
        can_share = isinstance(self.statistic, BuiltIn) and samples.units[0].are_plain
        can_share &= data_sets >= _MIN_GROUPED_SETS
        one_by_one |= samples.has_missing and (independent or calls_user or not can_share)
        set_size = max(set_rows * count, sum(samples.sizes))
        must_split = one_by_one or independent
        if samples.data_sets == 1 or self._stays_whole(must_split, set_size * data_sets):
            self.device.require(
                16 * set_rows * data_sets * count, "the replicates", "lower n_resamples"
            )
            whole = Part(samples, 0, set_rows * data_sets, (slice(None), slice(None)), label)
            work(whole, *results)
            return
        self.device.require(16 * set_rows * count, "a data set's replicates", "lower n_resamples")

        max_values = min(PART_VALUES, CPU.budget() / 64)
        if self.device.is_gpu and isinstance(self.statistic, BuiltIn) and not calls_user:
            max_values = min(GPU_PART_GAIN * max_values, self.device.budget() / 64)
        max_sets = max(int(max_values) // set_size, 1)
        draws = count * sum(samples.sizes)
        in_threads = independent and not (one_by_one or calls_user) and draws <= _MAX_THREADED_DRAWS
        if in_threads:
            cpu_sets = max(max_sets // 2, 1)
            max_sets = max_sets if self.device.is_gpu else cpu_sets
            has_cluster = settings.current().cluster is not None
            cost = draws * self.statistic.cost_per_value / 3
            grain = chunks.size_on_one_thread(cost, cpu_sets) if has_cluster else 1
        else:
            max_sets = grain = 1 if one_by_one else max_sets
            cost = max(chunks.LONGEST_CHUNK / (2 * max_sets), draws)

        def work_on(sets: Chunk, *outputs: Array | None) -> None:
            with settings.config(threads=1, progress=False) if in_threads else nullcontext():
                self._work_on_part(work, sets, outputs)

        batch.run(
            work_on,
            data_sets,
            self.device,
            cost=cost,
            label=label,
            outputs=results,
            axis=1,
            grain=grain,
            max_size=max_sets,
            schedule="threads" if in_threads else "in order",
            # With fewer parts than workers, the workers share each part's replicates instead.
            distribute=in_threads or data_sets // grain >= pieces.at_once(),
        )

    def _work_on_part(
        self, work: Callable[..., None], sets: Chunk, outputs: Sequence[Array | None]
    ) -> None:
        part, rows = self.samples.part(sets.rows), self.grid[0]
        if not part.has_missing:
            with np.errstate(all="ignore"):
                work(
                    Part(part, sets.start, rows * sets.size, (slice(None), sets.rows), None),
                    *outputs,
                )
            return
        for numbers, complete in part.by_sizes():
            results = [
                out if out is None else self._undefined(out, len(numbers)) for out in outputs
            ]
            if min(complete.sizes) >= self.min_size:
                position = slice(None), sets.start + numbers
                with np.errstate(all="ignore"):
                    work(Part(complete, sets.start, rows * len(numbers), position, None), *results)
            for out, result in zip(outputs, results, strict=True):
                if out is not None:
                    out[:, self._holder(out).put(numbers)] = result

    def _holder(self, array: Array) -> Device:
        return CPU if gpu_of(array) is None else self.device

    def _undefined(self, like: Array, data_sets: int) -> Array:
        shape, value = (
            (len(like), data_sets, *like.shape[2:]),
            np.nan if like.dtype.kind == "f" else UNDEFINED,
        )
        return self._holder(like).xp.full(shape, value, like.dtype)

    def _stays_whole(self, must_split: bool, values: int) -> bool:
        """Whether the statistic must see the whole batch at once.

        A vectorised function may relate the data sets to each other. So it gets all of them if they
        fit in memory, and a part only if that leaves their values unchanged.
        """
        if not (isinstance(self.statistic, Function) and self.statistic.vectorized):
            return False
        if not must_split and values <= 4 * PART_VALUES:
            return True
        if self._is_separable and (self.samples.has_missing or self._is_same_in_parts()):
            return False
        if must_split:
            raise InputError(
                f"these options take the data sets one by one, but {self.statistic.name!r} "
                f"relates those in the batch of shape {self.samples.batch} to each other"
            )
        return True

    def _is_same_in_parts(self) -> bool:
        together = to_host(self.statistic.value(self.samples, self.device)).reshape(self.grid)[
            :, -1
        ]
        try:
            alone = to_host(self.statistic.value(self.samples.part(slice(-1, None)), self.device))
        except (IndexError, ValueError):
            return False
        return alone.size == together.size and np.allclose(alone.ravel(), together, equal_nan=True)

    @property
    def _is_separable(self) -> bool:
        batch_shape = self.samples.batch
        return self.shape[max(len(self.shape) - len(batch_shape), 0) :] == batch_shape


@contextmanager
def open_plan(
    data: Any,
    statistic: Statistic,
    scheme: Scheme,
    *,
    replicates: float | Callable[[Statistic, Samples], float],
    device: str | None,
    paired: bool = True,
    by_rows: bool = True,
    min_size: int = 2,
    axis: int = 0,
    nan_policy: str = "raise",
    calls_user: bool = False,
) -> Iterator[ResamplePlan]:
    """Check the data, and enter the device.

    Args:
        replicates: Roughly how often the statistic is computed, which "auto" chooses a device by.
        by_rows: Whether the values in a row stay together, if the samples are paired.
    """
    data, is_function = as_sequence(data), isinstance(statistic, Function)
    gpu_inputs, precision = [x for x in data if gpu_of(x) is not None], precision_of(*data)
    if isinstance(statistic, LeastSquares):
        data = split_predictors(data)
    by_rows, paired = by_rows and paired, paired or isinstance(statistic, ModelDifference)
    data, codes = align_samples(
        data, scheme._inputs, paired=paired, axis=axis, in_time_order=scheme.is_sequential
    )
    scheme = scheme._with_inputs(codes)
    if isinstance(statistic, AccuracyDifference):
        data = classes_as_numbers(data)
    samples = check_samples(data, axis, paired, min_size, nan_policy, is_function)
    samples = samples.with_codes(*scheme._codes(samples.observations))
    samples, labels = replace(samples, precision=precision), samples.labels
    if samples.has_missing and samples.data_sets == 1:
        samples = _first_complete([samples], min_size)
    if isinstance(statistic, BuiltIn):
        statistic = statistic.for_samples(samples, by_rows)
    if isinstance(statistic, AccuracyDifference):
        samples = gains(samples)
    if isinstance(statistic, LeastSquares):
        labels = statistic.coefficient_names(data)

    effort = resampling_effort(
        replicates(statistic, samples) if callable(replicates) else replicates,
        cost=max(statistic.cost_per_value, scheme.cost_per_value),
        values=samples.data_sets * sum(samples.sizes),
        rows=samples.data_sets,
        parts=samples.data_sets if samples.has_missing else 1,
    )
    if (is_function or calls_user) and not gpu_inputs:
        # A function may know only NumPy, so data on the host go to a GPU only on request.
        device = settings.parse_device(device or settings.default_device()).replace("auto", "cpu")
    with use(device, *gpu_inputs, effort=effort) as target, np.errstate(all="ignore"):
        if any(array.dtype.kind in "OUS" for array in samples.arrays):  # A GPU holds no text.
            target = replace(target, index=None, asked="cpu")
        shape = _result_shape(statistic, samples, min_size, target)
        yield ResamplePlan(statistic, samples, scheme, target, shape, labels, min_size)


def _result_shape(
    statistic: Statistic, samples: Samples, min_size: int, device: Device
) -> tuple[int, ...]:
    if isinstance(statistic, BuiltIn):
        return statistic.shape(samples)
    if not samples.has_missing:
        return statistic.value(samples, device).shape
    parts = (samples.part(slice(i, i + 1)) for i in range(samples.data_sets))
    return *statistic.value(_first_complete(parts, min_size), device).shape[:-1], *samples.batch


def _first_complete(parts: Iterable[Samples], min_size: int) -> Samples:
    for part in parts:
        if min((complete := part.drop_missing()).sizes) >= min_size:
            return complete
    raise InputError(f"without the NaN, a sample has fewer than {min_size} observation(s)")
