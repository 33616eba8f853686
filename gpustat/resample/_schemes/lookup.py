"""Finds the resampler for a bootstrap scheme."""

from gpustat._backend.device import Device
from gpustat._errors import InputError
from gpustat.resample._kernels.arguments import Draws
from gpustat.resample._samples.samples import Samples
from gpustat.resample._schemes.base import Resampler
from gpustat.resample._schemes.cases import Cases
from gpustat.resample._schemes.models import Exponential, Normal, Simulated, WildResiduals
from gpustat.resample._schemes.options import Blocks, Parametric, Scheme, Wild


def bootstrap_resampler(
    samples: Samples, scheme: Scheme, device: Device, key: int, first_set: int | None
) -> Resampler:
    """The resampler of a scheme.

    If each data set has its own random stream, `first_set` is the number of the first of them. If
    they share their draws, it is None.
    """
    groups = len(samples.distinct_units)
    stream, step = (0, 0) if first_set is None else (first_set * groups, groups)
    if stream + step * samples.data_sets > 2**32:
        raise InputError("at most 2^32 samples can have random streams of their own")
    # Groups that share their clusters draw them from one stream, and so draw the same ones.
    draws = [
        Draws(key, stream + samples.sharing(group).start, step)
        for group in range(len(samples.groups))
    ]
    if isinstance(scheme, Wild):
        return WildResiduals(samples, device, draws, scheme.weights)
    if not isinstance(scheme, Parametric):
        return Cases(samples, device, draws, scheme if isinstance(scheme, Blocks) else None)
    if callable(scheme.model):
        return Simulated(samples, device, draws, scheme.model)
    return {"normal": Normal, "exponential": Exponential}[scheme.model](samples, device, draws)
