"""The built-in statistics, and how the `statistic` argument finds one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpustat._backend import settings
from gpustat._backend.arrays import gpu_of
from gpustat._backend.device import Device, use
from gpustat._core.checks import choice, whole_number
from gpustat._core.streams import MOST_REPLICATES
from gpustat.resample._function import UserFunction
from gpustat.resample._moments import MomentStatistic, mean_difference, pearson, ratio, welch_t
from gpustat.resample._quantile import Quantile
from gpustat.resample._statistic import Statistic

_BUILT_IN = (
    MomentStatistic("mean", lambda x: x.mean),
    MomentStatistic("var", lambda x: x.variance(), squares=True),
    MomentStatistic("std", lambda x: x.variance() ** 0.5, squares=True),
    MomentStatistic("mean_difference", mean_difference, sample_count=2),
    MomentStatistic("ratio", ratio, sample_count=2),
    MomentStatistic("welch_t", welch_t, sample_count=2, squares=True),
    MomentStatistic("pearson", pearson, sample_count=2, squares=True, products=True),
    Quantile("median", 0.5),
)
BY_NAME: dict[str, Statistic] = {statistic.name: statistic for statistic in _BUILT_IN}
_FROM_NUMPY: tuple[tuple[Any, Statistic], ...] = (
    (np.mean, BY_NAME["mean"]),
    (np.median, BY_NAME["median"]),
    (np.var, MomentStatistic("var", lambda x: x.variance(ddof=0), squares=True)),
    (np.std, MomentStatistic("std", lambda x: x.variance(ddof=0) ** 0.5, squares=True)),
)


@contextmanager
def statistic_on_device(
    statistic: Any, vectorized: bool | None, batch: int | None, device: str | None, data: list[Any]
) -> Iterator[tuple[Statistic, Device]]:
    """The statistic that the user means, and the device that it runs on."""
    if batch is not None:
        batch = whole_number(batch, "batch", 1, MOST_REPLICATES)
    statistic = next((ours for theirs, ours in _FROM_NUMPY if statistic is theirs), statistic)
    if callable(statistic):
        # It may know only NumPy, so it goes to a GPU only on request or with data that are there.
        on_host = all(gpu_of(sample) is None for sample in data)
        if on_host and settings.parse_device(device or settings.default_device()) == "auto":
            device = "cpu"
    elif not isinstance(statistic, Statistic):
        statistic = BY_NAME[choice(statistic, "statistic, unless it is a function,", BY_NAME)]
    with use(device, *data) as place:
        if callable(statistic):
            statistic = UserFunction(statistic, vectorized, batch, place)
        yield statistic, place
