"""Simulated genotypes that follow a pedigree."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpustat._backend.arrays import Integers
from gpustat._backend.device import CPU
from gpustat._core.checks import whole_number
from gpustat._core.types import Seed
from gpustat._errors import InputError

if TYPE_CHECKING:
    from gpustat.mixed import Genotypes, Pedigree
    from gpustat.mixed._kernels.packing import Words

CHROMOSOMES, BASE_HAPLOTYPES = 30, 200
_ONE = np.uint64(1)


def genotypes(
    pedigree: "Pedigree", ids: ArrayLike | None = None, markers: int = 50_000, rng: Seed = 0
) -> "Genotypes":
    """Simulate genotypes by dropping genes down a pedigree.

    There are up to 30 chromosomes, each with one crossover in a meiosis. An unknown parent passes
    on a mosaic of two of 200 base haplotypes, whose allele frequencies range from 0.05 to 0.95.

    Parameters
    ----------
    pedigree : gpustat.mixed.Pedigree
        The animals and their parents.
    ids : array_like, optional
        The animals to genotype, by default all.
    markers : int
        The number of markers.
    rng : int or numpy.random.Generator, optional
        The seed, or the generator to draw from.

    Returns
    -------
    gpustat.mixed.Genotypes

    Examples
    --------
    >>> from gpustat import datasets, mixed
    >>> family = mixed.Pedigree([1, 2, 3], [0, 0, 1], [0, 0, 2])
    >>> datasets.genotypes(family, markers=200).to_frame().shape
    (3, 200)
    """
    from gpustat.mixed import Genotypes
    from gpustat.mixed._kernels import packing

    markers, rng = whole_number(markers, "markers", 1, 10**7), np.random.default_rng(rng)
    animals = pedigree.ids[~pedigree._is_group] if ids is None else pd.Index(ids).astype(str)
    if ((chosen := pedigree.ids.get_indexer(animals)) < 0).any():
        raise InputError(f"{animals[chosen.argmin()]!r} is not in the pedigree")
    CPU.require(len(animals) * markers / 2, "these genotypes", "ask for fewer")
    parents, generations = pedigree._animal_parents, _generations(pedigree, chosen + 1)
    words = np.empty((markers, packing.words_for(len(animals))), np.uint64)
    chromosome = np.arange(markers) * min(CHROMOSOMES, -(-markers // 100)) // markers
    for rows in np.split(words, np.flatnonzero(np.diff(chromosome)) + 1):
        rows[:] = packing.transposed(
            _drop(parents, generations, len(rows), chosen + 1, rng), len(rows)
        )
    position = np.arange(markers) - np.searchsorted(chromosome, chromosome) + 1
    names = [f"snp{number + 1}" for number in range(markers)]
    marker_table = pd.DataFrame(
        {"chromosome": (chromosome + 1).astype(str), "position": position}, names
    )
    return Genotypes._packed(words, animals, marker_table)


def _generations(pedigree: "Pedigree", animals: Integers) -> list[Integers]:
    """The animals and their ancestors, numbered from 1, in groups whose parents come earlier."""
    parents, height = pedigree._animal_parents, np.full(len(pedigree) + 1, -1)
    while len(animals):
        height[animals] = height.max() + 1
        animals = np.setdiff1d(parents[animals], 0)
    return [np.flatnonzero(height == level) for level in range(height.max(), -1, -1)]


def _drop(
    parents: Integers, generations: list[Integers], markers: int, chosen: Integers, rng: Any
) -> "Words":
    """The chosen animals' calls on one chromosome. Until then each code is two haplotypes' bits."""
    from gpustat.mixed._kernels import packing
    from gpustat.mixed._kernels.packing import LOW_BITS, PER_WORD

    length = -(-markers // PER_WORD)
    alleles = rng.random((BASE_HAPLOTYPES, length * PER_WORD)) < rng.uniform(
        0.05, 0.95, length * PER_WORD
    )
    base = packing.pack(1 + alleles.astype(np.uint8))[:, :length]
    # Row c has the low bit of each of the first c markers.
    before = packing.pack(1 + np.tri(markers + 1, length * PER_WORD, -1, np.uint8))[:, :length]
    rows, everyone = np.zeros(len(parents), np.int64), np.concatenate(generations)
    rows[everyone] = np.arange(len(everyone))
    pairs = np.zeros((len(everyone), length), np.uint64)
    for born in generations:
        for side, parent in enumerate(parents[born].T):
            source, founders = pairs[rows[parent]], np.flatnonzero(parent == 0)
            first, second = base[rng.integers(BASE_HAPLOTYPES, size=(2, len(founders)))]
            source[founders] = first | second << _ONE
            mask = before[rng.integers(markers + 1, size=len(born))]
            mask ^= rng.integers(2, size=(len(born), 1), dtype=np.uint64) * LOW_BITS
            pairs[rows[born]] |= (
                (source ^ (source ^ source >> _ONE) & mask) & LOW_BITS
            ) << np.uint64(side)
    low, high = pairs[rows[chosen]], pairs[rows[chosen]] >> _ONE
    calls = np.zeros((len(chosen), packing.words_for(markers)), np.uint64)
    calls[:, :length] = ~(low ^ high) & LOW_BITS | (~(low | high) & LOW_BITS) << _ONE
    return calls
