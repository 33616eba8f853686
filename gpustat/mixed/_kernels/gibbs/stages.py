"""The stages of a sweep, as the kernels of both devices read them."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.resident import Resident

WORK_CLASSES = 32, 2048  # A colour's sites are sorted by these bounds on their entries.


class Rows(NamedTuple):
    """A sparse matrix, row by row."""

    starts: Integers
    columns: Integers
    values: Floats

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "Rows":
        return cls(matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data)

    @property
    def height(self) -> int:
        return len(self.starts) - 1


class Sites(NamedTuple):
    """What the kernels read. A visit is one record of one site.

    Attributes:
        covariates: Of each visit, for each effect.
        link_starts: Two for each site: of its neighbours in the prior that come earlier, and later.
        diagonal, row_sums: Of the levels' precision matrix, which applies to the first `related`
            effects. Any others are independent between sites.
        is_free: For each site and effect. The others stay at 0.
    """

    visit_starts: Integers
    records: Integers
    patterns: Integers
    covariates: Floats
    link_starts: Integers
    neighbours: Integers
    links: Floats
    diagonal: Floats
    row_sums: Floats
    is_free: Any
    traits: Integers
    related: int


@dataclass(frozen=True)
class Stage:
    """The sites of the fixed effects, or of one or two terms.

    Attributes:
        terms: For each term's name, its effects among those of a site.
        numbers: Of a site's effects, among those of all terms.
        slots: The stage's rows of the state.
        sums: Its rows of the parameters' `priors` and `sums`.
        colours: The bounds of the colours among the sites.
        work: Each site's number of records and neighbours.
    """

    terms: dict[str, slice]
    numbers: Integers
    sites: Sites
    slots: slice
    sums: slice
    colours: Integers
    work: Integers

    def of(self, x: Any) -> Any:
        """The stage's part of the state, as (sites, effects, chains)."""
        return x[self.slots].reshape(*self.sites.is_free.shape, x.shape[1])


class Sweep(Protocol):
    """What the kernels need of the sampler's `Layout`, which describes these."""

    size: int
    stages: list[Stage]
    pattern_starts: Integers
    design: Rows
    regressors: Rows
    report: Rows
    offsets: Floats
    resident: Resident


def cut(bounds: Integers, longest: int) -> Integers:
    """The bounds, with more added so that no segment is longer than `longest`."""
    return np.union1d(bounds, np.arange(0, bounds[-1], longest))
