"""The scans of several traits, and the way from a fit to its scans."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import chdtri, ndtr

from gpustat._backend.arrays import Floats
from gpustat._core.checks import choice, whole_number
from gpustat._core.result import Result
from gpustat._core.streams import seed_and_key
from gpustat._core.types import Axes
from gpustat._errors import InputError
from gpustat.mixed._inference.association import Carriers, Estimation, MarkerTests, scan_markers
from gpustat.mixed._relations.genotypes import Genotypes
from gpustat.mixed._results.scan import Scan, normal_deviates

if TYPE_CHECKING:
    from gpustat.mixed._results.fit import Fit


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Scans(Result):
    """A test of each marker for each of several traits. ``scans[trait]`` is that trait's `Scan`.

    It comes from `Model.scan_many`, or from `Fit.scan` if the model has several traits.

    Attributes
    ----------
    markers : pandas.DataFrame
        The genotypes' table of markers.
    effect, se : pandas.DataFrame
        The effect of one more copy and its standard error, with a row for each marker and a column
        for each trait.
    joint : Scan or None
        For the traits of one model, the test of whether a marker affects any of them.
    null_distributions : ndarray
        A row for each trait, which is its `Scan.null_distribution`.
    method : str
        Whether the standard errors are "exact" or "sampled".
    loco : bool
        Whether each marker's chromosome was left out of the genomic terms.
    seed : int
        The seed, which repeats the simulation when passed as `rng`.
    device : str
        Where the scans ran.

    Examples
    --------
    >>> from gpustat import datasets, mixed
    >>> yields, genotypes = datasets.wheat()
    >>> model = mixed.Model("env1 + env2 ~ (1 | G(id))", yields, relations={"G": genotypes})
    >>> both = [[0.5, 0.1], [0.1, 0.5]]
    >>> scans = model.blup({"G(id)": both, "residual": both}).scan(n_resamples=0)
    >>> scans.pvalue.shape, scans["env2"].trait
    ((1279, 2), 'env2')
    """

    markers: pd.DataFrame
    effect: pd.DataFrame
    se: pd.DataFrame
    joint: Scan | None
    null_distributions: Floats
    method: str
    loco: bool
    seed: int

    def __len__(self) -> int:
        return self.effect.shape[1]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.effect.columns)

    def __getitem__(self, trait: Hashable) -> Scan:
        column = self.effect.columns.get_loc(trait)
        effect, se = (frame.iloc[:, column].to_numpy() for frame in (self.effect, self.se))
        markers = self.markers.assign(effect=effect, se=se)
        return self._scan(str(trait), markers, self.null_distributions[column])

    @property
    def statistic(self) -> pd.DataFrame:
        """Each effect over its standard error."""
        return self.effect / self.se

    @property
    def pvalue(self) -> pd.DataFrame:
        """The two-sided p-values, which are adjusted for neither other markers nor other traits."""
        return 2 * ndtr(-self.statistic.abs())

    @property
    def inflation(self) -> pd.Series:
        """Each trait's lambda of genomic control."""
        return ((self.statistic**2).median() / chdtri(1, 0.5)).rename("inflation")

    def to_frame(self) -> pd.DataFrame:
        """List the tests of all traits in one long table.

        Returns
        -------
        pandas.DataFrame
            The column `trait`, that trait's `Scan.to_frame`, and the p-values of any joint test.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> yields, genotypes = datasets.wheat()
        >>> model = mixed.Model("env1 ~ (1 | G(id))", yields, relations={"G": genotypes})
        >>> model.scan_many(yields[["env1", "env2"]]).to_frame()["trait"].value_counts().to_dict()
        {'env1': 1279, 'env2': 1279}
        """
        frames = [self[trait].to_frame().assign(trait=trait) for trait in self]
        if self.joint:
            tests = self.joint.pvalue, self.joint.pvalue_genomewide
            joint = {f"joint_{test.name}": test.to_numpy() for test in tests}
            frames = [frame.assign(**joint) for frame in frames]
        frame = pd.concat(frames)
        return frame[["trait", *frame.columns.drop("trait")]]

    def plot(self, alpha: float = 0.05, ax: "Axes | None" = None) -> "Axes":
        """Draw a Manhattan plot of the joint test, or else of each marker's smallest p-value.

        Parameters
        ----------
        alpha : float
            The level of the joint test's genome-wide threshold.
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
        >>> axes = model.scan_many(yields[["env1", "env2"]]).plot()
        """
        if self.joint:
            return self.joint.plot(alpha, ax)
        largest = self.markers.assign(effect=self.statistic.abs().max(axis=1).to_numpy(), se=1)
        return self._scan(f"the strongest of {len(self):,} traits", largest).plot(alpha, ax)

    def _scan(self, trait: str, markers: pd.DataFrame, null: Floats | None = None) -> Scan:
        shared: dict[str, Any] = {"method": self.method, "loco": self.loco, "seed": self.seed}
        null = np.empty(0) if null is None else null
        return Scan(
            trait=trait, markers=markers, null_distribution=null, device=self.device, **shared
        )

    def _heading(self) -> str:
        if self.joint:
            return self.joint._heading()
        return f"Scans of {len(self.markers):,} markers for {len(self):,} traits"

    def _summary(self) -> pd.DataFrame:
        if self.joint:
            return self.joint._summary()
        sizes = self.statistic.abs().fillna(-1).to_numpy()
        top = sizes.argmax(axis=0), np.arange(len(self))
        effect, se = self.effect.to_numpy()[top], self.se.to_numpy()[top]
        columns = {"top marker": self.markers.index[top[0]], "effect": effect, "se": se}
        columns |= {"pvalue": 2 * ndtr(-abs(effect / se)), "inflation": self.inflation}
        return pd.DataFrame(columns, self.effect.columns)


