"""A prior on some of a model's parameters, as a density on an unbounded scale."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gpustat._backend import trace
from gpustat._backend.arrays import Floats
from gpustat._errors import InputError
from gpustat.kalman._models.nonlinear.functions import require_output, traced
from gpustat.kalman._models.nonlinear.model import Nonlinear

FIRST_STEP = 0.2  # The deviation of the first proposals, on a log or logit scale.


class Prior:
    """The chains move on the logit of a parameter with two bounds, and the log of one with one.

    Attributes:
        columns: The parameters' positions among the model's.
        start, first_steps: The model's own values on that scale, and how far to move at first.
        program: From a point, the parameters and then the log-density.
    """

    def __init__(
        self, model: Nonlinear, params: Floats, bounds: Any, log_prior: Callable[[Any], Any] | None
    ) -> None:
        if not isinstance(bounds, Mapping) or not bounds:
            raise InputError("bounds must name the parameters to sample, such as {'sigma': (0, 5)}")
        model._require_params(bounds)
        self.columns = np.array([model._param_names.index(name) for name in bounds], np.int64)
        values = params[self.columns]
        limits = [_limits(name, bounds[name], v) for name, v in zip(bounds, values, strict=True)]
        if log_prior is None and not np.isfinite(limits).all():
            raise InputError(
                "a uniform prior needs finite bounds; give those, or a log_prior such as "
                "lambda p: -p['sigma'] ** 2 / 2"
            )
        density = traced(log_prior or (lambda p: 0.0), "log_prior", model._param_names)
        require_output(density, "log_prior", (1,), "one number")
        self.start = np.array(list(map(_unbounded, values, limits)))
        is_free = np.isinf(limits).all(axis=1) & (values != 0)
        self.first_steps = FIRST_STEP * np.where(is_free, abs(values), 1)

        def at_point(point: Any, *_: Any) -> Any:
            chosen, log_jacobians = zip(*map(_bounded, point, limits), strict=True)
            p = params.astype(object)
            p[self.columns] = np.array(chosen, object)
            return [*chosen, density.replay(p)[0][0] + sum(log_jacobians)]

        self.program = trace.record(at_point, len(limits), 0, 0)


def _limits(name: str, given: Any, value: float) -> tuple[float, float]:
    try:
        low, high = (None, None) if given is None else given
        low = -math.inf if low is None else float(low)
        high = math.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise InputError(f"bounds[{name!r}] must be (low, high), not {given!r}") from None
    if not low < value < high:
        raise InputError(
            f"the chains start at the model's {name} of {value:g}, which must lie strictly "
            f"between its bounds {given!r}; change it by with_params"
        )
    return low, high


def _unbounded(value: float, limits: tuple[float, float]) -> float:
    low, high = limits
    if math.isinf(low):
        return value if math.isinf(high) else math.log(high - value)
    return math.log(value - low) - (0 if math.isinf(high) else math.log(high - value))


def _bounded(z: Any, limits: tuple[float, float]) -> tuple[Any, Any]:
    """The value, and the log of its derivative but for a constant."""
    low, high = limits
    if math.isinf(low):
        return (z, 0.0) if math.isinf(high) else (high - np.exp(z), z)
    if math.isinf(high):
        return low + np.exp(z), z
    return low + (high - low) / (1 + np.exp(-z)), -abs(z) - 2 * np.log1p(np.exp(-abs(z)))
