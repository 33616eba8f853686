"""The motif that `motif` returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.result import Result
from gpustat._core.types import Axes
from gpustat.align._motifs.logo import draw_logo
from gpustat.align._sequences.profile import Profile
from gpustat.align._sequences.scoring import Scoring

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Motif(Result):
    """The best alignment of sites that `motif` found, and its significance.

    Attributes
    ----------
    starts : array of (sequences,)
        The position of each site's leftmost letter in its sequence as given, from 0. It is -1
        where a sequence has no site.
    strands : array of (sequences,)
        1 where the site reads forwards, -1 where it lies on the reverse strand, and 0 for none.
    names : tuple of str, or None
        The names of the sequences, if they had any.
    letters : str
        The alphabet, in the order of the columns of `counts`.
    background : array of (letters,)
        The frequency of each letter in the sequences.
    both_strands : bool
        Whether the reverse strands were searched.
    chain_scores : array of (chains,)
        The score that each chain ended with. If few come near the best, run more chains.
    null_scores : array of (n_resamples,)
        The best score in each shuffled copy of the sequences.
    seed : int
        Passed as `rng`, it repeats the search.

    Examples
    --------
    >>> from gpustat import align
    >>> found = align.motif(["MKWHCMYFAL", "WHCMYFDEKR", "GSTAWHCMYF", "PLLNQ"], 6, rng=1)
    >>> found.consensus, found.starts.tolist(), found.pvalue
    ('WHCMYF', [2, 0, 4, -1], 0.01)
    """

    starts: Integers
    strands: Integers
    names: tuple[str, ...] | None
    letters: str
    background: Floats
    both_strands: bool
    chain_scores: Floats
    null_scores: Floats
    seed: int
    _codes: NDArray[np.uint8]  # By site and column.

    @property
    def width(self) -> int:
        """The letters in a site."""
        return int(self._codes.shape[1])

    @property
    def sites(self) -> list[str]:
        """The letters of each site that was found, as the motif reads."""
        characters = np.frombuffer(self.letters.encode(), np.uint8)[self._codes]
        return characters.view(f"S{self.width}").ravel().astype(str).tolist()

    @property
    def counts(self) -> Integers:
        """How many of the sites have each letter, by position and letter."""
        return np.equal.outer(self._codes, range(len(self.letters))).sum(axis=0)

    @property
    def probabilities(self) -> Floats:
        """The frequencies by position and letter, with one site's worth of the background added."""
        return (self.counts + self.background) / (len(self._codes) + 1)

    @property
    def consensus(self) -> str:
        """The most common letter at each position."""
        return "".join(self.letters[code] for code in self.counts.argmax(axis=1))

    @property
    def information(self) -> Floats:
        """The relative entropy of each position's `probabilities` to the background, in bits."""
        bits: Floats = self.probabilities * np.log2(self.probabilities / self.background)
        return bits.sum(axis=1)

    @property
    def score(self) -> float:
        """The log odds in bits of the sequences with these sites, against having none."""
        return float(self.chain_scores.max())

    @property
    def pvalue(self) -> float:
        """The share of all the searches, this one included, that scored as high; or else NaN."""
        count = len(self.null_scores)
        as_high = int(np.count_nonzero(self.null_scores >= self.score))
        return (1 + as_high) / (1 + count) if count else np.nan

    @cached_property
    def profile(self) -> Profile:
        """The sites as a scoring matrix, which `search` and `pairs` take as a query."""
        scoring = Scoring.dna if len(self.letters) == 4 else Scoring
        return Profile.from_msa(self.sites, scoring(check_alphabet=False), self.consensus)

    def to_frame(self) -> "pd.DataFrame":
        """The sites as a table.

        Returns
        -------
        DataFrame
            A row for each site, with its sequence's name or position, its start and exclusive end,
            its strand as "+" or "-", its letters, and their log odds in bits under the motif.

        Examples
        --------
        >>> from gpustat import align
        >>> found = align.motif({"a": "MKWHCMYFAL", "b": "WHCMYFDEKR"}, 6, rng=1)
        >>> found.to_frame()[["sequence", "start", "site"]]
          sequence  start    site
        0        a      2  WHCMYF
        1        b      0  WHCMYF
        """
        import pandas as pd

        members, odds = np.flatnonzero(self.strands), self.probabilities / self.background
        columns = {
            "sequence": np.array(self.names, object)[members] if self.names else members,
            "start": self.starts[members],
            "end": self.starts[members] + self.width,
            "strand": np.where(self.strands[members] > 0, "+", "-"),
            "site": self.sites,
            "bits": np.log2(odds)[np.arange(self.width), self._codes].sum(axis=1),
        }
        return pd.DataFrame(columns)

    def plot(self, ax: "Axes | None" = None) -> Axes:
        """Draw the motif's sequence logo.

        Each stack is as high as its position's `information`, and each letter takes its share.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default it is a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that hold the logo.

        References
        ----------
        Schneider and Stephens (1990). Sequence logos: a new way to display consensus sequences.
        Nucleic Acids Research 18, 6097-6100.

        Examples
        --------
        >>> from gpustat import align
        >>> axes = align.motif(["MKWHCMYFAL", "WHCMYFDEKR"], 6, rng=1).plot()
        """
        heights = self.counts / len(self._codes) * self.information[:, None]
        return draw_logo(self.letters, heights, ax)

    def _heading(self) -> str:
        test = f", p = {self.pvalue:.2g}" if len(self.null_scores) else ""
        return (
            f"Motif {self.consensus} in {len(self._codes):,} of {len(self.starts):,} sequences, "
            f"{self.score:.1f} bits{test}"
        )
