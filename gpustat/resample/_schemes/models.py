"""Resamples from a model that is fitted to each data set: wild and parametric."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._core.checks import finite_array
from gpustat._errors import InputError
from gpustat.resample._kernels import kernels
from gpustat.resample._kernels.arguments import Draws
from gpustat.resample._samples.samples import Samples
from gpustat.resample._schemes.base import Resampler, Resamples
from gpustat.resample._schemes.cases import urn_of

_ROOT_5 = math.sqrt(5)
_EQUALLY_LIKELY = {
    "rademacher": np.array([1.0, -1.0]),
    "webb": np.sqrt([1.5, 1, 0.5, 0.5, 1, 1.5]) * np.repeat([-1, 1], 3),
}
_SIMULATED = "the model's sample"
_UNIFORM_STEPS = 2**30  # An integer below this stands in for a uniform number.


def wild_weights(
    kind: str, data_sets: int, units: int, draws: Draws, chunk: Chunk, device: Device
) -> Array:
    """Weights of mean 0 and variance 1, as (data sets, replicates, units)."""
    if kind == "normal":
        return kernels(device).normal_draws(data_sets, units, draws, chunk)
    choices = _UNIFORM_STEPS if kind == "mammen" else len(_EQUALLY_LIKELY[kind])
    picks = kernels(device).list_draws(data_sets, urn_of(units, choices, device), draws, chunk)
    if kind == "mammen":  # Two values whose third moment is also 1.
        return (1 + _ROOT_5) / 2 - _ROOT_5 * (
            picks < _UNIFORM_STEPS * (_ROOT_5 + 1) / (2 * _ROOT_5)
        )
    return device.put(_EQUALLY_LIKELY[kind]).take(picks)


class _Model(Resampler):
    def __init__(self, samples: Samples, device: Device, draws: list[Draws]) -> None:
        super().__init__(samples, device)
        self._draws = draws
        self._draw_sets = samples.data_sets if draws[0].stream_step else 1

    def _in_batch(self, arrays: list[Array]) -> Resamples:
        return Resamples([a.reshape(*self.samples.batch, *a.shape[1:]) for a in arrays])


class WildResiduals(_Model):
    """The wild bootstrap. The first sample of each group is the response, and `fitted` its fit."""

    def __init__(self, samples: Samples, device: Device, draws: list[Draws], kind: str) -> None:
        super().__init__(samples, device, draws)
        self._kind, groups = kind, ([samples.flat[i] for i in group] for group in samples.groups)
        self.fitted = [y - _residuals(y, predictors) for y, *predictors in groups]

    def weights(self, group: int, chunk: Chunk) -> Array:
        units, draws = self.samples.units[group].count, self._draws[group]
        return wild_weights(self._kind, self._draw_sets, units, draws, chunk, self.device)

    def resamples(self, chunk: Chunk) -> Resamples:
        arrays = [array.reshape(self.samples.data_sets, 1, -1) for array in self.arrays]
        for group, units in enumerate(self.samples.units):
            weights = self.weights(group, chunk)
            fitted = self.device.put(self.fitted[group])[:, None]
            if not units.are_plain:
                weights = weights.take(self.device.put(units.of), axis=-1)
            arrays[group] = fitted + (arrays[group] - fitted) * weights
        responses = len(self.fitted)
        return self._in_batch(
            arrays[:responses] + [x.repeat(chunk.size, 1) for x in arrays[responses:]]
        )


def _residuals(response: Floats, predictors: list[Floats]) -> Floats:
    """The residuals of each data set from least squares with an intercept."""
    residuals = response - response.mean(axis=1, keepdims=True)
    if not predictors:
        return residuals
    design = np.stack([x - x.mean(axis=1, keepdims=True) for x in predictors], axis=-1)
    design /= np.maximum(np.abs(design).max(axis=1, keepdims=True), np.finfo(float).tiny)
    return residuals - (design @ (np.linalg.pinv(design) @ residuals[..., None]))[..., 0]


class Normal(_Model):
    """Draws from a fitted normal distribution, which is multivariate for paired samples."""

    def __init__(self, samples: Samples, device: Device, draws: list[Draws]) -> None:
        super().__init__(samples, device, draws)
        self._fits = []
        for group in samples.groups:
            values = np.stack([samples.flat[sample] for sample in group], axis=-1)
            means = values.mean(axis=1, keepdims=True)
            root: Any = np.linalg.qr((values - means) / math.sqrt(values.shape[1]), mode="r")
            self._fits.append(device.put_all([means[:, None], root[:, None]]))

    def resamples(self, chunk: Chunk) -> Resamples:
        arrays = []
        for (means, root), units, draws in zip(
            self._fits, self.samples.units, self._draws, strict=True
        ):
            size, rank = units.observations, root.shape[-2]
            normals = self.kernels.normal_draws(self._draw_sets, size * rank, draws, chunk)
            normals = normals.reshape(self._draw_sets, chunk.size, size, rank)
            values = normals @ root if rank > 1 else normals * root
            values += means
            arrays += [values[..., sample] for sample in range(values.shape[-1])]
        return self._in_batch(arrays)


class Exponential(_Model):
    def __init__(self, samples: Samples, device: Device, draws: list[Draws]) -> None:
        super().__init__(samples, device, draws)
        if len(samples.groups) < len(samples.arrays) or min(x.min() for x in samples.arrays) < 0:
            raise InputError("the exponential model is for unpaired samples with no negative value")
        self._means = [device.put(x.mean(axis=1)[:, None, None]) for x in samples.flat]

    def resamples(self, chunk: Chunk) -> Resamples:
        draw = partial(self.kernels.normal_draws, self._draw_sets, chunk=chunk, exponential=True)
        each = zip(self._means, self.samples.sizes, self._draws, strict=True)
        return self._in_batch([mean * draw(size, draws) for mean, size, draws in each])


class Simulated(_Model):
    """The user's model gets a Generator whose state depends only on the stream and replicate."""

    runs_in_order = True

    def __init__(
        self, samples: Samples, device: Device, draws: list[Draws], model: Callable[..., Any]
    ) -> None:
        super().__init__(samples, device, draws)
        self._model = model

    def resamples(self, chunk: Chunk) -> Resamples:
        (key, stream, stream_step), flat = self._draws[0], self.samples.flat
        arrays = [np.empty((len(x), chunk.size, x.shape[1])) for x in flat]
        rng, shapes = np.random.Generator(np.random.Philox(key=key)), [x.shape[1:] for x in flat]
        state = rng.bit_generator.state  # Setting it is much faster than making a Generator.
        for data_set, replicate in np.ndindex(self.samples.data_sets, chunk.size):
            state["state"]["counter"][2:] = chunk.start + replicate, stream + data_set * stream_step
            rng.bit_generator.state = state
            simulated = self._model(rng, *[x[data_set].copy() for x in flat])
            if len(flat) == 1 and np.ndim(simulated) == 1:
                simulated = [simulated]
            if list(map(np.shape, simulated)) != shapes:
                raise InputError(f"the model must return samples of the sizes {self.samples.sizes}")
            for array, sample in zip(arrays, simulated, strict=True):
                is_real = type(sample) is np.ndarray and sample.dtype.kind in "biuf"
                array[data_set, replicate] = sample if is_real else finite_array(sample, _SIMULATED)
        for array in arrays:
            if not (is_finite := np.isfinite(array).all(axis=-1)).all():
                finite_array(array[~is_finite][0], _SIMULATED)
        return self._in_batch(self.device.put_all(arrays))
