"""The checked input of a resampling call, and the division of its batch into parts."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend import chunks, pieces, settings
from gpustat._backend.arrays import Array, Floats, Integers, gpu_of, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device, use
from gpustat._errors import InputError
from gpustat.resample._samples.labels import align_samples
from gpustat.resample._samples.samples import Samples, as_sequence, check_samples
from gpustat.resample._samples.ties import precision_of, tie_tolerance
from gpustat.resample._schemes.options import Scheme
from gpustat.resample._statistics.base import BuiltIn, Statistic
from gpustat.resample._statistics.function import Function
from gpustat.resample._statistics.regression import LeastSquares, split_predictors

PART_VALUES = 4_000_000  # The data, or the replicates, that are worked on at once.
MAX_STORED_BYTES = 1e9  # Bytes of replicates in a result, unless the user asks for them.
UNDEFINED = 1  # The status of a data set that gives no result.
_MAX_THREADED_DRAWS = 2e7  # With more draws than this, threads share a data set's replicates.


class Part(NamedTuple):
    """A run of data sets. Their statistic has `rows` values, at `position` in the results."""

    samples: Samples
    first_set: int
    rows: int
    position: tuple[slice, slice]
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
        return self.scheme.describe(self.samples.strata, self.samples.clusters)

    @property
    def grid(self) -> tuple[int, int]:
        """The working shape of results: (values of the statistic, data sets)."""
        data_sets = self.samples.data_sets if self._is_separable else 1
        return math.prod(self.shape) // data_sets, data_sets

    def nan_array(self, *more_axes: int) -> Array:
        return np.full((*self.grid, *more_axes), np.nan)

    def to_output(self, results: Array) -> Array:
        return self.device.deliver(results.reshape((*self.shape, *results.shape[2:])))

    def allocate_replicates(self, count: int, keep: bool | None) -> Array | None:
        """An array for `count` replicates of every value, if they are to be kept."""
        size = 8 * math.prod(self.shape) * count
        if keep:
            CPU.require(size, "the replicates", "pass keep_replicates=False")
        elif keep is not None or size > min(MAX_STORED_BYTES, CPU.budget() / 2):
            return None
        return self.device.empty_result((*self.grid, count))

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
        one_by_one |= samples.has_missing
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

        max_sets = max(int(min(PART_VALUES, CPU.budget() / 64)) // set_size, 1)
        draws = count * sum(samples.sizes)
        in_threads = independent and not (one_by_one or calls_user) and draws <= _MAX_THREADED_DRAWS
        if in_threads:
            cost, grain = float(draws), chunks.size_on_one_thread(draws, max(max_sets // 16, 1))
        else:
            max_sets = grain = 1 if one_by_one else max_sets
            cost = chunks.LONGEST_CHUNK / (2 * max_sets)  # Each part has chunks of its own.

        def work_on_piece(rows: slice, *outputs: Array | None) -> None:
            def work_on(chunk: Chunk) -> None:
                chunk_outputs = [None if out is None else out[:, chunk.rows] for out in outputs]
                with settings.config(threads=1, progress=False) if in_threads else nullcontext():
                    self._work_on_part(work, chunk.after(rows.start), chunk_outputs)

            size = max(max_sets // 16, 1) if in_threads and not self.device.is_gpu else max_sets
            chunks.run(
                work_on,
                rows.stop - rows.start,
                self.device,
                cost=cost,
                label=label,
                most=size,
                in_order=not in_threads,
            )

        if in_threads or data_sets // grain >= pieces.at_once():
            pieces.spread(
                work_on_piece,
                data_sets,
                self.device,
                cost=max(cost, draws),
                label=label,
                writes=results,
                axis=1,
                grain=grain,
            )
        else:  # With fewer parts than workers, the workers share each part's replicates.
            work_on_piece(slice(0, data_sets), *results)

    def _work_on_part(
        self, work: Callable[..., None], sets: Chunk, outputs: list[Array | None]
    ) -> None:
        part = self.samples.part(sets.rows)
        if self.samples.has_missing:
            part = part.drop_missing()
            for out in outputs:
                if out is not None:
                    out[...] = np.nan if out.dtype.kind == "f" else UNDEFINED
        if min(part.sizes) >= self.min_size:
            position = slice(None), sets.rows
            with np.errstate(all="ignore"):
                work(Part(part, sets.start, self.grid[0] * sets.size, position, None), *outputs)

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
        batch = self.samples.batch
        return self.shape[max(len(self.shape) - len(batch), 0) :] == batch


@contextmanager
def open_plan(
    data: Any,
    statistic: Statistic,
    scheme: Scheme,
    *,
    paired: bool,
    by_rows: bool,
    min_size: int,
    axis: int,
    nan_policy: str,
    device: str | None,
    calls_user: bool = False,
) -> Iterator[ResamplePlan]:
    """Check the data, and enter the device. `by_rows` says that paired values stay together."""
    data, is_function = as_sequence(data), isinstance(statistic, Function)
    if (is_function or calls_user) and all(gpu_of(sample) is None for sample in data):
        # A function may know only NumPy, so data on the host go to a GPU only on request.
        device = settings.parse_device(device or settings.default_device()).replace("auto", "cpu")
    with use(device, *data) as target, np.errstate(all="ignore"):
        precision = precision_of(*data)
        if isinstance(statistic, LeastSquares):
            data = split_predictors(data)
        data, codes = align_samples(
            data, scheme.inputs, paired=paired, axis=axis, in_time_order=scheme.is_sequential
        )
        scheme = scheme.with_inputs(codes)
        samples = check_samples(data, axis, paired, min_size, nan_policy, is_function)
        samples = samples.with_codes(*scheme.codes(samples.observations))
        samples, labels = replace(samples, precision=precision), samples.labels
        if samples.has_missing and samples.data_sets == 1:
            samples = _first_complete([samples], min_size)
        if isinstance(statistic, BuiltIn):
            statistic = statistic.for_samples(samples, by_rows)
            shape = statistic.shape(samples)
        elif samples.has_missing:
            parts = (samples.part(slice(i, i + 1)) for i in range(samples.data_sets))
            one = statistic.value(_first_complete(parts, min_size), target)
            shape = *one.shape[:-1], *samples.batch
        else:
            shape = statistic.value(samples, target).shape
        if isinstance(statistic, LeastSquares):
            labels = statistic.coefficient_names(data)
        yield ResamplePlan(statistic, samples, scheme, target, shape, labels, min_size)


def _first_complete(parts: Iterable[Samples], min_size: int) -> Samples:
    for part in parts:
        if min((complete := part.drop_missing()).sizes) >= min_size:
            return complete
    raise InputError(f"without the NaN, a sample has fewer than {min_size} observation(s)")
