"""The two ways to maximise an `Objective`: inside a kernel, or driven from the host."""

from functools import partial

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers
from gpustat._backend.device import CPU, Device
from gpustat._core.optimize import START, Requests
from gpustat.kalman._fitting.objective import Objective
from gpustat.kalman._fitting.specification import Block, Estimator, Solution
from gpustat.kalman._kernels.cpu.build import lanes_for
from gpustat.kalman._kernels.totals import Totals
from gpustat.kalman._kernels.traced.model import SURVEYED, TracedModel
from gpustat.kalman._kernels.traced.twins import KERNELS
from gpustat.kalman._linear.plan import FilterPlan

MAX_TRIAL_BYTES = 2**27  # Of the models that the host builds at once.
_WEIGHT = 3  # A fit filters each series many times, so a smaller batch gets a specialised kernel.


def estimator_for(objective: Objective, device: Device) -> Estimator:
    """A large model spends its time in the filter, and so loses nothing to the host."""
    size = max(objective.structure.states, objective.structure.observed)
    if size <= KERNELS.on(device).MAX_STATES and objective.traced:
        return _InKernel(objective, objective.traced)
    return _HostDriven(objective)


class _Search(Estimator):
    def __init__(self, objective: Objective) -> None:
        self._objective = objective

    def _cost(self, steps: int, regressors: int) -> float:
        (space,) = self._objective.plan.spaces
        size, climbs = len(space.coordinates), max(len(space.starts), 2)
        likelihoods = 3 + sum(map(len, space.starts)) + 2 * climbs * size * (size + 3)
        return likelihoods * (200 + steps * self._objective.structure.step_cost(regressors > 0))

    def _scratch(self, steps: int, regressors: int, device: Device) -> float:
        facts, plan = SURVEYED + self._objective.further_facts, self._objective.plan
        return 8 * (steps * regressors + facts + plan.width) + 3 * plan.scratch(device)

    def _facts(self, block: Block, device: Device) -> Array:
        facts = device.xp.empty((len(block.y), SURVEYED + self._objective.further_facts))
        KERNELS.on(device).survey(block.y, facts)
        return facts


class _InKernel(_Search):
    def __init__(self, objective: Objective, model: TracedModel) -> None:
        super().__init__(objective)
        self._model = model

    def _estimate(self, block: Block) -> Solution:
        device, objective, facts = block.device, self._objective, self._facts(block, block.device)
        structure = self._model.structure.for_batch(_WEIGHT * block.batch_size, block.y.shape[1])
        starts = {name: device.put(x) for name, x in objective.prepare(block, facts).items()}
        search = objective.plan.search(
            device, len(facts), lanes=lanes_for(structure), cancelled=block.cancelled, **starts
        )
        model, entries = self._model._replace(structure=structure), objective.design_entries(block)
        KERNELS.on(device).maximize(model, search, block.y, device.put(entries), facts)
        return Solution.of(search.optima)


class _HostDriven(_Search):
    _is_host_driven = True

    def _estimate(self, block: Block) -> Solution:
        objective, facts = self._objective, self._facts(block, CPU)
        starts = objective.prepare(block._replace(device=CPU), facts)
        y = block.device.put(block.y - objective.offsets(facts)[:, None, None])
        answer = partial(self._answer, block._replace(y=y), facts)
        return Solution.of(objective.plan.drive(answer, len(facts), **starts))

    def _answer(self, block: Block, facts: Floats, requests: Requests) -> None:
        rows, purposes, objective = requests.problems, requests.purposes, self._objective
        params = objective.params(requests.points, facts[rows])
        pieces = min(len(rows) * objective.trial_bytes(block) // MAX_TRIAL_BYTES + 1, len(rows))
        parts = np.array_split(rows, pieces), np.array_split(params, pieces)
        totals = Totals(*np.concatenate(list(map(partial(self._totals, block), *parts)), axis=1))
        requests.values[:], requests.reports[:], new_facts = objective.conclude(
            params, purposes, facts[rows], totals
        )
        facts[rows[purposes <= START]] = new_facts[purposes <= START]

    def _totals(self, block: Block, rows: Integers, params: Floats) -> Totals:
        steps, regressors = block.y.shape[1], block.regressors.only(rows)
        source = self._objective.specification._source(
            params, block.series[rows], regressors, steps
        )
        structure = source.structure.for_batch(_WEIGHT * block.batch_size, steps)
        source = source._replace(structure=structure)
        plan = FilterPlan(
            source, len(rows), steps, block.device, observations=lambda _: block.y, y_rows=rows
        )
        return plan.likelihood()
