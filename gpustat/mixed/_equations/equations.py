"""The parts of the mixed-model equations that do not depend on the variances."""

from collections.abc import Iterable
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from gpustat._backend.arrays import Array, Floats, Integers
from gpustat._backend.blas import blas_threads
from gpustat._backend.device import CPU, Device
from gpustat._backend.resident import Resident
from gpustat._errors import InputError, warn
from gpustat.mixed._design.fixed import FixedEffects, invert_independent
from gpustat.mixed._design.records import Records
from gpustat.mixed._equations.autoregression import Field
from gpustat.mixed._equations.components import Component, RandomTerm, Residual, incidence
from gpustat.mixed._kernels.cholesky import Symbolic


class Response(NamedTuple):
    """Columns of observations, split into the fixed effects' least squares and its residuals.

    The solvers get only the residuals, so that a large mean costs them no accuracy.
    """

    residuals: Floats
    least_squares: Floats


def name_among(term: str, names: Iterable[str]) -> str:
    """A component's name, however it is spaced."""
    known = {name.replace(" ", ""): name for name in names}
    if (key := str(term).replace(" ", "")) not in known:
        raise InputError(f"the term must be one of {list(known.values())}, not {term!r}")
    return known[key]


class Equations:
    """The unknowns are the fixed effects, label by label and then trait by trait, and each term's.

    The `absorbed` term comes last. It is the largest whose levels are independent, such as
    permanent environment, and iterative solvers eliminate it. Before it comes the next largest.

    Attributes:
        is_unknown: False for aliased effects, and for a label in a trait that lacks it.
        constrained: The numbers of those effects, which stay at 0.
        implicit: The terms for which `design` applies to the unknowns once they are `expanded`.
        field: Where the records lie, if their residuals are AR1.
        resident: What solvers keep on each device for their next call.
        analysis: Once the sparse factor has been analysed, its structure and the most entries that
            it was allowed. The structure is None if it needs more. Neither is pickled.
    """

    def __init__(
        self,
        records: Records,
        fixed: list[FixedEffects],
        terms: list[RandomTerm],
        classes: list[Residual],
        warns: bool = True,
        field: Field | None = None,
    ) -> None:
        self.field = field
        self.records, self.fixed, self.terms, self.classes = records, fixed, terms, classes
        self.components: list[Component] = [*terms, *classes]
        traits = self.trait_count = len(fixed)
        self._observations = [
            np.flatnonzero(records.observed[:, t]) * traits + t for t in range(traits)
        ]
        labels = dict.fromkeys(label for effects in fixed for label in effects.design.labels)
        positions = {label: position for position, label in enumerate(labels)}
        self.fixed_unknowns = [
            np.array([positions[label] for label in effects.design.labels], np.intp) * traits + t
            for t, effects in enumerate(fixed)
        ]
        self.fixed_size = len(labels) * traits

        independent = [term for term in terms if term.relation.is_independent]
        self.implicit = [term for term in terms if term.relation.is_implicit]
        self.absorbed = max(independent, key=lambda term: term.size, default=None)
        self.in_order = sorted(terms, key=lambda term: (term is self.absorbed, term.size))
        ends = np.cumsum([self.fixed_size, *(term.size for term in self.in_order)]).tolist()
        self.unknowns = {
            t.name: slice(*span) for t, span in zip(self.in_order, pairwise(ends), strict=True)
        }
        self.size = ends[-1]
        self.iterated = self.size - (self.absorbed.size if self.absorbed else 0)

        self._fixed_design = self._spread_fixed()
        self.design = sparse.hstack(
            [self._fixed_design, *(term.design for term in self.in_order)], "csr"
        )
        self.is_unknown = np.arange(self.size) >= self.fixed_size
        self.aliased: list[str] = []
        for trait, effects, unknowns in zip(
            records.traits, fixed, self.fixed_unknowns, strict=True
        ):
            self.is_unknown[unknowns] = ~effects.is_aliased
            self.aliased += [
                f"{trait}:" * (traits > 1) + label
                for label in compress(effects.design.labels, effects.is_aliased)
            ]
        if self.aliased and warns:
            shown = ", ".join(self.aliased[:10]) + ", ..." * (len(self.aliased) > 10)
            warn(
                f"{len(self.aliased):,} fixed effect(s) depend on others and were set to 0: {shown}"
            )
        self.is_fixed = np.arange(self.size) < self.fixed_size
        self.ranks = np.array([np.count_nonzero(~effects.is_aliased) for effects in fixed])
        for number in range(traits):
            self._constrain_groups(number)
        self.constrained = np.flatnonzero(~self.is_unknown)
        self.resident = Resident()
        self.analysis: tuple[Symbolic | None, float] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"analysis": None}

    @property
    def dense_bytes(self) -> float:
        """The peak memory of building the dense blocks of the `explicit` equations."""
        return 200.0 * sum(map(self.dense_size, self.terms)) ** 2

    def dense_size(self, term: RandomTerm) -> float:
        """The rows of one dense block with as many entries as the term's relation brings."""
        if term.spec.factors is None or self.trait_count > 1:
            return term.relation.dense_levels * term.k
        return term.relation.dense_levels * float(np.sqrt(term.k + term.spec.factors))

    def require_independent_residuals(self, what: str) -> None:
        if self.field:
            raise InputError(f"{what} cannot take AR1 residuals; exact reml, ml and blup can")

    def explicit(self, device: Device) -> "Equations":
        """The same model with no implicit term, and so with dense blocks."""

        def build() -> Equations:
            CPU.require(self.dense_bytes, "the dense relationships", "use fewer genotyped animals")
            terms = [term.explicit(device) for term in self.terms]
            return Equations(self.records, self.fixed, terms, self.classes, False, self.field)

        # The `device` only computes the blocks, which then serve every device from the host.
        return self.resident.get(CPU, "explicit", build) if self.implicit else self

    def expanded(self, x: Array, device: Device, transposed: bool = False) -> Array:
        """Replace each implicit term's unknowns by its levels, or apply the transpose of that."""
        x = x.copy() if self.implicit else x
        for term in self.implicit:
            block = x[self.unknowns[term.name]].reshape(len(term.relation), -1)
            block[...] = (term.relation.gather if transposed else term.relation.expand)(
                block, device
            )
        return x

    def term(self, name: str) -> RandomTerm:
        if not (terms := {term.name: term for term in self.terms}):
            raise InputError("the model has no random term")
        return terms[name_among(name, terms)]

    def related_term(self, name: str | None) -> RandomTerm:
        """The term of this name; by default the first genomic one, or the first with a relation."""
        if name is not None:
            return self.term(name)
        if not (related := [*self.implicit, *(term for term in self.terms if term.spec.relation)]):
            raise InputError(
                "no random term has a relation; add one such as (1 | G(id)), or name a term of "
                "the individuals with term="
            )
        return min(related, key=lambda term: bool(term.spec.within))

    def fixed_index(self) -> pd.Index:
        if self.trait_count == 1:
            return self.fixed[0].labels
        pairs = zip(self.records.traits, self.fixed, strict=True)
        tuples = [(trait, label) for trait, effects in pairs for label in effects.labels]
        return pd.MultiIndex.from_tuples(tuples, names=["trait", "effect"])

    def response(self, responses: list[Floats]) -> Response:
        y = np.column_stack([column.ravel() for column in responses])
        solution = np.zeros((self.fixed_size, len(responses)))
        for effects, rows, unknowns in zip(
            self.fixed, self._observations, self.fixed_unknowns, strict=True
        ):
            solution[unknowns] = effects.project(y[rows])
        return Response(y - self._fixed_design @ solution, solution)

    def _spread_fixed(self) -> sparse.csr_array:
        parts = []
        for effects, rows, unknowns in zip(
            self.fixed, self._observations, self.fixed_unknowns, strict=True
        ):
            entries = effects.matrix.tocoo()
            parts.append((entries.data, rows[entries.row], unknowns[entries.col]))
        values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        return incidence(values, rows, columns, (self.records.y.size, self.fixed_size))

    def _constrain_groups(self, trait: int) -> None:
        """Set to 0 each group effect that follows from later groups and the fixed effects."""
        fixed, names, unknowns, designs, shares = self.fixed[trait], [], [], [], []
        for term in (term for term in self.terms if len(term.relation.groups)):
            groups = term.relation.groups[::-1]
            CPU.require(32 * len(term.relation) * len(groups), "the genetic groups", "merge some")
            indicators = np.zeros((len(term.relation), len(groups)))
            indicators[groups, np.arange(len(groups))] = 1
            genes = term.relation.inherit(indicators)  # Each animal's share from each group.
            for effect in np.flatnonzero(term.traits == trait):
                names += [
                    f"{term.name}:{term.effects[effect]}[{name}]" for name in term.levels[groups]
                ]
                unknowns.append(self.unknowns[term.name].start + groups * term.k + effect)
                designs.append(term.design[self._observations[trait]][:, effect :: term.k])
                shares.append(genes)
        if not names:
            return
        pairs = list(zip(designs, shares, strict=True))
        weighted = [
            (design.T @ sparse.diags_array(fixed.weights), genes) for design, genes in pairs
        ]
        with blas_threads():
            gram = np.block(
                [[a.T @ (left @ right @ b) for right, b in pairs] for left, a in weighted]
            )
            crossed = np.hstack([(left @ fixed.matrix).T @ genes for left, genes in weighted])
            is_estimable, _ = invert_independent(
                gram - crossed.T @ fixed.solve(crossed), gram.diagonal()
            )
        group_unknowns: Integers = np.concatenate(unknowns)
        self.is_fixed[group_unknowns], self.is_unknown[group_unknowns] = True, is_estimable
        self.ranks[trait] += is_estimable.sum()
        self.aliased += [
            name for name, is_free in zip(names, is_estimable, strict=True) if not is_free
        ]
