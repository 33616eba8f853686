"""Leaving one chromosome out of the genomic terms, so that no marker competes with itself."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Integers
from gpustat._backend.progress import progress
from gpustat._errors import InputError
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.association.scores import Scores
from gpustat.mixed._relations.genome import Remainder, chromosomes_of
from gpustat.mixed._relations.genomic import Genomic
from gpustat.mixed._relations.genotypes import Genotypes
from gpustat.mixed._relations.relation import Relation
from gpustat.mixed._relations.repeated import Repeated

MAX_PARTS = 64  # Beyond this, as with scaffolds, several neighbours are left out together.


class Part(NamedTuple):
    """The positions of some tested markers, and each term's markers that are left out for them."""

    markers: Integers
    left_out: dict[str, np.ndarray]

    def equations(self, whole: Equations) -> Equations:
        terms = [
            _without(term, self.left_out[term.name]) if term.name in self.left_out else term
            for term in whole.terms
        ]
        return Equations(whole.records, whole.fixed, terms, whole.classes, warns=False)


def split(equations: Equations, tested: Genotypes, loco: bool | None) -> list[Part]:
    """The markers that share a model. With `loco` None, chromosomes are left out if possible."""
    if loco not in (True, False, None):
        raise InputError(f"loco must be True, False or None, not {loco!r}")
    whole = [Part(np.arange(tested.shape[1]), {})]
    fitted = {
        term.name: _chromosomes_that_vary(relation.genotypes)
        for term in equations.terms
        if isinstance(relation := _in_one_environment(term), Genomic) and (loco or loco is None)
    }
    if not fitted:
        return whole
    codes, names = chromosomes_of(tested._map).factorize()
    in_fit = pd.Index(np.concatenate([own.dropna().unique() for own in fitted.values()])).unique()
    is_shared = np.append(names.isin(in_fit), False)[codes]
    if len(in_fit) < 2 or not is_shared.any():
        if loco:
            raise InputError(_why_not(in_fit, names))
        return whole
    groups = np.arange(len(names))
    if len(names) > MAX_PARTS:
        sizes = np.bincount(codes[is_shared], minlength=len(names))
        groups = (sizes.cumsum() - sizes) * MAX_PARTS // sizes.sum()
    of_markers, parts = np.where(is_shared, groups[codes], -1), []
    for group in np.unique(of_markers):
        masks = {term: own.isin(names[groups == group]) for term, own in fitted.items()}
        left_out = {term: mask for term, mask in masks.items() if mask.any()}
        parts.append(Part(np.flatnonzero(of_markers == group), left_out))
    return parts


def is_loco(parts: list[Part]) -> bool:
    return any(part.left_out for part in parts)


def in_turn(parts: list[Part], test: Callable[[Part], Scores]) -> Scores:
    """The scores of all markers."""
    scores = []
    with progress("chromosomes" if parts[1:] else None, len(parts)) as advance:
        for part in parts:
            scores.append(test(part))
            advance(1)
    return Scores.joined(scores, [part.markers for part in parts])


def _chromosomes_that_vary(genotypes: Genotypes) -> pd.Index:
    return chromosomes_of(genotypes._map).where(genotypes._sums_of_squares > 0)


def _why_not(in_fit: pd.Index, tested: pd.Index) -> str:
    if len(in_fit) < 2:
        return (
            "loco=True (--loco) needs the model's markers on several chromosomes, but they are on "
            f"{len(in_fit)}; give the genotypes' markers a column 'chromosome', as a .bim file does"
        )
    theirs = f"are on chromosomes like {tested[0]!r}" if len(tested) else "have no chromosomes"
    return (
        f"loco=True (--loco) cannot match the markers: those to scan {theirs}, and the model's "
        f"are on chromosomes like {in_fit[0]!r}"
    )


def _in_one_environment(term: RandomTerm) -> Relation:
    return term.relation.source if isinstance(term.relation, Repeated) else term.relation


def _without(term: RandomTerm, is_left_out: np.ndarray) -> RandomTerm:
    """The other markers share the term's variance, as they would in a fit to them alone."""
    relation = _in_one_environment(term)
    assert isinstance(relation, Genomic)
    others = Remainder(relation.genotypes, is_left_out)
    gain = relation.genotypes._scale / others._scale if others._sums_of_squares.any() else 0
    remainder = replace(relation, genotypes=others, weight=relation.weight * gain**0.5)
    if isinstance(term.relation, Repeated):
        return term.with_relation(Repeated.of(remainder, term.relation.count))
    return replace(term, relation=remainder)
