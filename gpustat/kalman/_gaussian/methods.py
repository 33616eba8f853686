"""The two approximations, as programs that probe a model's functions along a direction."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from gpustat._backend import trace
from gpustat._backend.trace.derivatives import directional_derivative
from gpustat._core.checks import choice
from gpustat._errors import InputError
from gpustat.kalman._kernels.gaussian.model import GaussianModel
from gpustat.kalman._models.nonlinear.model import Nonlinear

MAX_SIZE = 256  # States, noises or observed variables.


@dataclass(frozen=True)
class Unscented:
    """The unscented filter with your own sigma points, to pass as `method=`.

    For n states, the points lie alpha sqrt(n + kappa) standard deviations from the mean, and have
    the weights of Wan and van der Merwe (2000). Those of the noise lie as far out.

    Parameters
    ----------
    alpha : float
        Scales the distance of the points.
    beta : float
        The centre's weight in a covariance is its weight in a mean plus 1 - alpha^2 + beta.
    kappa : float
        It must be above -n.

    Notes
    -----
    The points of `method="unscented"` have the weights of Julier and Uhlmann (1997). With more than
    three states and noises, the centre's weight in a covariance is raised just enough to keep every
    variance from becoming negative. All sigma points are drawn again before each update.

    Examples
    --------
    >>> from gpustat import kalman
    >>> kalman.Unscented(alpha=0.5)
    Unscented(alpha=0.5, beta=2.0, kappa=0.0)
    """

    alpha: float = 1.0
    beta: float = 2.0
    kappa: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, numbers.Real) or not math.isfinite(value):
                raise InputError(f"{name} must be a finite number, not {value!r}")


Method: TypeAlias = str | Unscented | None


def checked(method: Method) -> str | Unscented:
    if isinstance(method, Unscented):
        return method
    return choice("unscented" if method is None else method, "method", ("unscented", "extended"))


def approximation(model: Nonlinear, method: Method) -> GaussianModel:
    if model._observe is None:
        raise InputError(
            "the extended and unscented filters need a model with observe and obs_cov, but this "
            "one has a log_density; use kalman.particle_filter"
        )
    if max(model.states, model.noises, model.observed) > MAX_SIZE:
        raise InputError(
            f"the extended and unscented filters take at most {MAX_SIZE} states, noises and "
            "observed variables; use kalman.ensemble_filter"
        )
    return _approximation(model._transition, model._observe, checked(method))


@lru_cache(64)
def _approximation(
    transition: trace.Program, observe: trace.Program, method: str | Unscented
) -> GaussianModel:
    (states,), (noises,), _, named = transition.inputs
    weights = _weights(method, states, states + noises)

    def probe(program: trace.Program, split: Callable[[Any], list[Any]]) -> trace.Program:
        """`split` takes the program's first arguments from a vector of the state and the noise."""

        def along(mean: Any, direction: Any, t: Any, p: Any) -> tuple[Any, ...]:
            point = np.concatenate([mean, np.zeros(noises)])
            if method == "extended":
                arguments = *split(point), t, p
                centre, slope = directional_derivative(program, arguments, split(direction))
                return centre, slope, np.zeros(len(centre))
            distance = math.sqrt(weights[0])
            (centre,), (up,), (down,) = (
                program.replay(*split(point + side * (distance * direction)), t, p)
                for side in (0, 1, -1)
            )
            curvature = (up - centre) + (down - centre)
            return centre, (up - down) * (0.5 / distance), curvature * (0.5 / weights[0])

        along.__name__ = "the model at its sigma points"
        return trace.record(along, states, states + noises, (), named)

    return GaussianModel(
        probe(transition, lambda joint: [joint[:states], joint[states:]]),
        probe(observe, lambda joint: [joint[:states]]),
        *weights,
    )


def _weights(method: str | Unscented, states: int, directions: int) -> tuple[float, float]:
    """Those of the curvatures and of the shift. The first is the points' squared distance."""
    if not isinstance(method, Unscented):
        # Julier and Uhlmann's points have a normal's fourth moments. Beyond three directions,
        # their weight of -1 could make a variance negative.
        return (0.0, 0.0) if method == "extended" else (3.0, -min(1.0, 3 / directions))
    if (squared := method.alpha**2 * (states + method.kappa)) <= 0:
        raise InputError(f"alpha must not be 0, and kappa must be above -{states}, unlike {method}")
    return float(squared), float(method.beta - method.alpha**2)
