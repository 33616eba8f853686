"""The result of a marker scan, and its Manhattan plot."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, chdtri, gammaln, log_ndtr, ndtr, ndtri_exp

from gpustat._backend.arrays import Floats
from gpustat._core.checks import fraction
from gpustat._core.plotting import load_pyplot
from gpustat._core.result import Result
from gpustat._core.types import Axes
from gpustat.mixed._design.ids import as_ids
from gpustat.mixed._relations.genome import NO_CHROMOSOME

_MAX_CENTIMORGANS = 10_000  # Positions beyond this are base pairs, which count from 1.


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Scan(Result):
    """A test of each marker, from `Fit.scan`.

    A marker that does not vary, given the fixed effects, has NaN for its results.

    Attributes
    ----------
    trait : str
        The name of the trait.
    markers : pandas.DataFrame
        The genotypes' table of markers, with the `effect` of one more copy and its `se`. A joint
        test of several traits has `chisq` and `df` in their place.
    null_distribution : ndarray
        The largest absolute statistic in each simulated data set. If it is empty, the threshold and
        the genome-wide p-values are NaN.
    method : str
        Whether the standard errors are "exact" or "sampled".
    seed : int
        The seed, which repeats the simulation when passed as `rng`.
    loco : bool
        Whether each marker's chromosome was left out of the genomic terms.
    device : str
        Where the scan ran.

    Examples
    --------
    >>> from gpustat import datasets, mixed
    >>> yields, genotypes = datasets.wheat()
    >>> model = mixed.Model("env1 ~ (1 | G(id))", yields, relations={"G": genotypes})
    >>> round(model.reml().scan(n_resamples=0).inflation, 2)
    0.96
    """

    trait: str
    markers: pd.DataFrame
    null_distribution: Floats
    method: str
    seed: int
    loco: bool = False

    @property
    def statistic(self) -> pd.Series:
        """The effect over its error, or for a joint test the normal deviate of its p-value."""
        if "chisq" in self.markers:
            deviates = normal_deviates(self.markers["chisq"].to_numpy(), self.markers["df"])
            return pd.Series(deviates, self.markers.index, name="statistic")
        return (self.markers["effect"] / self.markers["se"]).rename("statistic")

    @property
    def pvalue(self) -> pd.Series:
        """The two-sided p-value of each marker, which is not adjusted for the other markers."""
        return 2 * ndtr(-self.statistic.abs()).rename("pvalue")

    @property
    def pvalue_genomewide(self) -> pd.Series:
        """The chance that any marker is as extreme, if none has an effect beyond the model's."""
        size, null = self.statistic.abs(), np.sort(self.null_distribution)
        share = (1 + len(null) - np.searchsorted(null, size)) / (1 + (len(null) or np.nan))
        return size.mask(size.notna(), np.maximum(share, self.pvalue)).rename("pvalue_genomewide")

    @property
    def inflation(self) -> float:
        """Genomic control's lambda: the median chi-square over its expectation."""
        return float((self.statistic**2).median() / chdtri(1, 0.5))

    def threshold(self, alpha: float = 0.05) -> float:
        """Find the absolute statistic above which a marker is significant across the genome.

        Parameters
        ----------
        alpha : float
            The chance of any finding when no marker has an effect beyond the model's.

        Returns
        -------
        float
            A quantile of `null_distribution`. It is NaN if no data sets were simulated, and
            infinite if they are too few for this `alpha`.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> yields, genotypes = datasets.wheat()
        >>> model = mixed.Model("env1 ~ (1 | G(id))", yields, relations={"G": genotypes})
        >>> round(model.reml().scan(rng=1).threshold())
        4
        """
        count = int(fraction(alpha, "alpha") * (len(self.null_distribution) + 1) + 1e-9)
        if not len(self.null_distribution):
            return np.nan
        return float(np.sort(self.null_distribution)[-count]) if count else np.inf

    def to_frame(self) -> pd.DataFrame:
        """List all markers with their tests.

        Returns
        -------
        pandas.DataFrame
            The table `markers`, with the `statistic`, `pvalue` and `pvalue_genomewide`.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> yields, genotypes = datasets.wheat()
        >>> model = mixed.Model("env1 ~ (1 | G(id))", yields, relations={"G": genotypes})
        >>> model.reml().scan(n_resamples=0).to_frame().columns[-5:].tolist()
        ['effect', 'se', 'statistic', 'pvalue', 'pvalue_genomewide']
        """
        tests = self.statistic, self.pvalue, self.pvalue_genomewide
        return self.markers.assign(**{column.name: column.to_numpy() for column in tests})

    def plot(self, alpha: float = 0.05, ax: "Axes | None" = None) -> "Axes":
        """Draw a Manhattan plot, with the genome-wide threshold.

        Markers whose chromosome or position is NaN, 0 or -9 are drawn last, as "unplaced".

        Parameters
        ----------
        alpha : float
            The level of the threshold.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> yields, genotypes = datasets.wheat()
        >>> model = mixed.Model("env1 ~ (1 | G(id))", yields, relations={"G": genotypes})
        >>> axes = model.reml().scan(n_resamples=99, rng=1).plot()
        """
        ax = ax or load_pyplot().subplots(figsize=(8, 3.5), layout="constrained")[1]
        frame = _layout(self.markers).assign(height=_height(self.statistic.to_numpy()))
        chromosomes = frame.sort_values("is_unplaced", kind="stable").groupby("block", sort=False)
        lengths = chromosomes["position"].max() - chromosomes["position"].min()
        starts = (lengths + lengths.sum() / 200 + 1).cumsum().shift(fill_value=1)
        for number, (name, block) in enumerate(chromosomes):
            x = starts[name] + block["position"] - block["position"].min()
            colour = ("C0", "0.55")[number % 2]
            ax.plot(x, block["height"], ".", markersize=3, color=colour, rasterized=True)
        if not np.isnan(line := _height(self.threshold(alpha))):
            ax.axhline(line, color="C3", linewidth=1, label=f"genome-wide {alpha:g}")
            ax.legend(loc="upper right")
        if len(lengths) > 1:
            names = list(map(str, lengths.index))
            ax.set_xticks(starts + lengths / 2, names, fontsize="x-small", parse_math=False)
        ax.set(xlabel="chromosome" if len(lengths) > 1 else "marker", ylabel="$-\\log_{10} p$")
        ax.set_ylim(0, 1.15 * ax.get_ylim()[1])
        ax.set_title(self.trait, parse_math=False)
        return ax

    def _summary(self) -> pd.DataFrame:
        shown = [
            "chromosome",
            "position",
            "frequency",
            "effect",
            "se",
            "chisq",
            "pvalue",
            "pvalue_genomewide",
        ]
        return self.to_frame().filter(shown).nsmallest(10, "pvalue")

    def _heading(self) -> str:
        heading = (
            f"Scan of {len(self.markers):,} markers for {self.trait}, with {self.method} errors"
            f"{' and each chromosome left out in turn' * self.loco}; inflation {self.inflation:.4g}"
        )
        if not len(self.null_distribution):
            return heading
        return (
            f"{heading}\n{(self.statistic.abs() > self.threshold()).sum():,} above the genome-wide "
            f"5% threshold of p = {2 * ndtr(-self.threshold()):.3g}, from "
            f"{len(self.null_distribution):,} simulated data sets, seed {self.seed}"
        )


