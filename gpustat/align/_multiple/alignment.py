"""The result of a multiple alignment, and its picture."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._core.plotting import load_pyplot
from gpustat._core.result import Result
from gpustat._core.types import Axes
from gpustat._errors import InputError
from gpustat.align._sequences.letters import LETTERS
from gpustat.align._sequences.rows import GAP, encode_rows

if TYPE_CHECKING:
    import pandas as pd

_COLOURS = {
    "protein": {
        "AILMV": "#9ecae1",
        "FWY": "#6b8fd6",
        "HKR": "#f08a7e",
        "DE": "#cf8fd1",
        "NQST": "#8fd19a",
        "C": "#f7b6d2",
        "G": "#fdb462",
        "P": "#ece45c",
    },
    "dna": {"A": "#8fd19a", "C": "#80b1d3", "G": "#fdb462", "TU": "#f08a7e"},
}
_MAX_NAMES, _MAX_SPELLED_COLUMNS, _MAX_PIXELS = 50, 130, 2000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MultipleAlignment(Result):
    """Sequences with gaps inserted, so that homologous letters share a column.

    Attributes
    ----------
    rows : dict of str to str
        The aligned text of each sequence by its name, in the input's order. A gap is "-".
    molecule : {"protein", "dna"}
        How the letters were scored. RNA counts as "dna".
    descriptions : dict of str to str
        What followed the name in a FASTA header, for the sequences that had anything there.
    device : str
        Where the job ran: "cpu" or "cuda:N".

    Examples
    --------
    >>> from gpustat import align
    >>> msa = align.multiple({"a": "MKWVTFISLL", "b": "MKWVFISLL", "c": "MRWVTFISLL"})
    >>> msa.rows["b"], msa.consensus, msa.width
    ('MKWV-FISLL', 'MKWVTFISLL', 10)
    """

    rows: dict[str, str]
    molecule: Literal["protein", "dna"]
    descriptions: dict[str, str]

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(next(iter(self.rows.values())))

    @property
    def consensus(self) -> str:
        """The commonest letter of each column, or "-" where most of the rows have a gap."""
        return "".join(np.array([*LETTERS, "", "-"])[self._consensus])

    @cached_property
    def _consensus(self) -> Integers:
        codes = encode_rows(self.rows)[1]
        places = np.nonzero(codes != GAP)
        counts = np.bincount(places[1] * GAP + codes[places], minlength=self.width * GAP)
        counts = counts.reshape(-1, GAP)
        return np.where(2 * counts.sum(axis=1) >= len(codes), counts.argmax(axis=1), GAP)

    def to_frame(self) -> "pd.DataFrame":
        """Summarise each sequence, which shows those that do not belong to the family.

        Returns
        -------
        pandas.DataFrame
            A row for each sequence, with its `name` and `length`. Its `coverage` is the share of
            the consensus's letters at which it has a letter, and its `identity` is the share of
            those at which it has the same one.

        Examples
        --------
        >>> from gpustat import align
        >>> align.multiple(["MKWVTFISLL", "MKWVFISLL", "MRWVTFISLL"]).to_frame()
          name  length  coverage  identity
        0    0      10       1.0       1.0
        1    1       9       0.9       1.0
        2    2      10       1.0       0.9
        """
        import pandas as pd

        names, codes = encode_rows(self.rows)
        core = codes[:, is_core := self._consensus != GAP]
        covered = pd.Series((core != GAP).sum(axis=1))
        return pd.DataFrame(
            {
                "name": names,
                "length": (codes != GAP).sum(axis=1),
                "coverage": covered / is_core.sum(),
                "identity": (core == self._consensus[is_core]).sum(axis=1) / covered,
            }
        )

    def plot(self, start: int = 0, stop: int | None = None, *, ax: "Axes | None" = None) -> Axes:
        """Draw the alignment with a colour for each kind of letter, and gaps in white.

        Up to 50 rows are named, and their letters are printed if at most 130 columns are shown.

        Parameters
        ----------
        start : int
            The first column to show, counted from 0.
        stop : int, optional
            The column after the last one to show.
        ax : matplotlib.axes.Axes, optional
            Where to draw, if not in a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from gpustat import align
        >>> axes = align.multiple(["MKWVTFISLL", "MKWVFISLL", "MRWVTFISLL"]).plot()
        """
        pyplot = load_pyplot()
        from matplotlib.colors import to_rgb

        shown = range(self.width)[start:stop]
        if not shown:
            raise InputError(
                f"there is nothing to draw there; the alignment has {self.width} columns"
            )
        texts = [text[start:stop] for text in self.rows.values()]
        palette = np.full((GAP + 1, 3), 0.8)
        palette[GAP] = 1
        for letters, colour in _COLOURS[self.molecule].items():
            palette[[LETTERS.index(letter) for letter in letters]] = to_rgb(colour)
        if ax is None:
            size = 12, 1.2 + 0.16 * min(len(texts), _MAX_NAMES)
            ax = pyplot.subplots(figsize=size, layout="constrained")[1]
        codes = encode_rows(texts[:: 1 + len(texts) // _MAX_PIXELS])[1]
        image = palette[codes[:, :: 1 + len(shown) // _MAX_PIXELS]]
        extent = shown.start - 0.5, shown.stop - 0.5, len(texts) - 0.5, -0.5
        ax.imshow(image, aspect="auto", interpolation="nearest", extent=extent)
        ax.set(xlabel="Column", ylabel="Sequence" if len(texts) > _MAX_NAMES else "")
        if len(texts) <= _MAX_NAMES:
            names = [name[:30] for name in self.rows]
            ax.set_yticks(range(len(texts)), names, fontsize=7, parse_math=False)
            for row, text in enumerate(texts if len(shown) <= _MAX_SPELLED_COLUMNS else ()):
                for column, letter in zip(shown, text, strict=True):
                    ax.text(column, row, letter, ha="center", va="center", size=6, in_layout=False)
        return ax

    def _heading(self) -> str:
        kind = "protein" if self.molecule == "protein" else "nucleotide"
        return f"Alignment of {len(self.rows):,} {kind} sequence(s) in {self.width:,} columns"
