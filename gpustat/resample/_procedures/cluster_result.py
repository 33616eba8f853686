"""The result of `cluster_test`, and its pictures."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, to_host
from gpustat._core.checks import fraction
from gpustat._core.plotting import load_pyplot
from gpustat._core.types import Axes, ResultArray
from gpustat._errors import InputError
from gpustat.resample._procedures.permutation import describe_arrangements
from gpustat.resample._procedures.result import ResamplingResult

if TYPE_CHECKING:
    import pandas as pd

_MAX_NAMED = 12  # The ticks of a series whose features have names.


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ClusterResult(ResamplingResult):
    """What `cluster_test` returns. Arrays with a value for each feature have a sample's shape.

    Attributes
    ----------
    statistic : array
        Each feature's t or F.
    score : array
        Its TFCE, or the mass of its cluster, with the sign of the statistic.
    pvalue : array
        Corrected for all features. With a threshold it is the cluster's, or 1 outside any cluster.
    cluster : array
        The feature's row in `clusters`, or 0.
    clusters : DataFrame
        Numbered from 1, the strongest first: `size`, `mass`, `pvalue`, the `peak` and its
        `peak_statistic`, and on a grid the `first` and `last` corner of the box around it. With
        TFCE, a row is a connected set of features whose p is at most `alpha`, and has its least p.
    null_distribution : array
        Each arrangement's largest absolute score.
    threshold : float or None
        The value that formed clusters, or None for TFCE.
    alpha : float
        The level of significance.
    exact : bool
        Whether every arrangement of the data was used once, in place of a random sample of them.
    alternative : str
        The alternative hypothesis.
    n_resamples : int
        The number of arrangements that were used.
    seed : int
        Passing it as `rng` repeats the run.

    Examples
    --------
    >>> from gpustat import resample
    >>> result = resample.cluster_test([[1, 2], [2, 4], [4, 5]], threshold=2)
    >>> result.cluster.tolist(), result.pvalue.tolist()
    ([1, 1], [0.25, 0.25])
    """

    statistic: ResultArray
    score: ResultArray
    pvalue: ResultArray
    cluster: ResultArray
    clusters: "pd.DataFrame"
    null_distribution: ResultArray
    threshold: float | None
    alpha: float
    exact: bool
    alternative: str
    n_resamples: int
    seed: int

    def to_frame(self) -> "pd.DataFrame":
        """Return the features as a table.

        Returns
        -------
        DataFrame
            A row for each feature: its statistic, score, pvalue, cluster and status.

        Examples
        --------
        >>> from gpustat import resample
        >>> resample.cluster_test([[1, 2], [2, 4], [4, 5]]).to_frame().shape
        (2, 5)
        """
        names = "statistic", "score", "pvalue", "cluster"
        return self._frame(**{name: getattr(self, name) for name in names})

    def plot(self, alpha: float | None = None, ax: "Axes | None" = None) -> Axes:
        """Draw the statistic, and mark where it is significant.

        A series is a line, and an image is in colour. Of a volume, it draws the slice of the last
        axis that holds the strongest feature.

        Parameters
        ----------
        alpha : float, optional
            The level of significance; by default that of the test.
        ax : Axes, optional
            Where to draw.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.

        Examples
        --------
        >>> from gpustat import resample
        >>> ax = resample.cluster_test([[1, 2], [2, 4], [4, 5]]).plot()
        """
        alpha = self.alpha if alpha is None else fraction(alpha, "alpha")
        statistic, marked = to_host(self.statistic), to_host(self.pvalue) <= alpha
        if statistic.ndim > 3:
            raise InputError(f"plot draws up to 3 axes, but a sample has {statistic.ndim}")
        ax = ax or load_pyplot().subplots(layout="constrained")[1]
        title = f"{self._method}: {marked.sum():,} features with p ≤ {alpha:g}"
        if statistic.ndim == 3:
            strongest = np.lexsort(
                np.nan_to_num(np.abs([statistic, to_host(self.score)])).reshape(2, -1)
            )
            depth = strongest[-1] % statistic.shape[2]
            statistic, marked = statistic[..., depth], marked[..., depth]
            title += f"\nslice {depth} of the last axis"
        (self._draw_series if statistic.ndim == 1 else self._draw_image)(statistic, marked, ax)
        ax.set_title(title)
        return ax

    def _draw_series(self, statistic: Floats, marked: NDArray[np.bool_], ax: Any) -> None:
        ax.plot(statistic, color="C0")
        ax.axhline(0, color="0.6", linewidth=0.8)
        for start, stop in np.flatnonzero(np.diff(marked, prepend=0, append=0)).reshape(-1, 2):
            ax.axvspan(start - 0.5, stop - 0.5, color="C1", alpha=0.3, linewidth=0)
        if self.threshold is not None:
            is_upper = self.name == "F" or self.alternative == "greater"
            for sign in (1,) if is_upper else (-1,) if self.alternative == "less" else (1, -1):
                ax.axhline(sign * self.threshold, color="0.4", linestyle="--", linewidth=0.8)
        if self.labels is not None:
            ticks = range(0, len(statistic), -(-len(statistic) // _MAX_NAMED))
            names = [str(self.labels[tick]) for tick in ticks]
            ax.set_xticks(ticks, names, rotation=45, ha="right", parse_math=False)
        ax.set(xlabel="feature", ylabel=self.name)

    def _draw_image(self, statistic: Floats, marked: NDArray[np.bool_], ax: Any) -> None:
        top = np.abs(statistic[np.isfinite(statistic)]).max(initial=1)
        colours, bottom = ("Reds", 0) if self.name == "F" else ("RdBu_r", -top)
        palette = load_pyplot().get_cmap(colours).with_extremes(bad="0.8")
        aspect = "equal" if max(statistic.shape) <= 2 * min(statistic.shape) else "auto"
        shown = statistic.clip(bottom, top)
        image = ax.imshow(
            shown, palette, vmin=bottom, vmax=top, aspect=aspect, interpolation="none"
        )
        ax.figure.colorbar(image, ax=ax, label=self.name)
        # The outline runs along every edge between a marked cell and one that is not.
        rows, columns = np.nonzero(np.diff(marked, axis=0, prepend=0, append=0))
        ax.hlines(rows - 0.5, columns - 0.5, columns + 0.5, "k")
        rows, columns = np.nonzero(np.diff(marked, axis=1, prepend=0, append=0))
        ax.vlines(columns - 0.5, rows - 0.5, rows + 0.5, "k")
        ax.set(xlabel="axis 1", ylabel="axis 0")

    @property
    def _method(self) -> str:
        return "TFCE" if self.threshold is None else f"Cluster mass beyond {self.threshold:g}"

    def _summary(self) -> "pd.DataFrame":
        return self.clusters.head(10) if len(self.clusters) else self._strongest()

    def _strongest(self) -> "pd.DataFrame":
        return self.to_frame().sort_values(["score", "statistic"], key=abs, ascending=False).head(5)

    def _heading(self) -> str:
        significant = (self.clusters["pvalue"] <= self.alpha).sum()
        return (
            f"{self._method} of {self.name} in {self.statistic.size:,} features, "
            f"{self.alternative}: {describe_arrangements(self)}; {significant:,} cluster(s) "
            f"significant at {100 * self.alpha:g}%"
        )
