"""The likelihoods of fixed trees, and tests between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from warnings import catch_warnings

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.device import use
from gpustat._core.result import Result
from gpustat._core.types import DeviceChoice, Seed
from gpustat._errors import DataWarning, InputError, warn
from gpustat.align._kernels.trees.shapes import Forest
from gpustat.align._sequences.rows import Rows
from gpustat.align._trees.conversion import resolved, taxa_of
from gpustat.align._trees.likelihood import Likelihood, effort_of
from gpustat.align._trees.patterns import Patterns
from gpustat.align._trees.substitution import Substitution, as_model, spectra_of
from gpustat.align._trees.tree import Tree, as_trees

if TYPE_CHECKING:
    import pandas as pd

_TIE = 1e-6  # Log-likelihoods that are closer than this differ only by rounding.


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TreeLikelihoods(Result):
    """The log-likelihoods that `tree_loglik` gives, in natural logarithms.

    Attributes
    ----------
    loglik : numpy.ndarray
        One for each tree, or for each model if there is one tree.
    sites : numpy.ndarray
        The same for each column of the alignment, with the shape (trees, columns).

    Examples
    --------
    >>> from gpustat import align
    >>> result = align.tree_loglik({"a": "ACG", "b": "ACT"}, "(a:0.1,b:0.2);", "JC")
    >>> result.sites.round(2).tolist()
    [[-1.67, -1.67, -3.88]]
    """

    loglik: Floats
    sites: Floats

    def to_frame(self) -> "pd.DataFrame":
        """List the trees' log-likelihoods.

        Returns
        -------
        pandas.DataFrame
            A row for each tree, with its `loglik` and the `deficit` from the best tree's.

        Examples
        --------
        >>> from gpustat import align
        >>> trees = ["(a:0.1,b:0.2);", "(a:1,b:2);"]
        >>> align.tree_loglik({"a": "ACG", "b": "ACT"}, trees, "JC").to_frame().round(2)
              loglik  deficit
        tree
        0      -7.22     0.00
        1      -8.23     1.01
        """
        import pandas as pd

        with np.errstate(invalid="ignore"):
            columns = {"loglik": self.loglik, "deficit": self.loglik.max() - self.loglik}
        return pd.DataFrame(columns).rename_axis("tree")

    def test(
        self, n_resamples: int = 9999, *, rng: Seed = None, device: DeviceChoice = None
    ) -> "pd.DataFrame":
        """Test which trees are significantly worse than the best, by resampling the sites.

        The sites' log-likelihoods are resampled with `gpustat.resample.bootstrap`, and nothing is
        fitted again (the RELL method). So each tree should have its own best branch lengths, which
        ``fit_tree(rows, model, tree)`` gives.

        Parameters
        ----------
        n_resamples : int
            The number of bootstrap samples of the sites.
        rng : int or numpy.random.Generator, optional
            The seed.
        device : str, optional
            "auto", "cpu", "cuda" or "cuda:N".

        Returns
        -------
        pandas.DataFrame
            The columns of `to_frame`, and three more. `share` is the share of the samples in which
            the tree is best. `pvalue_kh` is from the one-sided Kishino-Hasegawa test against the
            best other tree, and holds for two trees that were chosen without the data. `pvalue_sh`
            is from the Shimodaira-Hasegawa test, which allows for the choice of the best tree.

        References
        ----------
        Kishino, H. and Hasegawa, M. (1989). Evaluation of the maximum likelihood estimate of the
        evolutionary tree topologies from DNA sequence data, and the branching order in Hominoidea.
        Journal of Molecular Evolution 29, 170-179.

        Shimodaira, H. and Hasegawa, M. (1999). Multiple comparisons of log-likelihoods with
        applications to phylogenetic inference. Molecular Biology and Evolution 16, 1114-1116.

        Examples
        --------
        >>> from gpustat import align
        >>> rows = {"a": "AAC" * 9, "b": "AAC" * 9, "c": "AGC" * 9, "d": "AGC" * 9}
        >>> trees = ["((a:0,b:0):0.4,c:0,d:0);", "((a:0.2,c:0.2):0,b:0.2,d:0.2);"]
        >>> table = align.tree_loglik(rows, trees, "JC").test(999, rng=1)
        >>> (table["pvalue_sh"] < 0.05).tolist()
        [False, True]
        """
        from gpustat import resample

        if min(self.sites.shape) < 2:
            raise InputError("a test between trees needs at least two trees and two columns")
        if not (is_possible := np.isfinite(self.loglik)).all():
            raise InputError(f"tree {is_possible.argmin() + 1} has a likelihood of 0; leave it out")
        # Taking out the first tree leaves the differences, which are all that the tests use.
        differences = self.sites - self.sites[0]
        with catch_warnings(action="ignore", category=DataWarning):  # Some of them do not vary.
            means = resample.bootstrap(
                (differences.T,),
                "mean",
                n_resamples=n_resamples,
                method="percentile",
                keep_replicates=True,
                rng=rng,
                device=device,
            ).bootstrap_distribution
        totals = np.asarray(means) * self.sites.shape[1]
        centred, is_best = (
            totals - differences.sum(axis=1, keepdims=True),
            totals > totals.max(axis=0) - _TIE,
        )
        second, best = np.argsort(self.loglik)[-2:]
        rivals = np.where(np.arange(len(totals)) == best, second, best)

        def pvalue(replicates: Floats, observed: Floats) -> Floats:
            return (1 + (replicates > observed[:, None] - _TIE).sum(axis=1)) / (1 + totals.shape[1])

        return self.to_frame().assign(
            share=(is_best / is_best.sum(axis=0)).mean(axis=1),
            pvalue_kh=pvalue(centred[rivals] - centred, self.loglik[rivals] - self.loglik),
            pvalue_sh=pvalue(centred.max(axis=0) - centred, self.loglik[best] - self.loglik),
        )

    def _heading(self) -> str:
        return f"Log-likelihoods of {len(self.loglik):,} tree(s) on {self.sites.shape[1]:,} columns"


def tree_loglik(
    rows: Rows,
    trees: Tree | str | Sequence[Tree | str],
    model: Substitution | str | Sequence[Substitution | str],
    *,
    device: DeviceChoice = None,
) -> TreeLikelihoods:
    """Compute the likelihood of an alignment under fixed trees and models.

    Gaps, "?", N and X are missing data, and an ambiguity code allows each of its letters. Where the
    root lies makes no difference. A branch may have the length 0, and a site that it makes
    impossible gets minus infinity.

    Parameters
    ----------
    rows : mapping of str to str
        The aligned sequences by name, as `gpustat.io.read_msa` gives them.
    trees : Tree, str or a sequence of them
        Trees or Newick text, with branch lengths, whose leaves are the alignment's rows.
    model : Substitution, str or a sequence of them
        One model for all trees, a model for each tree, or any number of models for one tree.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    TreeLikelihoods

    References
    ----------
    Felsenstein, J. (1981). Evolutionary trees from DNA sequences: a maximum likelihood approach.
    Journal of Molecular Evolution 17, 368-376.

    Examples
    --------
    >>> from gpustat import align
    >>> rows = {"a": "ACGTAC", "b": "ACGTAT", "c": "GCG-AT"}
    >>> models = [align.Substitution("HKY", kappa=kappa) for kappa in (1, 10)]
    >>> align.tree_loglik(rows, "(a:0.2,b:0.1,c:0.2);", models).loglik.round(2).tolist()
    [-16.26, -14.37]
    """
    listed = as_trees(trees, "trees")
    is_one = isinstance(model, Substitution | str) or not np.iterable(model)
    given: Any = [model] if is_one else model
    models = list(map(as_model, given))
    count = max(len(listed), len(models))
    if len({1, len(listed), len(models)}) > 2 or not models:
        raise InputError(f"{len(listed):,} trees need one model or one each, not {len(models):,}")
    if len({each.states for each in models}) > 1:
        raise InputError("the models must all be for nucleotides, or all for proteins")
    patterns = Patterns(rows, models[0].states)
    spectra = spectra_of(patterns.counted(models))
    with use(device, effort=effort_of(patterns, spectra, count, 1, 1)) as chosen:
        chosen.require(
            16 * count * len(patterns.columns), "the sites' likelihoods", "pass fewer trees"
        )
        if len(patterns.names) == 1:
            taxa_of(listed, patterns.names)
            allowed = patterns.letters >> np.arange(len(patterns.states))[:, None] & 1
            values = np.broadcast_to(
                np.log(spectra.frequencies @ allowed), (count, allowed.shape[1])
            )
        else:
            forest = _with_lengths(listed, patterns.names).take(np.arange(count) % len(listed))
            values = Likelihood.of(patterns, spectra, chosen).by_pattern(forest, "trees")
    if (is_impossible := np.isinf(loglik := values @ patterns.weights)).any():
        warn(
            f"{is_impossible.sum():,} tree(s) have a likelihood of 0, since sequences that differ "
            "are joined by branches of length 0"
        )
    return TreeLikelihoods(
        loglik=loglik, sites=values.take(patterns.columns, 1), device=chosen.name
    )


def _with_lengths(trees: list[Tree], names: Sequence[str]) -> Forest:
    forest = resolved(trees, names).forest
    if not (is_usable := (forest.lengths >= 0) & (forest.lengths < np.inf)).all():
        number, length = is_usable.all(axis=1).argmin() + 1, forest.lengths[~is_usable][0]
        fault = "no length" if np.isnan(length) else f"the length {length:g}"
        raise InputError(
            f"a branch of tree {number} has {fault}; fit_tree can estimate the lengths"
        )
    return forest
