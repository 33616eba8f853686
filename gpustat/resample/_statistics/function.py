"""The user's own function as a statistic."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, as_array, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.jit import compiled
from gpustat._errors import InputError
from gpustat.resample._samples.samples import Samples
from gpustat.resample._schemes.base import Resampler, Resamples
from gpustat.resample._schemes.permutations import Permuter
from gpustat.resample._statistics.base import Statistic
from gpustat.resample._statistics.fallback import HostFallback
from gpustat.resample._statistics.replicates import Replicates


class Function(Statistic):
    """A vectorised function gets `axis=-1`, and the device's arrays if it can take them.

    Any other function gets NumPy vectors.
    """

    def __init__(
        self, function: Callable[..., Any], vectorized: bool | None, batch: int | None
    ) -> None:
        self.name = getattr(function, "__name__", "statistic")
        self._function, self._batch, self.vectorized = function, batch, bool(vectorized)
        if vectorized is None:
            with suppress(TypeError, ValueError):  # Some compiled functions have no signature.
                self.vectorized = "axis" in inspect.signature(function).parameters
        self._is_compiled = compiled.is_jitted(function) and not self.vectorized
        self._fallback = HostFallback()

    def value(self, samples: Samples, device: Device) -> Array:
        if not self.vectorized:
            return device.put(self._by_rows([array.copy() for array in samples.arrays], None))
        return self._fallback.run(
            lambda: self._on_last_axis((device.put(a).copy() for a in samples.arrays), device)
        )

    def replicates(self, resampler: Resampler) -> Replicates:
        samples, device = resampler.samples, resampler.device
        # As in SciPy, a test puts the replicates ahead of the batch, and a bootstrap behind it.
        replicate_axis = 0 if isinstance(resampler, Permuter) else -2
        shape = self.value(samples, device).shape

        def compute(chunk: Chunk) -> Array:
            if self.vectorized:
                return self._fallback.run(
                    lambda: self._along_axis(
                        resampler.resamples(chunk), replicate_axis, shape, device
                    )
                )
            values = self._by_rows(*resampler.resamples(chunk))
            if values.shape[:-1] != shape:
                raise self._shape_error(shape, values.shape[:-1], "a resample")
            return device.put(values)

        values = sum(array.size for array in samples.arrays)
        # A minimum cost keeps chunks short for a function with a high cost per call.
        floor = 0 if self.vectorized or self._is_compiled else 2e5 * samples.data_sets
        in_order = resampler.runs_in_order or not self._is_compiled
        return Replicates(
            compute,
            device,
            10.0 * values + floor,
            16 * values,
            max_chunk=self._batch,
            in_order=in_order,
        )

    def _along_axis(
        self, resamples: Resamples, replicate_axis: int, shape: tuple[int, ...], device: Device
    ) -> Array:
        xp, (arrays, lengths) = device.xp, resamples
        count = arrays[0].shape[-2]
        if lengths is not None:  # Resamples of the same sizes share a call.
            joined = xp.empty((*shape, count))
            distinct, kinds = np.unique(lengths, axis=1, return_inverse=True)
            for kind, sizes in enumerate(distinct.T.tolist()):
                alike = device.put((kinds == kind).nonzero()[0])
                cut = [a[..., alike, :n] for a, n in zip(arrays, sizes, strict=True)]
                joined[..., alike] = self._along_axis(Resamples(cut), replicate_axis, shape, device)
            return joined
        values = self._on_last_axis((_moved(a, -2, replicate_axis, xp) for a in arrays), device)
        axes = [a for a in range(len(shape) + 1) if values.shape == (*shape[:a], count, *shape[a:])]
        if len(axes) > 1 and count > 1:  # Several axes have that length, so try a single resample.
            one = self._on_last_axis(
                (xp.moveaxis(a[..., :1, :], -2, replicate_axis) for a in arrays), device
            )
            axes = [axis for axis in axes if one.shape[axis] == 1]
        if axes:
            return _moved(values, axes[0], -1, xp)
        raise self._shape_error(shape, values.shape, f"{count} resamples")

    def _on_last_axis(self, arrays: Iterable[Array], device: Device) -> Array:
        return self._numbers(self._call(*map(self._fallback.argument, arrays), axis=-1), device)

    def _shape_error(
        self, shape: tuple[int, ...], actual: tuple[int, ...], given: str
    ) -> InputError:
        hint = (
            "reduce just `axis`, or else pass vectorized=False"
            if self.vectorized
            else "return the same shape each time"
        )
        return InputError(
            f"the statistic {self.name!r} gave the shape {shape} for the data but {actual} for "
            f"{given}; it must {hint}"
        )

    def _by_rows(self, arrays: list[Array], lengths: Integers | None) -> Floats:
        """Call the function for each index of the leading axes, which come last in the result."""
        leading = arrays[0].shape[:-1]
        rows = tuple(np.ascontiguousarray(to_host(a)).reshape(-1, a.shape[-1]) for a in arrays)
        sizes = np.array([[a.shape[-1] for a in arrays]]) if lengths is None else lengths.T
        sizes = np.ascontiguousarray(np.tile(sizes, (len(rows[0]) // len(sizes), 1)))
        if self._is_compiled:
            first = self._call(*(a[0, :n].copy() for a, n in zip(rows, sizes[0], strict=True)))
            values = np.empty((len(sizes), *self._numbers(first).shape))
            self._with_note(
                compiled.apply_to_rows, self._function, rows, sizes, values.reshape(len(sizes), -1)
            )
        else:
            cut = rows if lengths is None else map(_cut, rows, sizes.T)
            values = self._numbers(self._with_note(list, map(self._function, *cut)))
        return np.moveaxis(values, 0, -1).reshape((*values.shape[1:], *leading))

    def _call(self, *arrays: Array, **axis: int) -> Any:
        return self._with_note(self._function, *arrays, **axis)

    def _with_note(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """Call `function`. An exception passes through, with a note that names the statistic."""
        try:
            return function(*args, **options)
        except Exception as error:
            error.add_note(
                f"The statistic {self.name!r} failed on the data or on a resample of them. "
                "Let it return NaN where it is undefined."
            )
            raise

    def _numbers(self, returned: Any, device: Device | None = None) -> Array:
        try:
            if device and device.is_gpu and isinstance(returned, list | tuple):
                returned = [to_host(part) for part in returned]
            values = as_array(returned)
            if values.dtype.kind not in "biuf" or values.size == 0:
                raise TypeError(f"it returned {returned!r:.80}")
        except (TypeError, ValueError) as error:
            raise InputError(
                f"the statistic {self.name!r} must return real numbers, in the same shape each "
                f"time: {error}"
            ) from None
        return device.put(values, np.float64) if device else values.astype(np.float64)


def _moved(array: Array, axis: int, to: int, xp: Any) -> Array:
    """`moveaxis` takes as long as a small statistic does, even if it has nothing to move."""
    return array if (axis - to) % array.ndim == 0 else xp.moveaxis(array, axis, to)


def _cut(rows: Array, lengths: Integers) -> list[Array]:
    return [row[:length] for row, length in zip(rows, lengths, strict=True)]
