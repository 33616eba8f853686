"""Data simulated on the device, and what stochastic REML and sampled reliabilities make of it."""

from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.device import Device
from gpustat._core.streams import seed_and_key
from gpustat.mixed._equations.components import Component, RandomTerm, Residual
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._kernels.sparse.arguments import WIDTH, Blocks, Step
from gpustat.mixed._kernels.sparse.twins import KERNELS, Repeatable
from gpustat.mixed._solvers.iterative.numbers import Numbers
from gpustat.mixed._solvers.iterative.relations import Inheritance
from gpustat.mixed._solvers.iterative.solver import Iterative


class _Resident:
    """A component's design and relation on the device."""

    def __init__(self, component: Component, known: Inheritance | None, device: Device) -> None:
        matrix = KERNELS.on(device).Matrix
        self.design, self.transposed = matrix(component.design), matrix(component.design.T.tocsr())
        self.inheritance = known or Inheritance(component.relation, device)


class Probes:
    """Fills the observations of a solver's wide `lanes`, and reads their solutions.

    The noise is of random signs, which have the covariance of normal noise and are quicker to
    draw. It depends only on the seed and the batch, and is the same on each device.
    """

    def __init__(self, solver: Iterative, seed: int) -> None:
        equations, device = solver.system.equations, solver.device
        self.lanes, self._kernels, self._device = solver.lanes(WIDTH), KERNELS.on(device), device
        self._solver = solver  # The lanes are ours only as long as it lives.
        self._equations, self._components = equations, equations.components
        known = {term.name: term.inheritance for term in solver.prepared.terms}
        self._resident = equations.resident.get(
            device,
            "probes",
            lambda: {c.name: _Resident(c, known.get(c.name), device) for c in self._components},
        )
        self._key, self._seed = seed_and_key(seed)[1], device.put(np.zeros(2, np.int64))
        self._roots = Numbers({c.name: (c.k, c.k, WIDTH) for c in self._components}, self._kernels)
        self._unknowns = {t.name: self._kernels.zeros(t.size, WIDTH) for t in equations.terms}
        self._variances = {name: c.inheritance.variances for name, c in self._resident.items()}
        self._is_reweighted = False

    def reweight(self, weights: Floats) -> None:
        """Draw residuals for these weights. The first call must come before any `simulate`."""
        for residual in self._equations.classes:
            if not self._is_reweighted:  # Until then the array is shared.
                self._variances[residual.name] = self._kernels.zeros(len(residual.members))
            self._kernels.write(self._variances[residual.name], 1 / weights[residual.members])
        self._is_reweighted = True

    def simulate(self, variances: Variances, batch: int) -> None:
        """Fill y with data that have these variances and no fixed effects."""
        roots = {c.name: c.root(variances.matrices[c.name]) for c in self._components}
        self._roots.write({name: np.repeat(root, WIDTH) for name, root in roots.items()})
        self._kernels.write(self._seed, np.array([self._key, batch]))
        self._simulation.repeat()

    def quadratics(self) -> Array:
        """After a solve, partial sums on the device, which `read_quadratics` takes."""
        program, partials = self._quadratics
        program.repeat()
        return self._device.xp.concatenate([sums.reshape(-1) for sums in partials])

    def read_quadratics(self, batches: list[Array]) -> dict[str, Floats]:
        """By component, the matrix Q with y' P dV P y = sum(dG * Q), for each column solved."""
        values, matrices = to_host(self._device.xp.stack(batches)), {}
        for component, partials in zip(self._components, self._quadratics[1], strict=True):
            sums, values = np.split(values, [partials.size], axis=1)
            sums = sums.reshape(len(batches), *partials.shape).sum(axis=1)
            matrices[component.name] = np.moveaxis(sums, -1, 1).reshape(-1, *partials.shape[1:3])
        return matrices

    def keep_first_column(self) -> None:
        """After `quadratics`, keep what `variates` needs of the first column's P y."""
        self._keeping.repeat()

    def variates(self, directions: Mapping[str, Floats]) -> None:
        """Fill column j of y with dV P y, where each component's dG is directions[:, :, j]."""
        self._roots.write(directions)
        self._variates.repeat()

    def add_squares(self) -> None:
        """After solving simulated data, add to the `squares`."""
        program, arrays = self._squaring
        program.repeat()
        for total, values in arrays:
            values *= values
            total += values.reshape(-1, WIDTH) @ self._ones

    def squares(self) -> dict[str, Floats]:
        """By term, level and user's effect, the sums of squared errors and squared predictions."""
        totals = iter([to_host(total) for total, _ in self._squaring[1]])
        return {
            term.name: np.stack([next(totals), next(totals)]).reshape(2, -1, term.k)
            for term in self._equations.terms
        }

    def _array(self, component: Component, for_residuals: Array) -> Array:
        """Room for a component's unknowns. The classes of residuals borrow an idle array."""
        if isinstance(component, Residual):
            earlier = self._equations.classes[: self._equations.classes.index(component)]
            array = for_residuals[sum(residual.size for residual in earlier) :][: component.size]
        else:
            array = self._unknowns[component.name]
        return array.reshape(len(component.relation), component.k, WIDTH)

    def _observing(self, fills: list[Step]) -> Repeatable:
        """Fill each component's independent parts, pass them on, and sum the observations."""
        steps, y = list(fills), self.lanes.y[:, None]
        for component in self._components:
            resident, x = (
                self._resident[component.name],
                self._array(component, self.lanes.projected),
            )
            steps += resident.inheritance.pass_down(x)
            if mapping := self.lanes.operators.mappings.get(component.name):
                steps += mapping.expand(x, x)
            is_later = component is not self._components[0]
            steps.append(resident.design.times(x.reshape(-1, 1, WIDTH), y, add=is_later))
        return self._kernels.Program(steps)

    @cached_property
    def _simulation(self) -> Repeatable:
        draws = []
        for stream, component in enumerate(self._components):
            x, roots = self._array(component, self.lanes.projected), self._roots[component.name]
            variances = self._variances[component.name]
            draws.append(self._kernels.draw(x, roots, variances, self._seed, stream))
        return self._observing(draws)

    @cached_property
    def _quadratics(self) -> tuple[Repeatable, list[Array]]:
        steps, partials, projected = [], [], self.lanes.projected[:, None]
        for component in self._components:
            resident, sums = self._resident[component.name], self._array(component, self.lanes.y)
            steps.append(resident.transposed.times(projected, sums.reshape(-1, 1, WIDTH)))
            if mapping := self.lanes.operators.mappings.get(component.name):
                steps += mapping.gather(sums, sums)
            step, partial_sums = self._kernels.dots(sums, sums, resident.inheritance.precisions)
            steps += [*resident.inheritance.pass_up(sums), step]
            partials.append(partial_sums)
        return self._kernels.Program(steps), partials

    @cached_property
    def _kept(self) -> dict[str, Array]:
        return {c.name: self._kernels.zeros(c.size) for c in self._components}

    @cached_property
    def _keeping(self) -> Repeatable:
        firsts = {
            c.name: self._array(c, self.lanes.y).reshape(-1, WIDTH)[:, 0] for c in self._components
        }
        copy = self._device.xp.copyto
        return self._kernels.Program([partial(copy, self._kept[n], firsts[n]) for n in firsts])

    @cached_property
    def _variates(self) -> Repeatable:
        spread, projected = self._kernels.spread, self.lanes.projected
        return self._observing(
            [
                spread(self._array(c, projected), self._roots[c.name], self._kept[c.name])
                for c in self._components
            ]
        )

    @cached_property
    def _ones(self) -> Array:
        return self._device.put(np.ones(WIDTH))

    @cached_property
    def _squaring(self) -> tuple[Repeatable, list[tuple[Array, Array]]]:
        steps, arrays, minus_one = [], [], -self._ones
        for term in self._equations.terms:
            true = self._array(term, None)
            predicted = self.lanes.effects[self._equations.unknowns[term.name]].reshape(true.shape)
            if mapping := self.lanes.operators.mappings.get(term.name):
                steps += mapping.expand(predicted, predicted)
            steps.append(self._kernels.combine(true, true, minus_one, predicted))
            for x in true, predicted:
                values = self._kernels.zeros(len(term.levels), term.k, WIDTH)
                steps.append(self._by_level(term, x, values))
                arrays.append((self._kernels.zeros(len(term.levels) * term.k), values))
        return self._kernels.Program(steps), arrays

    def _by_level(self, term: RandomTerm, x: Array, out: Array) -> Step:
        blocks = Blocks(self._device.put(term.basis[None].copy()))
        if term.relation.expansion is None:
            return self._kernels.transform(x[: len(out)], out, blocks)
        return self._kernels.Matrix(sparse.csr_array(term.relation.expansion)).times(x, out, blocks)
