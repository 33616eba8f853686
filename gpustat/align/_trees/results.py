"""The result of `fit_tree`, and comparisons between models."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpustat._core.result import Result
from gpustat._core.types import Axes
from gpustat._errors import InputError
from gpustat.align._trees.substitution import PAIRS, Substitution
from gpustat.align._trees.tree import Tree

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TreeFit(Result):
    """A tree and a model of substitution, as `fit_tree` estimated them.

    Attributes
    ----------
    tree : Tree
        After a bootstrap, its inner labels are the support in percent.
    loglik : float
        The log-likelihood, in natural logarithms.
    model : Substitution
        The model with its estimates. The rates of GTR are relative to that of GT.
    support : pandas.Series or None
        For each of the tree's `splits`, the share of the bootstrap's trees that have it on a branch
        whose length is not 0. It is None without a bootstrap.
    clock : bool
        Whether the tree has a strict clock.
    estimated : tuple of str
        The model's parameters that came from the data.
    n_parameters : int
        The number of free parameters, with branch lengths and empirical frequencies.
    n_sites : int
        The alignment's columns.
    converged : bool
        Whether the lengths and parameters reached their maximum for this shape of tree.
    seed : int
        Repeats the run when passed as `rng`.

    Examples
    --------
    >>> from gpustat import align
    >>> fit = align.fit_tree({"a": "ACGTACGTAC", "b": "ACGTACGTAT"}, "JC")
    >>> fit.tree.lengths[:2].round(3).tolist(), fit.n_parameters
    ([0.054, 0.054], 1)
    """

    tree: Tree
    loglik: float
    model: Substitution
    support: "pd.Series | None"
    clock: bool
    estimated: tuple[str, ...]
    n_parameters: int
    n_sites: int
    converged: bool
    seed: int
    _data: tuple[int, ...]  # A hash of the alignment.

    @property
    def aic(self) -> float:
        """Akaike's information criterion, of which less is better."""
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with the columns as the sample's size."""
        return self.n_parameters * math.log(self.n_sites) - 2 * self.loglik

    def to_frame(self) -> "pd.DataFrame":
        """List the model's parameters and the tree's length.

        Returns
        -------
        pandas.DataFrame
            A row for each parameter, with its `estimate`.

        Examples
        --------
        >>> from gpustat import align
        >>> align.fit_tree({"a": "ACGTACGTAC", "b": "ACGTACGTAT"}, "JC").to_frame().round(3)
                     estimate
        parameter
        tree length     0.107
        """
        import pandas as pd

        model = self.model
        values = {
            "tree length": self.tree.lengths[:-1].sum(),
            "gamma": model.gamma,
            "kappa": model.kappa,
        }
        for kind, keys, numbers in (
            ("rate", PAIRS, model.rates),
            ("frequency", model.states, model.frequencies),
        ):
            values |= {
                f"{kind} {key}": number for key, number in zip(keys, numbers or (), strict=False)
            }
        return (
            pd.Series(values, name="estimate", dtype=float)
            .dropna()
            .rename_axis("parameter")
            .to_frame()
        )

    def plot(self, ax: "Axes | None" = None) -> Axes:
        """Draw the tree, with its bootstrap support if it has any.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from gpustat import align
        >>> axes = align.fit_tree({"a": "ACGTACGTAC", "b": "ACGTACGTAT"}, "JC").plot()
        """
        ax = self.tree.plot(ax)
        ax.set_title(f"{self._name()}, log-likelihood {self.loglik:,.2f}", fontsize=10)
        return ax

    def _name(self) -> str:
        return f"{self.model}{' with a clock' * self.clock}"

    def _heading(self) -> str:
        return (
            f"Tree of {len(self.tree.names):,} sequences under {self._name()}: log-likelihood "
            f"{self.loglik:,.3f}, {self.n_parameters:,} parameters, AIC {self.aic:,.2f}"
        )