def scan_fit(
    fit: "Fit",
    genotypes: Genotypes | None,
    term: str | None,
    loco: bool | None,
    method: str,
    n_resamples: int | None,
    rng: Any,
) -> Scan | Scans:
    if fit.thresholds is not None:
        raise InputError("a threshold model has no scan; fit a binary trait with family='binomial'")
    equations, seed = fit._solution.equations, seed_and_key(rng)[0]
    method = choice(method, "method", ("auto", "exact", "sampled"))
    count = n_resamples and whole_number(n_resamples, "n_resamples", 8, 10**6)
    carriers = Carriers.of(equations, equations.related_term(term), genotypes)
    estimation = Estimation(fit._matrices, fit._held) if fit.method in ("REML", "ML") else None
    tests = scan_markers(fit._solution, estimation, carriers, loco, method, count, seed)
    scans = scans_of(tests, carriers.genotypes.markers, pd.Index(equations.records.traits), seed)
    return scans if scans.joint else scans[equations.records.traits[0]]


def scans_of(tests: MarkerTests, markers: pd.DataFrame, traits: pd.Index, seed: int) -> Scans:
    (effects, errors, maxima, chisq), joint = tests.scores, None
    shared: dict[str, Any] = tests._asdict() | {"seed": seed}
    del shared["scores"]
    if chisq is not None:
        df = np.isfinite(errors).sum(axis=1)
        joint = Scan(
            trait=f"{' + '.join(traits)} jointly",
            markers=markers.assign(chisq=np.where(df, chisq, np.nan), df=df),
            null_distribution=normal_deviates(maxima[-1], len(traits)),
            **shared,
        )
    effect, se = (
        pd.DataFrame(values, markers.index, traits.rename("trait"), copy=False)
        for values in (effects, errors)
    )
    null = np.sqrt(maxima[: len(traits)])
    return Scans(
        markers=markers, effect=effect, se=se, joint=joint, null_distributions=null, **shared
    )
