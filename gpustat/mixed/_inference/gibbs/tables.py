"""The priors and the model's structure, as the tables that the kernels of a sweep read."""

import numpy as np

from gpustat._backend.arrays import Array
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._inference.gibbs.target import Target
from gpustat.mixed._kernels.gibbs.state import COMPONENT, EFFECT, HALF_T, INVERSE_WISHART, PATTERN

DISPERSION = 0.5  # The standard deviation of the log of the starting variances, between chains.


class Tables:
    """The fields of `Parameters` that never change."""

    def __init__(self, target: Target) -> None:
        self._target, equations, patterns = target, target.equations, target.patterns
        sizes = np.array([component.k for component in equations.components])
        self.components, self.effects = (
            np.zeros(len(sizes), COMPONENT),
            np.zeros(sizes.sum(), EFFECT),
        )
        self.components["k"], self.components["first_effect"] = sizes, np.cumsum(sizes) - sizes
        self.components["matrix_at"] = np.cumsum(sizes**2) - sizes**2
        self.prior_squares, terms = np.zeros((sizes**2).sum()), len(equations.terms)
        for number, component in enumerate(equations.components):
            row = self.components[number]
            effects = self.effects[row["first_effect"] :][: component.k]
            effects["trait"] = component.traits
            row["dispersion"] = DISPERSION * (component.name in target.dispersed)
            if number < terms:
                levels = self._describe_term(equations.terms[number], row, effects)
            else:
                levels = self._describe_class(number - terms, row, effects)
            self._describe_prior(component.name, levels, row, effects)

        self.patterns = np.zeros(len(patterns.counts), PATTERN)
        self.patterns["records"] = patterns.counts
        self.patterns["component"] = terms + patterns.classes
        self.patterns["observed"] = patterns.observed.sum(axis=1)
        self.orders = np.argsort(~patterns.observed, axis=1, kind="stable")

    def _describe_term(self, term: RandomTerm, row: Array, effects: Array) -> int:
        """Returns the number of levels that inform its variances."""
        target, relation = self._target, term.relation
        equations, layout = target.equations, target.layout
        stage = next(stage for stage in layout.stages if term.name in stage.terms)
        first, stride = stage.terms[term.name].start, len(stage.sites.traits)
        row["squares_at"], row["stride"] = stage.sums.start + first * (stride + 1), stride
        row["totals_at"] = stage.sums.start + stride**2 + first
        row["weight"] = len(relation) if first else stage.sites.row_sums.sum()
        is_unknown = equations.is_unknown[equations.unknowns[term.name]].reshape(-1, term.k)
        effects["groups"] = is_unknown[relation.groups].sum(axis=0)
        effects["cut_shift"] = target.cut_shifts(term)
        offsets = layout.offsets[:, row["first_effect"] :][:, : term.k]
        effects["is_shifted"] = offsets.any(axis=0) | (effects["cut_shift"] != 0)
        return len(relation) - len(relation.groups)

    def _describe_class(self, number: int, row: Array, effects: Array) -> int:
        """Returns its number of records."""
        patterns = self._target.patterns
        first, end = np.searchsorted(patterns.classes, [number, number + 1])
        row["first_pattern"], row["end_pattern"] = first, end
        effects["block"] = patterns.blocks[number]
        return int(patterns.counts[first:end].sum())

    def _describe_prior(self, name: str, levels: int, row: Array, effects: Array) -> None:
        """Each block of effects has its marginal prior."""
        if (prior := self._target.priors.get(name)) is None:
            return
        is_linked = effects["block"] == effects["block"][:, None]
        effects["prior_df"] = prior.df - len(effects) + is_linked.sum(axis=1)
        effects["bartlett_df"] = effects["prior_df"] + levels - np.tril(is_linked, -1).sum(axis=1)
        if prior.rates is None:
            row["prior"] = INVERSE_WISHART
            self.prior_squares[row["matrix_at"] :][: is_linked.size] = prior.squares.ravel()
        else:
            row["prior"], effects["rate"] = HALF_T, prior.rates
