"""A family of state-space models as an objective of the optimiser.

A family writes its arithmetic once, in NumPy, with a row for each request. Where that can be traced
and the model is small, the whole fit is one kernel. Otherwise the host calls the same methods.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend import trace
from gpustat._backend.arrays import Array, Floats
from gpustat._core.optimize import CHECK, Plan
from gpustat.kalman._fitting.specification import Block, Specification
from gpustat.kalman._kernels import statuses
from gpustat.kalman._kernels import totals as filter_status
from gpustat.kalman._kernels.system import Structure
from gpustat.kalman._kernels.totals import FIELDS, Totals
from gpustat.kalman._kernels.traced.model import LARGEST, SURVEYED, TracedModel
from gpustat.kalman._models.matrices import Matrices, first_state, system_of, with_errors

_TYPICAL = 0.3  # It stands for an entry that is not known, in working out a model's patterns.


class SymbolicModel(NamedTuple):
    """One model that does not vary, but for the design's last `design_entries` entries.

    Attributes:
        is_stationary: Whether the stationary covariance of the states that are not diffuse is added
            to the first one.
        has_mean: Whether a stationary start keeps the given mean.
    """

    matrices: Matrices
    diffuse: Any
    design_entries: int = 0
    is_stationary: bool = False
    has_mean: bool = False


class Objective(ABC):
    """The likelihood of a specification, in coordinates where every point is allowed.

    Each series has a row of *facts*: those that `_kernels.traced.model` lists, and `further_facts`.

    Args:
        structure: That of a typical model.
        plan: It has one space, and reports the parameters and then the informative observations.
    """

    further_facts = 0

    def __init__(self, specification: Specification, structure: Structure, plan: Plan) -> None:
        self.specification, self.structure, self.plan = specification, structure, plan

    @abstractmethod
    def params(self, points: Floats, facts: Floats) -> Floats: ...

    @abstractmethod
    def symbolic_model(self, params: Any) -> SymbolicModel:
        """For one row of symbols. It raises `TraceError` if there is none."""

    @abstractmethod
    def conclude(
        self, params: Floats, purposes: Any, facts: Floats, totals: Totals
    ) -> tuple[Floats, Floats, Floats]:
        """The answers and reports (see `respond`), and the facts after a check or a start."""

    @abstractmethod
    def prepare(self, block: Block, facts: Array) -> dict[str, Any]:
        """Fill in the further facts. Returns any `own_starts` and `warm` points, on the host."""

    def design_entries(self, block: Block) -> Floats:
        """(series or 1, time, entries)."""
        return block.regressors.values

    def trial_bytes(self, block: Block) -> int:
        """What the host allocates to build one model."""
        return block.regressors.values[0].nbytes * len(block.regressors.counts)

    def offsets(self, facts: Floats) -> Any:
        """What is taken from each series' observations."""
        return np.zeros(len(facts))

    @cached_property
    def traced(self) -> TracedModel | None:
        structures: list[Structure] = []

        def build(point: Any, facts: Any) -> tuple[Any, ...]:
            params = self.params(point[None], facts[None])
            model = self.symbolic_model(params)
            structures.append(_structure(model))
            return params[0], *_arrays(model, structures[0], self.offsets(facts[None]))

        def conclude(params: Any, purpose: Any, facts: Any, totals: Any) -> tuple[Any, ...]:
            rows = params[None], purpose, facts[None], Totals(*totals[:, None])
            return tuple(result[0] for result in self.conclude(*rows))

        width = SURVEYED + self.further_facts
        try:
            built = trace.record(build, self.plan.width, width)
        except trace.TraceError:
            return None
        concluded = trace.record(conclude, built.outputs[0], (), width, FIELDS)
        return TracedModel(structures[0], self.plan, built, concluded)


def _structure(model: SymbolicModel) -> Structure:
    typical = np.vectorize(lambda entry: _TYPICAL if trace.is_traced(entry) else entry, "d")
    matrices = Matrices._make(a if a is None else typical(np.asarray(a)) for a in model.matrices)
    matrices.design.flat[matrices.design.size - model.design_entries :] = _TYPICAL
    structure = matrices.structure(model.diffuse)._replace(varies=model.design_entries > 0)
    if structure.varies and structure.states > structure.reported:
        raise trace.TraceError("the design's last entries belong to correlated errors")
    return structure


def _arrays(model: SymbolicModel, structure: Structure, offsets: Any) -> tuple[Any, ...]:
    """The outputs of a `TracedModel`'s `build` that follow the parameters."""
    matrices = model.matrices._replace(obs_intercept=model.matrices.obs_intercept + offsets)
    system = system_of(matrices, structure)
    start = with_errors(first_state(matrices, structure, inflate=False), matrices, structure)
    if not model.is_stationary:
        return *system, *start
    settles = np.pad(~model.diffuse, (0, structure.states - structure.reported))
    block = np.outer(settles, settles)
    start = start._replace(cov=start.cov + system.noise * block)
    drift = system.state_intercept * (settles & (not model.has_mean))
    return *system, *start, system.transition * block, drift


def status_of(totals: Totals, facts: Floats, parameters: int, is_exact: Any) -> Any:
    """Whether each series can be fitted, judged by the likelihood at its first start."""
    failures = {
        statuses.NOT_FINITE: np.isinf(facts[:, LARGEST]),
        statuses.TOO_SHORT: totals.informative <= parameters,
        statuses.COLLINEAR: totals.status == filter_status.UNDETERMINED,
        statuses.NO_START: totals.status != filter_status.OK,
        statuses.EXACT: is_exact,
    }
    return np.select(list(failures.values()), list(failures), statuses.OK)


def respond(
    purposes: Any, status: Any, values: Floats, params: Floats, variances: Floats, totals: Totals
) -> tuple[Floats, Floats]:
    """The answers and the reports. `variances` are those of `params` given the point."""
    has_failed = (purposes == CHECK) & (status != statuses.OK) & (status != statuses.EXACT)
    informative = totals.informative[:, None]
    reported = np.where(has_failed[:, None], np.nan, params), informative
    reports = np.concatenate([*reported, variances, 0 * informative], axis=1)
    return np.where(purposes == CHECK, status, values), reports
