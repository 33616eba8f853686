"""A nonlinear model in the form in which the Gaussian filters' kernels take it.

A *direction* is a column of the root of the joint covariance of the state and the noise. Along each
one, a function of them has a *slope* and a *curvature*. With `centre` for its value at the mean,

    mean = centre + shift, where shift = sum(curvature)
    cov = sum(slope slope') + curvature_weight sum(curvature curvature') + shift_weight shift shift'

and its covariance with the state is sum(slope direction'). The extended filter takes exact slopes
and no curvature. With central differences, these are the moments of the unscented transform.
"""

from typing import NamedTuple

from gpustat._backend.arrays import Array
from gpustat._backend.trace import Program
from gpustat._core.optimize import Plan

ZERO_PIVOT = 1e-13  # A pivot within this share of its variance is rounding error.
ZERO_VARIANCE = 1e-15  # So is a variance that an observation reduces to this share.


class GaussianModel(NamedTuple):
    """Each program takes the mean, a direction, t and p, to the centre, slope and curvature."""

    transition: Program
    observation: Program
    curvature_weight: float
    shift_weight: float

    @property
    def states(self) -> int:
        return self.transition.outputs[0][0]

    @property
    def directions(self) -> int:
        return self.transition.inputs[1][0]

    @property
    def observed(self) -> int:
        return self.observation.outputs[0][0]

    @property
    def named_values(self) -> int:
        """The parameters and the inputs."""
        return self.transition.inputs[3][0]

    @property
    def record_length(self) -> int:
        """What a step leaves for the smoother: this state's intercept, gain and covariance."""
        return self.states * (1 + 2 * self.states)

    @property
    def step_cost(self) -> float:
        """The rough nanoseconds of one step on a CPU."""
        m, n, p = self.states, self.directions, self.observed
        operations = n * self.transition.text.count("\n") + m * self.observation.text.count("\n")
        return 10 + (operations + m * m * (m + n) + m * p * (m + p) + p**3 / 3) / 25


class Series(NamedTuple):
    """Some series on the device.

    Attributes:
        lengths, first_steps: Each one's number of steps, and the t of its first.
        params, inputs, mean, cov, obs_cov: (series or 1, time or 1, rows, columns).
    """

    y: Array
    lengths: Array
    first_steps: Array
    params: Array
    inputs: Array
    mean: Array
    cov: Array
    obs_cov: Array


class FittedModel(NamedTuple):
    """The arithmetic before and after the filter of a fit.

    Attributes:
        build: From a point, the series' facts and its p, to p, the first mean and covariance,
            `obs_cov`, and 0 or else NaN if those are not valid. A moment that does not depend on
            the parameters is empty, and so stays as it is.
        conclude: From the purpose, the facts, p, that 0 or NaN and the filter's `Totals`, to the
            answer and the report.
    """

    model: GaussianModel
    plan: Plan
    build: Program
    conclude: Program
