"""The likelihood and the filter, for a batch of series."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpustat._backend import chunks
from gpustat._backend.arrays import Array, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device, use
from gpustat._core.checks import choice
from gpustat._core.result import Result
from gpustat._core.status import report
from gpustat._errors import InputError
from gpustat.kalman import _cpu, _cuda
from gpustat.kalman._model import StateSpace
from gpustat.kalman._series import Layout, as_batch
from gpustat.kalman._system import SINGULAR, TROUBLES, Outputs, System

if TYPE_CHECKING:
    import pandas as pd

_COUNTS = "status", "diffuse_steps"


class State(NamedTuple):
    """The state one step past the data: the `initial_mean` and `initial_cov` to go on from."""

    mean: Any
    cov: Any


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FilterResult(Result):
    """Arrays are (series, time, ...), without the series axis if `y` had none.

    Attributes:
        loglik: The log-likelihood of each series.
        mean: Of the state given the data up to each time; NaN while a state is still diffuse.
        var: The variances of the same.
        cov: Their whole covariance matrices with `cov="full"`, else None.
        innovations: Each observation less its prediction from earlier times and from the earlier
            variables of its own row. NaN where it is missing, and in the diffuse phase.
        innovation_var: The variances of the innovations.
        diffuse_steps: The length of the diffuse phase.
        state: Where to resume when more observations come.
        status: "ok", or what was wrong with that series.
    """

    loglik: Any
    mean: Any
    var: Any
    cov: Any
    innovations: Any
    innovation_var: Any
    diffuse_steps: Any
    state: State
    status: Any
    _layout: Layout

    def to_frame(self) -> "pd.DataFrame":
        """A row for each series and time, and columns `mean_0`, ..., `var_0`, ... by state."""
        import pandas as pd

        steps, states = self.mean.shape[-2:]
        times = range(steps) if self._layout.times is None else self._layout.times
        index = pd.Index(times, name=getattr(times, "name", None) or "time")
        if self._layout.batched:
            index = pd.MultiIndex.from_product(
                [self._series(), index], names=["series", index.name]
            )
        columns = [f"{name}_{state}" for name in ("mean", "var") for state in range(states)]
        values = np.concatenate([to_host(self.mean), to_host(self.var)], axis=-1)
        return pd.DataFrame(values.reshape(-1, 2 * states), index, columns)

    def _series(self) -> Any:
        return range(np.size(self.status)) if self._layout.series is None else self._layout.series

    def _heading(self) -> str:
        steps, states = self.mean.shape[-2:]
        return f"Kalman filter: {np.size(self.status):,} series, {steps:,} steps, {states} state(s)"

    def _summary(self) -> "pd.DataFrame":
        import pandas as pd

        names = "loglik", "diffuse_steps", "status"
        return pd.DataFrame({n: to_host(getattr(self, n)).ravel() for n in names}, self._series())


def loglik(model: StateSpace, y: Any, *, device: str | None = None) -> Any:
    """The exact log-likelihood of each series. A diffuse start follows KFAS's convention.

    `y` is (series, time, observed), (series, time) or (time,), and NaN is missing. A DataFrame
    has time down its rows, and a column per series or, for a multivariate model, per variable.
    """
    with use(device, y) as place:
        out, layout = _run(model, y, None, place)
        report(to_host(out.status), TROUBLES, "series")
        return layout.restore(place.deliver(out.loglik))


def filter(
    model: StateSpace, y: Any, *, cov: str = "diag", device: str | None = None
) -> FilterResult:
    """The distribution of the state at each time, given the data up to then.

    `y` is as in `loglik`. `cov="full"` keeps whole covariance matrices, not only the variances.
    """
    full = choice(cov, "cov", ("diag", "full")) == "full"
    with use(device, y) as place:
        out, layout = _run(model, y, "full" if full else "diag", place)
        codes = to_host(out.status)
        if (codes >= SINGULAR).any():
            for array in out[Outputs._fields.index("mean") :]:
                array[out.status >= SINGULAR] = np.nan

        def finish(array: Array) -> Any:
            return layout.restore(place.deliver(array))

        matrices = out.spread.reshape(*out.mean.shape, model.states) if full else None
        return FilterResult(
            loglik=finish(out.loglik),
            mean=finish(out.mean),
            var=finish(out.spread[:, :, :: model.states + 1].copy() if full else out.spread),
            cov=finish(matrices) if full else None,
            innovations=finish(out.innovations),
            innovation_var=finish(out.innovation_var),
            diffuse_steps=finish(out.diffuse_steps),
            state=State(finish(out.next_mean), finish(out.next_cov)),
            status=layout.restore(report(codes, TROUBLES, "series")),
            _layout=layout,
            device=place.name,
        )


def _run(model: StateSpace, y: Any, keep: str | None, device: Device) -> tuple[Outputs, Layout]:
    if not isinstance(model, StateSpace):
        raise InputError(f"model must be a kalman.StateSpace, not {type(model).__name__}")
    y, layout = as_batch(y, model.observed)
    count, steps, observed = y.shape
    system, structure = model._for_data(count, steps)

    states, errors = (model.states, observed) if keep else (0, 0)
    spread = states * states if keep == "full" else states
    kept = 8 * steps * (states + spread + 2 * errors)
    holder = device if device.home == device.index else CPU
    holder.require(count * kept, "the filter's output", "filter fewer series at a time")
    shapes = [(), (), (), *((steps, size) for size in (states, spread, errors, errors))]
    out = Outputs._make(
        device.empty_result((count, *shape), np.int32 if name in _COUNTS else np.float64)
        for name, shape in zip(Outputs._fields, [*shapes, (states,), (states, states)], strict=True)
    )
    kernels = _cuda if device.is_gpu else _cpu

    def work(chunk: Chunk) -> None:
        part = System(*(device.put(a[chunk.rows] if len(a) > 1 else a) for a in system))
        results = Outputs(*(array[chunk.rows] for array in out))
        kernels.filter_series(structure, part, device.put(y[chunk.rows]), chunk, results)

    products = structure.states * (
        structure.states * observed + sum(map("+-?".count, structure.transition))
    )
    inputs = 8 * steps * observed + sum(a[0].nbytes for a in system if len(a) > 1)
    chunks.run(
        work,
        count,
        device,
        cost=steps * (2 + products / 8) + kept / 2,
        label="Kalman filter",
        scratch=inputs + kernels.scratch_bytes(structure, kept),
        grain=_cpu.lanes_for(structure),
    )
    return out, layout
