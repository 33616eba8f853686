"""The way from the genotyped animals to the records that carry their markers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Array, Floats, Integers, to_host
from gpustat._backend.device import Device
from gpustat._errors import InputError, warn
from gpustat.mixed._design.ids import refuse_near_misses
from gpustat.mixed._design.levels import codes_in
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._relations.centred import Markers
from gpustat.mixed._relations.genomic import Genomic
from gpustat.mixed._relations.genotypes import Genotypes
from gpustat.mixed._relations.single_step import Blended

Linear = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Carriers:
    """The genotypes to test, a map from their animals to the records, and its transpose.

    Both maps take rows that go trait by trait within each animal or record.

    Attributes:
        animals: Each record's animal, or -1 for none. It is None if markers are imputed.
    """

    genotypes: Genotypes
    traits: int
    _spread: Linear
    _collect: Linear
    animals: Integers | None = None

    @classmethod
    def of(cls, equations: Equations, term: RandomTerm, genotypes: Genotypes | None) -> "Carriers":
        """By default the genotypes are those of the term, whose ids they must have."""
        relation, traits = term.relation, equations.trait_count
        if term.spec.within:
            ids = f"{term.spec.relation}({term.spec.columns[0]})"
            raise InputError(f"a scan needs a term of the ids alone, such as (1 | {ids})")
        if genotypes is None and isinstance(relation, Genomic):
            genotypes = relation.genotypes
        if not isinstance(genotypes, Genotypes):
            raise InputError(f"give the Genotypes to scan, with the ids of the term {term.name}")
        codes = codes_in(term.spec, equations.records.frame, term.levels)[0]
        design = sparse.eye_array(len(term.levels), format="csr")[codes]
        if isinstance(relation, Blended):
            if not genotypes.ids.equals(relation.genotypes.ids):
                genotypes = genotypes.select(relation.genotypes.ids)
            imputation, pedigree = relation.imputation, relation.pedigree
            return cls(
                genotypes,
                traits,
                lambda values: design @ imputation.spread(pedigree, values),
                lambda values: imputation.collect(pedigree, design.T @ values),
            )
        recorded = term.levels[np.unique(codes)]
        is_recorded = recorded.get_indexer(genotypes.ids) >= 0
        refuse_near_misses(genotypes.ids, recorded, term.spec.columns[0])
        if not is_recorded.any():
            raise InputError(
                f"no record is of a genotyped animal: the ids are like {term.levels[codes[0]]!r} "
                f"and {genotypes.ids[0]!r}"
            )
        genotypes = genotypes if is_recorded.all() else genotypes.select(is_recorded)
        design = design[:, term.levels.get_indexer(genotypes.ids)]
        if lacking := len(codes) - design.nnz:
            fact = f"{lacking:,} record(s) are of animals without genotypes"
            genotypes._require_all(fact, term.spec.columns[0])
            warn(f"{fact}, which count as missing calls")
        animals = genotypes.ids.get_indexer(term.levels)[codes]
        return cls(genotypes, traits, design.dot, design.T.dot, animals)

    def __post_init__(self) -> None:
        if not self._squares.any():
            raise InputError("no marker varies between the animals that have records")

    @cached_property
    def _squares(self) -> Floats:
        return self.genotypes._tested_squares

    def markers(self, positions: Integers, device: Device) -> tuple[Markers, Floats]:
        """Some markers on a device, and their x' x."""
        return self.genotypes._tested_on(device).part(positions), self._squares[positions]

    @cached_property
    def records(self) -> Integers | None:
        """Each animal's record, if records and animals match one to one."""
        if self.animals is None or len(self.animals) != len(self.genotypes):
            return None
        return np.argsort(self.animals)

    def on_records(self, block: Array, device: Device) -> Array:
        """Markers with a column for each record, from a column for each animal."""
        if self.animals is None:
            return device.put(self._spread(to_host(block).T).T)
        animals, is_genotyped = device.put_all([self.animals.clip(0), self.animals >= 0])
        return block.take(animals, axis=1) * is_genotyped

    def spread(self, values: Floats) -> Floats:
        return self._by_trait(self._spread, values)

    def collect(self, values: Floats) -> Floats:
        return self._by_trait(self._collect, values)

    def _by_trait(self, mapping: Linear, values: Floats) -> Floats:
        rows, columns = values.shape
        mapped = mapping(values.reshape(rows // self.traits, self.traits * columns))
        return mapped.reshape(len(mapped) * self.traits, columns)
