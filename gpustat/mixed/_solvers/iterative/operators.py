"""The equations and their preconditioner, as steps on vectors of one width."""

from gpustat._backend.arrays import Array
from gpustat.mixed._kernels.sparse.arguments import Absorbed, Blocks, Step
from gpustat.mixed._solvers.iterative.coefficients import Coefficients
from gpustat.mixed._solvers.iterative.prepared import PreparedTerm
from gpustat.mixed._solvers.iterative.relations import Mapping


class Operators:
    """Vectors have a row for each iterated unknown, along the axes, and then spare rows."""

    def __init__(self, coefficients: Coefficients, width: int) -> None:
        self._coefficients, self._numbers = coefficients, coefficients.numbers
        prepared = self._prepared = coefficients.prepared
        self._kernels, self._width = prepared.kernels, width
        self.mappings = {
            t.name: Mapping(t.expansion, t.k, width) for t in prepared.terms if t.expansion
        }
        self._implicit = [term for term in prepared.terms if term.expansion]
        # Unless some term's levels differ from its unknowns, the records act on the vectors.
        self._by_level = None
        if self.mappings or any(term.k > 1 for term in prepared.terms):
            self._by_level = self.vector(), self.vector()
        self._dense = self._kernels.zeros(2, prepared.fixed.dense_size, 1, width)

    def vector(self) -> Array:
        return self._kernels.zeros(self._prepared.height, self._width)

    def rotate(self, x: Array, out: Array, kind: str) -> list[Step]:
        """Copy the iterated unknowns "to effects" or "to axes"."""
        fixed = slice(self._prepared.fixed.size)
        steps = [self._kernels.combine(out[fixed], x[fixed])]
        for term in self._prepared.terms:
            blocks = Blocks(self._numbers[term.name, kind])
            steps.append(self._kernels.transform(term.of(x), term.of(out), blocks))
        return steps

    def right_hand_side(self, zero: Array, out: Array, y: Array, loads: Array) -> list[Step]:
        """out = W' inverse(R) y + loads, where `loads` is None or has all the unknowns."""
        sums, iterated = (
            self._by_level[1] if self._by_level else out,
            slice(self._prepared.iterated),
        )
        return [
            self._kernels.combine(sums[iterated], None if loads is None else loads[iterated]),
            self._data(zero, sums, y, loads),
            *self._from_levels(out),
        ]

    def negated_product(self, x: Array, out: Array) -> list[Step]:
        """out = -C x."""
        levels, sums = self._by_level or (x, out)
        return [
            *self._to_levels(x),
            self._kernels.combine(sums),
            self._data(levels, sums),
            *self._from_levels(out),
            *(self._subtract_prior(term, x, out) for term in self._prepared.terms),
        ]

    def back_substitute(
        self, x: Array, scratch: Array, y: Array, loads: Array, effects: Array, projected: Array
    ) -> list[Step]:
        """Given the solution x, find all the `effects`, the absorbed term's included, and P y."""
        levels = self._by_level[0] if self._by_level else x
        return [
            *self._to_levels(x),
            self._data(levels, scratch, y, loads, effects, projected),
            *self.rotate(x, effects, "to effects"),
        ]

    def precondition(self, residual: Array, out: Array) -> list[Step]:
        kernels, coefficients, fixed = self._kernels, self._coefficients, self._prepared.fixed
        shape = *coefficients.fixed_inverses.shape[:2], self._width
        given, result = residual[: fixed.size], out[: fixed.size]
        blocks = Blocks(coefficients.fixed_inverses)
        steps = [kernels.transform(given.reshape(shape), result.reshape(shape), blocks)]
        if fixed.dense_size:
            scales = Blocks(coefficients.mean_covariance.reshape(-1, 1, 1), fixed.entries)
            steps += [
                fixed.outer_transposed.times(given[:, None], self._dense[0]),
                fixed.middle.times(self._dense[0], self._dense[1], scales),
                fixed.outer.times(self._dense[1], result[:, None], add=True),
            ]
        for term in self._prepared.terms:
            given, result = term.of(residual), term.of(out)
            blocks = Blocks(coefficients.inverses[term.name])
            if links := term.inheritance and term.inheritance.links:
                prior = self._numbers[term.name, "precisions"]
                if groups := fixed.contemporaries.get(term.name):
                    steps.append(groups.to_animals.times(residual[:, None], result, rhs=given))
                    given = result
                steps.append(links.up.times(result, result, blocks, rhs=given, diagonal=prior))
                steps.append(links.down.times(result, result, blocks, diagonal=prior, add=True))
                if groups:
                    steps.append(groups.to_groups.times(result, out[: fixed.size, None], add=True))
            else:
                steps.append(kernels.transform(given, result, blocks))
            if term.spectrum:
                steps += term.spectrum.correct(given, result, coefficients.changes[term.name])
        return steps

    def _to_levels(self, x: Array) -> list[Step]:
        if not self._by_level:
            return []
        steps = self.rotate(x, levels := self._by_level[0], "to effects")
        for term in self._implicit:
            steps += self.mappings[term.name].expand(term.of(levels), term.of(levels))
        return steps

    def _from_levels(self, out: Array) -> list[Step]:
        if not self._by_level:
            return []
        steps, sums = [], self._by_level[1]
        for term in self._implicit:
            steps += self.mappings[term.name].gather(term.of(sums), term.of(sums))
        return steps + self.rotate(sums, out, "to axes")

    def _data(
        self,
        levels: Array,
        sums: Array,
        y: Array = None,
        loads: Array = None,
        effects: Array = None,
        projected: Array = None,
    ) -> Step:
        absorbed, precisions = self._coefficients.absorbed, self._coefficients.precisions
        if term := self._prepared.absorbed:
            parts = (None if vector is None else term.of(vector) for vector in (loads, effects))
            absorbed = Absorbed(absorbed.inverses, *parts)
        return self._prepared.data.residual(levels, sums, precisions, absorbed, y, projected)

    def _subtract_prior(self, term: PreparedTerm, x: Array, out: Array) -> Step:
        if term.prior:
            precisions = Blocks(self._numbers[term.name, "prior"], scales=term.prior_weights)
            return term.prior.residual(x, out, precisions, Absorbed())
        blocks = Blocks(self._numbers[term.name, "negated prior"], scales=term.diagonal)
        return self._kernels.transform(term.of(x), term.of(out), blocks, add=True)
