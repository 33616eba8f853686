"""Several Markov chains that take each sweep together."""

import numpy as np

from gpustat._backend.arrays import Floats, to_host
from gpustat._backend.device import Device
from gpustat.mixed._inference.gibbs import moves
from gpustat.mixed._inference.gibbs.target import Target
from gpustat.mixed._kernels.gibbs.cpu_sites import WIDTH
from gpustat.mixed._kernels.gibbs.twins import KERNELS

DISPERSION = 0.5  # The standard deviation of the log of the starting variances, between chains.


def lanes_for(chains: int) -> int:
    """The chains rounded up to fill SIMD vectors. A GPU runs as many, so that its draws agree."""
    return 1 if chains == 1 else -(-chains // WIDTH) * WIDTH


class Chains:
    """The whole state is the effects, each component's `precisions`, and the `cuts`.

    A sweep's draws depend only on that state, the key and the sweep's number.
    """

    def __init__(self, target: Target, chains: int, key: int, device: Device) -> None:
        self._target, self._key, self._device = target, key, device
        layout, terms, lanes = target.layout, target.equations.terms, lanes_for(chains)
        self.passes = KERNELS.on(device).Passes(layout, target.y, lanes)
        self.passes.x[:-1], self.passes.x[-1] = 0, 1
        self.cuts = np.tile(target.cuts, (lanes, 1))
        rng, self.precisions = np.random.default_rng([key, 0]), {}
        for name, matrix in target.start.items():
            spread = DISPERSION * (name in target.dispersed)
            self.precisions[name] = np.linalg.inv(matrix) * rng.lognormal(0, spread, (lanes, 1, 1))

        ends = np.cumsum([0, *(term.k for term in terms)]).tolist()
        self._effects = {t.name: slice(ends[i], ends[i + 1]) for i, t in enumerate(terms)}
        self._traits = np.array([trait for term in terms for trait in term.traits], int)
        offsets = [np.empty((layout.stages[0].sites.is_free.size, 0))]
        offsets += [layout.offsets[term.name] for term in terms]
        self._offsets = device.put(np.hstack(offsets))
        self._cut_shifts = np.concatenate([[], *map(target.cut_shifts, terms)])
        self._shifted = {
            name: np.flatnonzero(layout.offsets[name].any(axis=0) | (self._cut_shifts[span] != 0))
            for name, span in self._effects.items()
        }
        self._weights = {term.name: float(len(term.relation)) for term in terms}
        self._weights |= {next(iter(s.terms)): s.sites.row_sums.sum() for s in layout.stages[1:]}
        self._groups = {
            term.name: target.equations.is_unknown[target.equations.unknowns[term.name]]
            .reshape(-1, term.k)[term.relation.groups]
            .sum(axis=0)
            for term in terms
        }

    def state(self) -> dict[str, Floats]:
        precisions = {f"precision_{i}": matrix for i, matrix in enumerate(self.precisions.values())}
        effects = to_host(self.passes.x)[self._target.layout.slot_of]
        return {"effects": effects, "cuts": self.cuts, **precisions}

    def restore(self, state: dict[str, Floats]) -> None:
        x = to_host(self.passes.x)
        x[self._target.layout.slot_of] = state["effects"]
        self.passes.x[...], self.cuts = self._device.put(x), state["cuts"]
        self.precisions = {name: state[f"precision_{i}"] for i, name in enumerate(self.precisions)}

    def sweep(self, number: int, with_variances: bool) -> None:
        """Take sweep `number`, counted from 1. The variances are drawn only `with_variances`."""
        target, rng = self._target, np.random.default_rng([self._key, number])
        squares, totals = self._draw_effects(number)
        factors = np.ones(totals.shape)
        if with_variances and (target.priors or target.first_free_cut < len(target.cuts)):
            products = self.passes.cross_products().transpose(0, 3, 1, 2)
            self._draw_variances(squares, products, rng)
            factors = self._rescale(products, rng)
            if target.first_free_cut < len(target.cuts):
                self._draw_cuts(products, factors, rng)
        self._move(factors, self._shift(totals * factors, rng))

    def _of_classes(self) -> list[Floats]:
        return [self.precisions[residual.name] for residual in self._target.equations.classes]

    def _draw_effects(self, number: int) -> tuple[dict[str, Floats], Floats]:
        """Draw all effects U. Returns each term's U'QU and each effect's 1'QU; Q is inverse(K)."""
        target, lanes = self._target, len(self.cuts)
        self.passes.refresh()
        if len(target.cuts):
            bounds = np.full((len(target.cuts) + 2, lanes), np.inf)
            bounds[0], bounds[1:-1] = -np.inf, self.cuts.T
            self.passes.draw_liabilities(bounds, self._key, number)
        residual = target.patterns.precisions(self._of_classes()).transpose(0, 2, 3, 1).copy()
        squares, totals = {}, np.empty((lanes, len(self._traits)))
        for index, stage in enumerate(target.layout.stages):
            if not len(stage.work):
                continue
            prior = np.zeros((len(stage.sites.traits),) * 2 + (lanes,))
            for name, span in stage.terms.items():
                prior[span, span] = self.precisions[name].T
            key = (self._key + 1 + index) % 2**63
            sums = self.passes.draw_stage(index, residual, prior, key, number).T
            for name, span in stage.terms.items():
                squares[name] = (sums[:, span, span] + sums[:, span, span].mT) / 2
                totals[:, self._effects[name]] = sums[:, span, -1]
        return squares, totals

    def _draw_variances(
        self, squares: dict[str, Floats], products: Floats, rng: np.random.Generator
    ) -> None:
        target, precisions = self._target, self.precisions
        for term in target.equations.terms:
            if prior := target.priors.get(name := term.name):
                levels = len(term.relation) - len(term.relation.groups)
                precisions[name] = prior.draw(squares[name], levels, precisions[name], rng)
        traits = target.equations.trait_count
        errors = target.patterns.completed(
            products[..., -traits:, -traits:], self._of_classes(), rng
        )
        for number, residual in enumerate(target.equations.classes):
            if prior := target.priors.get(name := residual.name):
                precisions[name] = target.patterns.draw(
                    number, errors, precisions[name], prior, rng
                )

    def _rescale(self, products: Floats, rng: np.random.Generator) -> Floats:
        """A factor for each effect, from the regression of the residuals on what it adds."""
        target, traits, count = self._target, self._traits, len(self._traits)
        weights = target.patterns.precisions(self._of_classes())[:, :, traits]
        gram = (products[..., :count, :count] * weights[..., traits]).sum(axis=0)
        gradients = (products[..., :count, -weights.shape[-1] :] * weights).sum(axis=(0, 3))
        factors = np.ones(gradients.shape)
        for name, span in self._effects.items():
            for effect, j in enumerate(range(span.start, span.stop)):
                if name in target.priors and gram[:, j, j].all():
                    given = effect, self._groups[name][effect], gradients[:, j], gram[:, j, j]
                    factors[:, j], self.precisions[name] = moves.rescale(
                        self.precisions[name], target.priors[name], *given, rng
                    )
                    gradients -= gram[:, j] * (factors[:, j, None] - 1)
        return factors

    def _draw_cuts(self, products: Floats, factors: Floats, rng: np.random.Generator) -> None:
        """Draw the cut points from products of the effects, the predictor, 1 and residuals."""
        combinations = np.zeros((len(factors), 3, products.shape[-1]))
        combinations[:, :, -3:] = [0, 1, 0], [1, 0, 1], [0, 0, 1]
        combinations[:, 2, :-3] = 1 - factors
        sums = (combinations @ products @ combinations.mT).swapaxes(0, 1)
        self.cuts = moves.draw_cuts(self.cuts, self._target.first_free_cut, sums, rng)

    def _shift(self, totals: Floats, rng: np.random.Generator) -> Floats:
        shifts = np.zeros(totals.shape)
        for name, span in self._effects.items():
            if len(effects := self._shifted[name]):
                given = self.precisions[name], totals[:, span], self._weights[name], effects
                shifts[:, span.start + effects] = moves.shift(*given, rng)
        return shifts

    def _move(self, factors: Floats, shifts: Floats) -> None:
        fixed, *stages = self._target.layout.stages
        for index, stage in enumerate(stages, 1):
            changes = [
                np.concatenate([values.T[self._effects[name]] for name in stage.terms])
                for values in (factors, shifts)
            ]
            self.passes.move(index, *map(np.ascontiguousarray, changes))
        if shifts.any():
            self.passes.x[fixed.slots] -= self._offsets @ self._device.put(shifts.T)
            self.cuts = self.cuts + (shifts @ self._cut_shifts)[:, None]
