"""A family of models in the form in which a kernel fits it."""

from typing import NamedTuple

from gpustat._backend.trace import Program
from gpustat._core.optimize import Plan
from gpustat.kalman._kernels.system import Moments, Structure, System

# A series' facts begin with these: its first value, the steps of that value and past its last one,
# and its largest magnitude. A model may keep further ones.
FIRST_VALUE, BEGIN, END, LARGEST = range(SURVEYED := 4)

# A stationary start sums its terms by doubling, until the transition's power is this small.
# The doublings suffice for a root of 1 - 1e-11.
MAX_DOUBLINGS, SETTLED = 44, 1e-30
# At this interval, the filter looks for a step that changes no covariance by more than this share.
STEADY_INTERVAL, STEADY_CHANGE = 16, 2e-15


class TracedModel(NamedTuple):
    """The arithmetic before and after the filter.

    Attributes:
        build: From a point and the series' facts to the parameters, the arrays of a `System` and
            those of the first `Moments`. For a stationary start a transition and a drift follow,
            and the first covariance is given as that transition's noise.
        conclude: From the parameters, the request's purpose, the facts and the filter's `Totals` to
            the answer, the report and the new facts.
    """

    structure: Structure
    plan: Plan
    build: Program
    conclude: Program

    @property
    def is_stationary(self) -> bool:
        return len(self.build.outputs) > 1 + len(System._fields) + len(Moments._fields)

    @property
    def parameters(self) -> int:
        return self.build.outputs[0][0]