def normal_deviates(chisq: Floats, df: Any) -> Floats:
    """The absolute normal deviates with the same p-values, also where those underflow."""
    half, shape = np.maximum(chisq, 1e-300) / 2, np.asarray(df) / 2
    tail = chdtrc(2 * shape, 2 * half)
    far = (shape - 1) * np.log(half) - half - gammaln(shape)
    return -ndtri_exp(np.where(tail < 1e-300, far, np.log(np.maximum(tail, 1e-300))) - np.log(2))


def _layout(markers: pd.DataFrame) -> pd.DataFrame:
    """Each marker's `block` of the plot and its `position` there.

    Markers without a chromosome or a position are spread evenly over a block of their own.
    """
    order = np.arange(len(markers), dtype=float)
    positions = pd.to_numeric(markers.get("position", pd.Series(order)), errors="coerce")
    positions = positions.to_numpy(float, na_value=np.nan, copy=True)
    positions[(positions < 0) | (positions == 0) & (positions > _MAX_CENTIMORGANS).any()] = np.nan
    if pd.Series(positions).nunique() < 2:
        positions = order
    blocks = as_ids(markers.get("chromosome", np.zeros(len(markers))), "chromosome").fillna("")
    has_none = blocks.str.fullmatch(NO_CHROMOSOME)
    is_unplaced = np.isnan(positions) | (has_none & ~has_none.all())
    frame = pd.DataFrame({"block": blocks, "position": positions, "is_unplaced": is_unplaced})
    placed = frame[~is_unplaced].groupby("block")["position"]
    spacing = (placed.max() - placed.min()).sum() / max(placed.size().sum(), 1) or 1
    frame.loc[is_unplaced, "position"] = spacing * np.arange(is_unplaced.sum())
    frame.loc[is_unplaced, "block"] = "unplaced"
    return frame


def _height(statistic: Any) -> Any:
    """-log10 of the p-value, also where that underflows."""
    return -(log_ndtr(-np.abs(statistic)) + np.log(2)) / np.log(10)
