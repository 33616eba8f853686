"""The posterior to be sampled, in the solvers' units: the data, the priors, and what is held."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU, Device
from gpustat._errors import InputError
from gpustat.mixed._equations.components import Component, RandomTerm
from gpustat.mixed._equations.equations import Equations, Response
from gpustat.mixed._equations.families import Threshold
from gpustat.mixed._equations.variances import Variances, read_variances
from gpustat.mixed._inference import reml
from gpustat.mixed._inference.gibbs import priors as prior_kinds
from gpustat.mixed._inference.gibbs.coordinates import is_dense
from gpustat.mixed._inference.gibbs.layout import Layout
from gpustat.mixed._inference.gibbs.residuals import Patterns
from gpustat.mixed._solvers.iterative import MAX_ENTRIES

MIN_VARIANCE = 1e-12  # A held matrix gets this much on every axis, so that it has an inverse.


class Target:
    """`priors` and `start` are by component, for traits divided by their `units`.

    Attributes:
        held, stated: In the user's units, the matrices that are held, and the others' priors.
        dispersed: The components whose `start` differs between chains.
        cuts: The starting cut points of a threshold trait; otherwise there are none.
    """

    def __init__(
        self,
        equations: Equations,
        response: Response,
        categories: Threshold | None,
        priors: Any,
        fixed: Any,
        start: Any,
    ) -> None:
        self.equations, self.response, self.categories = equations, response, categories
        fixed = {} if fixed is None else fixed
        if categories:
            fixed = categories.with_residual(fixed)
            self.units = Variances(np.ones(1), {})
            self.cuts, self.first_free_cut = categories.start, categories.first_free(equations)
        else:
            scales = self._of_response("scales", partial(reml.trait_scales, equations, response))
            self.units = Variances(scales, {})
            self.cuts, self.first_free_cut = np.empty(0), 0
        self.held = _whole(equations, fixed, "fixed")
        free = [component for component in equations.components if component.name not in self.held]
        self.stated, self.priors = prior_kinds.complete(equations, priors, free, self.units)
        given = _whole(equations, {} if start is None else start, "start") | self.held
        self.start = {
            component.name: self._start(component, given.get(component.name))
            for component in equations.components
        }
        self.dispersed = self.start.keys() - given.keys()
        build = partial(Patterns, equations, categories.codes if categories else None)
        self.patterns = equations.resident.get(CPU, "patterns", build)

    @cached_property
    def layout(self) -> Layout:
        """Other runs of the model share it, also those of other responses."""
        build = partial(Layout, self.equations, self.patterns.codes, bool(self.categories))
        return self.equations.resident.get(CPU, "sweep", build)

    @property
    def y(self) -> Floats:
        """Standardised, weighted, and in the layout's order."""

        def build() -> Floats:
            records = self.equations.records
            y = self.units.standardise(self.response.residuals).reshape(records.y.shape)
            return (y * np.sqrt(records.weights)[:, None])[self.layout.order]

        return self._of_response("responses", build)

    def cut_shifts(self, term: RandomTerm) -> Floats:
        """For each effect, the shift of free cut points that offsets 1 added to all levels."""
        all_cuts_are_free = self.categories and not self.first_free_cut
        if not all_cuts_are_free or is_dense(term) or len(term.relation.groups):
            return np.zeros(term.k)
        added = term.design @ np.tile(np.eye(term.k), (len(term.relation), 1))
        return np.where(np.ptp(added, axis=0) < 1e-9, added[0], 0)

    def require_memory(self, lanes: int, traced: float, device: Device) -> None:
        """Refuse the run before its layout is built. `traced` is the bytes of the stored draws."""
        equations, records = self.equations, len(self.equations.records)
        entries, effects = equations.design.nnz, sum(term.k for term in equations.terms)
        for term in equations.terms:
            if is_dense(term):
                entries += (records + len(term.levels) + len(equations.fixed[0].labels)) * term.size
            else:
                entries += term.relation.precision.nnz // 2
        if entries > MAX_ENTRIES:
            raise InputError(
                f"the sampler would have {entries:,} entries; the limit is {MAX_ENTRIES:,}"
            )
        state = 8 * lanes * (3 * equations.size + equations.records.y.size)
        hint = "use fewer chains or samples, or a smaller model"
        CPU.require(160 * entries + state + traced, "this Gibbs run", hint)
        if device.is_gpu:
            scratch = 8 * lanes * max(equations.size, records * (effects + 2)) + traced / 5
            device.require(60 * entries + state + scratch, "this Gibbs run", hint)

    def fingerprint(self) -> dict[str, Floats]:
        """Numbers that change with the model, the data and the priors, but hardly with rounding."""
        equations, records = self.equations, self.equations.records
        probe, relations = _test_vector(equations.size), []
        for term in equations.terms:
            relation, vector = term.relation, _test_vector(len(term.relation))
            if relation.expansion is None:
                relations.append(vector @ (relation.precision @ vector[::-1]))
            else:  # Which levels are the unknowns is up to rounding, so probe K itself.
                vector = relation.root_transposed(
                    relation.expansion.T @ _test_vector(len(term.levels))
                )
                probe[equations.unknowns[term.name]] = np.kron(
                    relation.root(vector), _test_vector(term.k)
                )
                relations.append(vector @ vector)
            relations.append(_checksum(term.basis))
        # Each checksum is free of units, so that none can hide another's change.
        fixed = slice(0, equations.fixed_size)
        sizes = np.sqrt(equations.design[:, fixed].power(2).mean(axis=0))
        probe[fixed] /= np.where(sizes > 0, sizes, 1)
        residuals, least_squares = map(self.units.standardise, self.response)
        data = [
            residuals,
            least_squares[:, 0] * sizes,
            np.log(self.units.scales),
            np.log(records.weights),
        ]
        priors: list[Any] = [self.start[name] for name in self.start if name in self.held]
        priors += [part for prior in self.priors.values() for part in prior if part is not None]
        checksums = {
            "model": [_checksum(equations.design @ probe), *relations],
            "data": [*map(_checksum, data), _checksum(self.patterns.codes)],
            "priors or held variances": [
                *map(_checksum, priors),
                *(name in self.held for name in self.start),
            ],
            "start": list(map(_checksum, self.start.values())),
        }
        return {name: np.array(values, float) for name, values in checksums.items()}

    def _of_response(self, name: str, build: Callable[[], Floats]) -> Floats:
        """Kept until another response is sampled. Holding the response keeps its id unique."""
        response, resident = self.response, self.equations.resident
        return resident.get(CPU, ("sweep", name), lambda: (build(), response), id(response))[0]

    def _start(self, component: Component, given: Floats | None) -> Floats:
        if given is None:
            shares = np.bincount(component.traits)[component.traits] * len(
                self.equations.components
            )
            return np.diag(1 / shares) / prior_kinds.typical(self.equations, component)
        matrix = self.units.to_solver_units(component, given)
        if component.name not in self.held:  # A chain could hardly leave a boundary.
            return matrix + 1e-4 * np.diag(matrix.diagonal() + 1e-2)
        variances, axes = np.linalg.eigh(matrix)
        return axes * variances.clip(MIN_VARIANCE * max(variances[-1], 1)) @ axes.T


def _whole(equations: Equations, given: Any, argument: str) -> dict[str, Floats]:
    matrices = read_variances(equations, given, argument, partly=True)
    for name, matrix in matrices.items():
        if np.isnan(matrix).any():
            raise InputError(f"gibbs takes whole matrices, but {argument}[{name!r}] has NaN")
    return matrices


def _test_vector(count: int) -> Floats:
    return np.cos(np.arange(count) ** 2 % 1_000_003)


def _checksum(values: Any) -> float:
    flat = np.ravel(values)
    return float(_test_vector(len(flat)) @ flat)