def compare_models(fits: Sequence[TreeFit]) -> "pd.DataFrame":
    """Compare fits to one alignment by information criteria and likelihood ratios.

    Each fit is tested against the largest other one that is a special case of it, on the same shape
    of tree. JC is a special case of HKY, HKY of GTR, equal rates of gamma rates, and a clock of no
    clock. Equal rates lie on the boundary of the gamma model, so the reference is then an equal
    mixture of two chi-squared distributions. The tests treat counted frequencies as estimates, as
    is usual.

    Parameters
    ----------
    fits : sequence of TreeFit
        For likelihood ratios, make them with the same `tree`.

    Returns
    -------
    pandas.DataFrame
        A row for each fit, in the order given: `model`, `loglik`, `n_parameters`, `aic`, `bic` and
        the Akaike `weight`; then the row of the `null` model, with the test's `statistic`, `df` and
        `pvalue`. Those four are missing where no other fit is a special case.

    Examples
    --------
    >>> from gpustat import align
    >>> rows = {"a": "ACGTACGTACGT" * 5, "b": "GCGTATGTACGC" * 5}
    >>> fits = [align.fit_tree(rows, model) for model in ("JC", "HKY")]
    >>> table = align.compare_models(fits)
    >>> table["n_parameters"].tolist(), bool(table["pvalue"][1] < 0.001)
    ([1, 5], True)
    """
    import pandas as pd
    from scipy.special import chdtrc

    if not (
        np.iterable(fits) and (fits := list(fits)) and all(isinstance(fit, TreeFit) for fit in fits)
    ):
        raise InputError("fits must be a list of results of fit_tree")
    if len({fit._data for fit in fits}) > 1:
        raise InputError(
            "the fits are of different alignments, so their likelihoods cannot be compared"
        )
    columns = "loglik", "n_parameters", "aic", "bic"
    table = pd.DataFrame(
        {"model": [fit._name() for fit in fits]}
        | {c: [getattr(fit, c) for fit in fits] for c in columns}
    )
    odds, tests = np.exp((table["aic"].min() - table["aic"]) / 2), {}
    for row, fit in enumerate(fits):
        if nested := [k for k, other in enumerate(fits) if _is_special_case(other, fit)]:
            null = fits[number := max(nested, key=lambda k: (fits[k].n_parameters, fits[k].loglik))]
            statistic, df = (
                max(2 * (fit.loglik - null.loglik), 0),
                fit.n_parameters - null.n_parameters,
            )
            pvalue = chdtrc(df, statistic)
            if null.model.gamma is None and fit.model.gamma is not None:
                pvalue = (pvalue + (chdtrc(df - 1, statistic) if df > 1 else statistic == 0)) / 2
            tests[row] = number, statistic, df, pvalue
    tested = pd.DataFrame(tests.values(), list(tests), ["null", "statistic", "df", "pvalue"], float)
    return table.assign(weight=odds / odds.sum()).join(
        tested.astype({"null": "Int64", "df": "Int64"})
    )


def _is_special_case(small: TreeFit, large: TreeFit) -> bool:
    """Whether the larger fit could have taken all the values of the smaller."""
    ours, theirs, free = small.model, large.model, large.estimated
    if small.n_parameters >= large.n_parameters or not set(small.estimated) - {"kappa"} <= set(
        free
    ):
        return False

    def are_proportional(first: np.ndarray, second: np.ndarray) -> bool:
        return np.allclose(first / first.sum(), second / second.sum())

    exchangeabilities = (
        "rates" in free
        or ("kappa" in free and ours.name in ("JC", "HKY"))
        or (
            "kappa" not in small.estimated
            and are_proportional(ours._exchangeabilities(), theirs._exchangeabilities())
        )
    )
    frequencies = "frequencies" in free or are_proportional(
        ours._stationary(), theirs._stationary()
    )
    rates = np.array_equal(ours.category_rates, theirs.category_rates) or (
        "gamma" in free and (ours.gamma is None or ours.categories == theirs.categories)
    )
    shape = set(small.tree.splits()) == set(large.tree.splits())
    clock = not large.clock or (small.clock and _root(small.tree) == _root(large.tree))
    return exchangeabilities and frequencies and rates and shape and clock


def _root(tree: Tree) -> set[frozenset[str]]:
    """The leaves on either side of the root."""
    count = tree._leaf_counts()[-2]
    return {frozenset(tree.names[-count:]), frozenset(tree.names[:-count])}
