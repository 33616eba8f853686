"""The solver that a fit holds: it borrows a model's arrays on a device, and gives them back."""

import weakref
from collections.abc import Iterator

import numpy as np

from gpustat._backend import settings
from gpustat._backend.arrays import Array, Floats, fill
from gpustat._backend.device import Device
from gpustat.mixed._equations.system import System
from gpustat.mixed._kernels.sparse.arguments import WIDTH
from gpustat.mixed._solvers.iterative.coefficients import Coefficients
from gpustat.mixed._solvers.iterative.lanes import Lanes, Outcome
from gpustat.mixed._solvers.iterative.prepared import Prepared

_Workspace = tuple[Coefficients, dict[tuple[int, bool], Lanes]]


class Iterative:
    """The equations at given variances. Each solver has its own arrays, for as long as it lives.

    Args:
        weights: For each record, in place of the model's own. They may be on the device.
    """

    def __init__(self, system: System, device: Device, weights: Array = None) -> None:
        equations, self.device, is_weighted = system.equations, device, weights is not None
        size = 120 * equations.design.nnz + 64 * WIDTH * equations.iterated
        device.require(size, "the equations", "fit a smaller model")
        self.prepared = equations.resident.get(
            device, ("prepared", is_weighted), lambda: Prepared(equations, device, is_weighted)
        )
        # Programs are cut up for a number of threads.
        idle: dict[str, _Workspace] = equations.resident.get(
            device, ("idle solvers", is_weighted), dict, settings.thread_count()
        )
        workspace = idle.pop("one", None) or (Coefficients(self.prepared, system), {})
        self._coefficients, self._lanes = workspace
        if is_weighted:
            self._coefficients.set_weights(weights)
        self.update(system)
        weakref.finalize(self, _give_back, workspace, idle, device.is_gpu).atexit = False

    def update(self, system: System) -> None:
        """Move to other variances of the same equations."""
        self.system = system
        self._coefficients.set_variances(system)
        self._coefficients.renewal.repeat()

    def reweight(self, weights: Array) -> None:
        """Replace the weights that the solver was made with."""
        self._coefficients.set_weights(weights)
        self._coefficients.renewal.repeat()

    def lanes(self, width: int, has_loads: bool = False) -> Lanes:
        """The arrays on the device for 1 or `WIDTH` columns, for work that stays there."""
        if (width, has_loads) not in self._lanes:
            self._lanes[width, has_loads] = Lanes(self._coefficients, width, has_loads)
        return self._lanes[width, has_loads]

    def solve(
        self, y: Floats, tol: float, max_iter: int, start: Floats | None = None
    ) -> tuple[Floats, list[Outcome]]:
        """The effects for each column of observations, and how each iteration ended."""
        x, outcomes = np.empty((self.prepared.size, y.shape[1])), list[Outcome]()
        for lanes, columns in self._solve_each(y, tol, max_iter, outcomes, start):
            _read(lanes.effects, x[:, columns])
        x[self.system.equations.constrained] = 0  # Rounding leaves a little along the axes.
        return x, outcomes

    def project(self, y: Floats, tol: float, max_iter: int) -> tuple[Floats, list[Outcome]]:
        """P y for each column of observations."""
        projected, outcomes = np.empty(y.shape), list[Outcome]()
        for lanes, columns in self._solve_each(y, tol, max_iter, outcomes):
            _read(lanes.projected, projected[:, columns])
        return projected, outcomes

    def inverse_times(self, rhs: Floats, tol: float, max_iter: int) -> tuple[Floats, list[Outcome]]:
        """inverse(C) @ rhs, where the rows of both are the columns of the design."""
        x, outcomes = np.empty(rhs.shape), list[Outcome]()
        for lanes, columns in self._solve_each(rhs, tol, max_iter, outcomes, has_loads=True):
            _read(lanes.effects, x[:, columns])
        return self.system.equations.expanded(x, self.device), outcomes

    def _solve_each(
        self,
        sides: Floats,
        tol: float,
        max_iter: int,
        outcomes: list[Outcome],
        start: Floats | None = None,
        has_loads: bool = False,
    ) -> Iterator[tuple[Lanes, slice]]:
        for first in range(0, sides.shape[1], WIDTH):
            columns = slice(first, first + WIDTH)
            count = sides[:, columns].shape[1]
            lanes = self.lanes(1 if count == 1 else WIDTH, has_loads)
            self._write(lanes.loads if has_loads else lanes.y, sides[:, columns])
            if start is not None:
                is_unknown = self.system.equations.is_unknown
                self._write(lanes.effects, start[:, columns] * is_unknown[:, None])
            outcomes += lanes.solve(tol, max_iter, start is not None)[:count]
            yield lanes, columns

    def _write(self, target: Array, values: Floats) -> None:
        if missing := target.shape[1] - values.shape[1]:
            values = np.pad(values, ((0, 0), (0, missing)))
        self.prepared.kernels.write(target, values)


def _read(source: Array, target: Floats) -> None:
    fill(target, source[:, : target.shape[1]])


def _give_back(workspace: _Workspace, idle: dict[str, _Workspace], is_gpu: bool) -> None:
    """One workspace waits for the next solver. On the CPU, wide arrays are quickly made again."""
    for key in [key for key in workspace[1] if key[0] > 1 and not is_gpu]:
        del workspace[1][key]
    idle["one"] = workspace
