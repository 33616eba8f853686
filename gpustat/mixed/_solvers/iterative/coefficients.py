"""What depends on the variances and the records' weights, and the program that renews it.

A term's unknowns are iterated along the axes (eigenvectors) of its G. There they are independent,
and an axis without variance stays at 0, so G needs no inverse.

The preconditioner inverts each level's diagonal block. For a pedigree it is an incomplete block
Cholesky factorisation: animals are eliminated from the youngest up, each passes what is known of
it to its parents, and only the link that this makes between two mates is dropped. Block Jacobi, in
contrast, would move information one generation an iteration.
"""

from collections.abc import Hashable
from functools import partial

import numpy as np

from gpustat._backend.arrays import Array, Floats
from gpustat.mixed._equations.system import System
from gpustat.mixed._kernels.sparse.arguments import Absorbed, Blocks, Step
from gpustat.mixed._kernels.sparse.twins import SparseMatrix
from gpustat.mixed._solvers.iterative.markers import Spectrum
from gpustat.mixed._solvers.iterative.numbers import Numbers
from gpustat.mixed._solvers.iterative.prepared import Prepared, PreparedTerm


class Coefficients:
    """Its arrays belong to one solver at a time.

    Attributes:
        numbers: The "table" of each pattern's inverse(R), and by term and kind: the matrices
            "to effects" and "to axes", and the "precisions" along the axes.
        precisions: Each record's inverse(R).
        inverses: Each term's inverted blocks, along its axes. The absorbed term's are of effects.
        changes: For an implicit term, what its `Spectrum` adds to those.
    """

    def __init__(self, prepared: Prepared, system: System) -> None:
        self.prepared, self._kernels = prepared, prepared.kernels
        kernels, traits = prepared.kernels, prepared.traits
        self._terms = [*filter(None, [prepared.absorbed]), *prepared.terms]
        shapes = {name: value.shape for name, value in self._values(system).items()}
        self.numbers = Numbers(shapes, kernels)
        weights = kernels.zeros(prepared.records) if prepared.by_record else prepared.weights
        self.precisions = Blocks(self.numbers["table"], prepared.patterns, weights)
        self.inverses = {t.name: kernels.zeros(t.count, t.k, t.k) for t in self._terms}
        self.changes: dict[str, Array] = {}
        self.absorbed = Absorbed(prepared.absorbed and self.inverses[prepared.absorbed.name])
        self.fixed_inverses = kernels.zeros(prepared.fixed.size // traits, traits, traits)
        self.mean_covariance = kernels.zeros(1, traits, traits)

        self._table, steps = self.numbers["table"], []
        if prepared.by_record:
            self._table, by_pattern = kernels.zeros(prepared.records, traits, traits), self._table
            steps.append(prepared.by_record.times(by_pattern, self._table, Blocks(scales=weights)))
        largest = max(
            [self.fixed_inverses.size, traits**2, *(t.count * t.k**2 for t in self._terms)]
        )
        self._scratch = kernels.zeros(2, largest)
        steps += self._invert_fixed(prepared.fixed.blocks, self.fixed_inverses)
        if prepared.fixed.dense_size:
            steps += self._invert_fixed(prepared.fixed.totals, self.mean_covariance)
        for term in self._terms:
            steps += self._invert_term(term)
        self.renewal = kernels.Program(steps)

    def set_variances(self, system: System) -> None:
        self.numbers.write(self._values(system))

    def set_weights(self, weights: Array) -> None:
        device = self.prepared.device
        on_device = device.put(weights, np.float64)
        device.xp.take(on_device, self.prepared.order, out=self.precisions.scales)

    def _values(self, system: System) -> dict[Hashable, Floats]:
        values: dict[Hashable, Floats] = {"table": system.pattern_precisions}
        for term in self._terms:
            axes, precisions = system.axes[term.name], system.precisions[term.name]
            axes = axes * (precisions > 0)
            to_free = term.is_free_group[:, :, None] * axes
            of_term = {
                "to effects": axes[None],
                "to axes": axes.T[None],
                "precisions": precisions,
                "prior": np.diag(precisions)[None],
                "negated prior": -np.diag(precisions)[None],
                "to free effects": to_free,
                "from free effects": to_free.mT,
            }
            values |= {(term.name, kind): value for kind, value in of_term.items()}
        return values

    def _scratch_like(self, inverses: Array) -> list[Array]:
        return [self._scratch[half, : inverses.size].reshape(inverses.shape) for half in range(2)]

    def _sum_blocks(self, block_map: SparseMatrix, blocks: Array) -> Step:
        return block_map.times(self._table.reshape(-1, 1, 1), blocks.reshape(-1, 1, 1))

    def _invert_fixed(self, block_map: SparseMatrix, inverses: Array) -> list[Step]:
        blocks, _ = self._scratch_like(inverses)
        return [self._sum_blocks(block_map, blocks), self._kernels.invert(blocks, inverses)]

    def _invert_term(self, term: PreparedTerm) -> list[Step]:
        invert, inverses = self._kernels.invert, self.inverses[term.name]
        blocks, spare = self._scratch_like(inverses)
        prior = self.numbers[term.name, "precisions"], term.diagonal
        steps = (
            [self._sum_blocks(term.blocks, blocks)] if term.blocks else self._probe(term, blocks)
        )
        if term.spectrum:
            steps += self._invert_leading(term, term.spectrum, blocks)
        if term.k > 1:
            steps += self._rotate(self.numbers[term.name, "to axes"], blocks, spare)
        if not (links := term.inheritance and term.inheritance.links):
            steps.append(invert(blocks, inverses, *prior))
        else:
            for stage, animals in enumerate(term.generations):
                steps.append(links.up.times(spare, blocks, add=True, stage=stage))
                steps.append(invert(blocks, inverses, *prior, animals, spare))
        if term.groups:  # The inverse within the effects that are not constrained to 0.
            blocks, inverses, spare = blocks[term.groups], inverses[term.groups], spare[term.groups]
            steps += self._rotate(self.numbers[term.name, "to free effects"], blocks, spare)
            steps.append(invert(blocks, inverses))
            steps += self._rotate(self.numbers[term.name, "from free effects"], inverses, spare)
        if term is self.prepared.absorbed and term.k > 1:
            steps += self._rotate(self.numbers[term.name, "to effects"], inverses, spare)
        return steps

    def _invert_leading(self, term: PreparedTerm, spectrum: Spectrum, blocks: Array) -> list[Step]:
        kernels, rank = self._kernels, spectrum.rank
        leading, inverses = kernels.zeros(2, 2 * rank, term.k, term.k)
        ones = self.prepared.device.put(np.ones(2 * rank))
        changes = self.changes[term.name] = inverses[:rank]
        return [
            *spectrum.blocks(blocks, leading),
            *self._rotate(self.numbers[term.name, "to axes"], leading, inverses),
            kernels.invert(leading, inverses, self.numbers[term.name, "precisions"], ones),
            kernels.transform(inverses[rank:], changes, Blocks(scales=-ones), add=True),
        ]

    def _probe(self, term: PreparedTerm, blocks: Array) -> list[Step]:
        """Column b of each block is the product with 1 in every level's effect b."""
        prepared, kernels, steps = self.prepared, self._kernels, []
        x, product = kernels.zeros(2, prepared.height, 1)
        for b in range(term.k):
            steps += [
                kernels.combine(x),
                kernels.combine(product),
                partial(term.of(x)[:, b].fill, -1),
                prepared.data.residual(x, product, self.precisions, self.absorbed),
                partial(prepared.device.xp.copyto, blocks[:, :, b], term.of(product)[:, :, 0]),
            ]
        return steps

    def _rotate(self, matrices: Array, blocks: Array, spare: Array) -> list[Step]:
        """Replace each block B by Q B Q', with one Q for all or one for each."""
        count, k, _ = blocks.shape
        index = None
        if len(matrices) > 1:
            index = self.prepared.device.put(np.repeat(np.arange(count), k), np.int32)
        rows = spare.reshape(-1, k, 1), blocks.reshape(-1, k, 1)
        return [
            self._kernels.transform(blocks, spare, Blocks(matrices)),
            self._kernels.transform(*rows, Blocks(matrices, index)),
        ]
