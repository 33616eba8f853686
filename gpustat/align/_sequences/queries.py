"""Queries under a scoring scheme, ready to be aligned with any targets."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from gpustat._core.checks import choice
from gpustat._errors import InputError
from gpustat.align._sequences.encoder import Encoder
from gpustat.align._sequences.letters import COMPLEMENT
from gpustat.align._sequences.packed import SequenceData, Sequences
from gpustat.align._sequences.profile import Profile
from gpustat.align._sequences.scoring import Scoring, check_scoring

STRANDS = ("plus", "minus", "both")
Strand: TypeAlias = Literal["plus", "minus", "both"]
QueryData: TypeAlias = SequenceData | Profile | Sequence[Profile]


class Queries:
    """Sequences or profiles. Every position of a profile is a code of its own.

    Attributes:
        given: The queries as they were passed, or the consensus of each profile.
        packed: What is aligned. Where the minus strand is wanted, it follows the given queries.
        scores: By code of `packed`, then by index in the alphabet of `encoder`.
        strand: "plus", "minus" or "both".
        strands: For each strand that is wanted, the number of each query in `packed`.
    """

    def __init__(self, queries: Any, scoring: Scoring, strand: str | None = "plus") -> None:
        """With no `strand`, nucleotides get both."""
        self.scoring = check_scoring(scoring)
        queries = [queries] if isinstance(queries, Profile) else queries
        self.are_profiles = isinstance(queries, list | tuple) and any(
            isinstance(query, Profile) for query in queries[:1]
        )
        if self.are_profiles:
            self._stack(queries)
        else:
            self.encoder = Encoder.of(scoring)
            self.given = self.encoder.pack(queries, "queries")
            self.scores = scoring.matrix.scores[self.encoder.indices(self.given.alphabet)]
        default = "both" if self.encoder.is_nucleotide else "plus"
        self.strand = choice(default if strand is None else strand, "strand", STRANDS)
        self.packed, numbers = self.given, self.given._numbers()
        self.strands = [numbers] if self.strand != "minus" else []
        if self.strand != "plus":
            self._add_minus_strand()
            self.strands.append(len(self.packed) - 1 - numbers)

    def _stack(self, profiles: list[Profile]) -> None:
        letters = profiles[0].letters
        if not all(isinstance(p, Profile) and set(p.letters) == set(letters) for p in profiles):
            raise InputError("queries: profiles must all have the same letters, and no sequences")
        letters, tables = profiles[0]._with_wildcards()[0], []
        for columns, scores in map(Profile._with_wildcards, profiles):
            tables.append(scores[:, [columns.index(letter) for letter in letters]])
        self.encoder = Encoder(letters, "the profile", self.scoring.check_alphabet)
        self.scores = np.vstack(tables)
        self.given = Sequences._of_codes(
            np.arange(len(self.scores)),
            np.array([len(profile) for profile in profiles]),
            "".join(profile.consensus for profile in profiles),
            tuple(profile.name for profile in profiles),
        )

    def _add_minus_strand(self) -> None:
        """Reversing all the codes at once also reverses the order of the queries."""
        encoder, given = self.encoder, self.given
        if not encoder.is_nucleotide:
            raise InputError(f"{encoder.name} is not for nucleotides, so strand must be 'plus'")

        def complements(symbols: Any) -> str:
            return "".join(COMPLEMENT.get(s, s) for s in map(str, map(encoder.fold, symbols)))

        if self.are_profiles:
            minus = self.scores[:, encoder.indices(complements(encoder.alphabet))]
        else:
            minus = self.scoring.matrix.scores[encoder.indices(complements(given.alphabet))]
        self.scores = np.vstack([self.scores, minus])
        self.packed = Sequences._of_codes(
            np.append(given._codes, given._codes[::-1] + np.int32(len(given.alphabet))),
            np.append(given.lengths, given.lengths[::-1]),
            "".join(map(str, given.alphabet)) + complements(given.alphabet),
            None,
        )
