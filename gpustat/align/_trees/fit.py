"""Fits a tree and a model by maximum likelihood."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import use
from gpustat._core.checks import choice, whole_number
from gpustat._core.streams import seed_and_key
from gpustat._core.types import DeviceChoice, Seed
from gpustat._errors import ConvergenceWarning, InputError, warn
from gpustat.align._kernels.trees.shapes import Forest, path_sums, rooted
from gpustat.align._sequences.rows import Rows
from gpustat.align._trees import search
from gpustat.align._trees.conversion import as_tree, as_unrooted_tree, resolved, taxa_of
from gpustat.align._trees.joining import joined
from gpustat.align._trees.likelihood import Likelihood, effort_of
from gpustat.align._trees.parameters import (
    RANGES,
    ClockLengths,
    FreeLengths,
    estimated,
    fit_lengths,
    fit_model,
)
from gpustat.align._trees.patterns import Patterns
from gpustat.align._trees.results import TreeFit
from gpustat.align._trees.substitution import Substitution, as_model, spectra_of
from gpustat.align._trees.support import with_support
from gpustat.align._trees.tree import Tree, as_trees

ROUGH, FINE = 0.02, 1e-5  # Tolerances for the log-likelihood.
MAX_RESAMPLES, ROOTS = 10**5, 16
_FIRST_LENGTH = 0.1


def fit_tree(
    rows: Rows,
    model: Substitution | str,
    tree: Tree | str | None = None,
    clock: bool = False,
    n_resamples: int = 0,
    rng: Seed = None,
    *,
    fixed: Collection[str] | str = (),
    patience: int = 3,
    device: DeviceChoice = None,
) -> TreeFit:
    """Estimate a tree, its branch lengths and the model's parameters by maximum likelihood.

    Without `tree`, the search starts from neighbour joining, and moves subtrees by up to ten nodes
    (fewer beyond 500 sequences) until no move helps. It then disturbs the tree at random and climbs
    again, for as long as that finds better trees. Like any such search it can miss the best tree,
    so try a second seed where there are many sequences and few columns.

    Parameters
    ----------
    rows : mapping of str to str
        At least two aligned sequences by name, as `gpustat.io.read_msa` gives them.
    model : Substitution or str
        The model, or a name such as "GTR+G". Its `gamma`, `kappa` and `rates` are estimated, from
        the values that it has. Its frequencies are kept, or counted if they are empirical.
    tree : Tree or str, optional
        A tree whose shape is kept, multifurcations included. It needs no branch lengths.
    clock : bool
        Put all leaves at the same distance from the root. A rooted `tree` keeps its root. Otherwise
        the shape is found without a clock, and the root goes on the most likely of the 16 branches
        nearest to the tree's midpoint.
    n_resamples : int
        The number of bootstrap samples of the columns. Each gets a search of its own from neighbour
        joining, under the fitted model, with moves of up to five nodes and no clock or disturbance.
    rng : int or numpy.random.Generator, optional
        The seed of the search and of the bootstrap.
    fixed : str or collection of str
        Which of "gamma", "kappa" and "rates" keep the model's values.
    patience : int
        The search ends once this many disturbances in a row have led to no better tree, or sooner
        if they all lead back to the same one. With 0 it climbs only once, which is much faster.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    TreeFit

    References
    ----------
    Felsenstein, J. (1985). Confidence limits on phylogenies: an approach using the bootstrap.
    Evolution 39, 783-791.

    Hordijk, W. and Gascuel, O. (2005). Improving the efficiency of SPR moves in phylogenetic tree
    search methods based on maximum likelihood. Bioinformatics 21, 4338-4347.

    Examples
    --------
    >>> from gpustat import align
    >>> rows = {"a": "ACGTACGTAC", "b": "ACGTACGTAT", "c": "ACGAACTTAC", "d": "ACGAACTTGC"}
    >>> fit = align.fit_tree(rows, "JC", rng=1)
    >>> [sorted(split) for split in fit.tree.splits()], round(fit.loglik, 1)
    ([['a', 'b']], -29.8)
    """
    model, given = as_model(model), None if tree is None else _one_tree(tree)
    fixed = [
        choice(name, "fixed", RANGES) for name in ([fixed] if isinstance(fixed, str) else fixed)
    ]
    resamples, (seed, key) = (
        whole_number(n_resamples, "n_resamples", 0, MAX_RESAMPLES),
        seed_and_key(rng),
    )
    patience = whole_number(patience, "patience", 0, 10**6)
    patterns = Patterns(rows, model.states)
    patterns.require_relatives(given is not None and not resamples)
    (model,), names = patterns.counted([model]), estimated(model, fixed)
    spectra, searches = spectra_of([model]), (given is None) + resamples / 4
    effort = effort_of(
        patterns, spectra, max(resamples, 8), 40 + 500 * bool(searches), 40 + 300 * bool(searches)
    )
    with use(device, effort=effort) as chosen:
        fitter = _Fitter(Likelihood.of(patterns, spectra, chosen), model, names)
        if given is None:
            fitted = fitter.search(clock, patience, np.random.default_rng(seed))
        else:
            fitted = fitter.keep_shape(given, clock)
        fitted, support = with_support(fitted, fitter.likelihood, resamples, key)
    if not fitter.converged:
        warn("the branch lengths and parameters did not converge", ConvergenceWarning)
    is_counted = isinstance(model.frequencies, tuple) and np.allclose(
        model.frequencies, patterns.frequencies()
    )
    sizes = {"gamma": 1, "kappa": 1, "rates": 5, "frequencies": len(model.states) - 1}
    return TreeFit(
        tree=fitted,
        loglik=fitter.loglik,
        model=fitter.model,
        support=support,
        clock=bool(clock),
        estimated=(free := (*names, *["frequencies"] * is_counted)),
        n_parameters=fitter.free_lengths + sum(map(sizes.__getitem__, free)),
        n_sites=len(patterns.columns),
        converged=fitter.converged,
        seed=seed,
        device=chosen.name,
        _data=patterns.fingerprint(),
    )


def _one_tree(tree: Tree | str) -> Tree:
    if len(trees := as_trees(tree, "tree")) > 1:
        raise InputError(f"fit_tree takes one tree, not {len(trees):,}")
    return trees[0]


class _Fitter:
    """The steps of a fit, and its model and log-likelihood so far."""

    def __init__(self, likelihood: Likelihood, model: Substitution, parameters: list[str]) -> None:
        self.likelihood, self.model, self.parameters = likelihood, model, parameters
        self.names, self.sites = likelihood.patterns.names, len(likelihood.patterns.columns)
        self.loglik, self.converged, self.free_lengths = -np.inf, False, 0

    def search(self, clock: bool, patience: int, rng: np.random.Generator) -> Tree:
        likelihood = self.likelihood
        tree = joined(
            likelihood.patterns,
            likelihood.spectra,
            likelihood.patterns.weights[None],
            likelihood.device,
        )
        is_branch = np.ones(tree.lengths.shape[1], bool)
        if tree.taxa > 3:
            self._fit_freely(tree, is_branch, ROUGH)
            search.climb(self.likelihood, tree, search.far(tree))
            self._fit_freely(tree, is_branch, ROUGH)
            search.explore(self.likelihood, tree, patience, rng)
        self._fit_freely(tree, is_branch, FINE)
        if clock:
            return self._fit_clock(tree, is_branch, None, np.arange(tree.taxa))
        return as_unrooted_tree(self.names, tree)

    def keep_shape(self, given: Tree, clock: bool) -> Tree:
        lengths = np.where(np.isfinite(given.lengths), given.lengths, _FIRST_LENGTH)
        tree, *rest = resolved([replace(given, lengths=lengths)], self.names)
        is_branch, root, share, is_rooted = (each[0] for each in rest)
        order = np.argsort(taxa_of([given], self.names))
        # Lengths in other units, such as years, would start where the likelihood is flat.
        tree.lengths[...] *= min(_FIRST_LENGTH / max(tree.lengths.mean(), 1e-9), 1)
        tree.lengths[...] = tree.lengths.clip(1e-3, 1)
        self._fit_freely(tree, is_branch, ROUGH)
        self._fit_freely(tree, is_branch, FINE)
        if clock:
            return self._fit_clock(tree, is_branch, root if is_rooted else None, order)
        lengths, is_kept = tree.lengths[0].repeat(2), is_branch.repeat(2)
        lengths[2 * root : 2 * root + 2] *= (share, 1 - share) if is_rooted else (1, 0)
        is_kept[2 * root + 1] = is_rooted
        return as_tree(self.names, tree.inputs[0], root, lengths, is_kept, order)

    def _fit(self, tree: Forest, lengths: FreeLengths | ClockLengths, tolerance: float) -> Floats:
        self.model, maxima = fit_model(
            self.likelihood, tree, lengths, self.model, self.parameters, tolerance
        )
        self.likelihood = self.likelihood.under(self.model)
        self.loglik, self.converged = float(maxima.values[0]), bool(maxima.converged[0])
        return maxima.points

    def _fit_freely(self, tree: Forest, is_branch: NDArray[np.bool_], tolerance: float) -> None:
        self._fit(tree, FreeLengths(tree.lengths, self.sites, is_branch), tolerance)
        self.free_lengths = int(is_branch.sum())

    def _fit_clock(
        self, tree: Forest, is_branch: NDArray[np.bool_], root: int | None, order: Integers
    ) -> Tree:
        roots = _central_branches(tree, is_branch) if root is None else np.array([root])
        trees = tree.take(np.zeros(len(roots), int))
        maxima = fit_lengths(
            self.likelihood, trees, ClockLengths(trees, roots, is_branch), ROUGH / 10
        )
        best = maxima.values.argmax(0, keepdims=True)
        clock = ClockLengths(tree, roots[best], is_branch)
        clock.start = np.where(clock.start == 0, 0, np.abs(maxima.points[best]).clip(0.01, None))
        lengths = np.zeros(tree.inputs.shape[1])
        lengths[clock.arrows[0]] = clock.by_node(np.zeros(1, int), self._fit(tree, clock, FINE))[1]
        self.free_lengths = int(is_branch.sum()) - tree.taxa + 2
        return as_tree(
            self.names, tree.inputs[0], roots[best[0]], lengths, is_branch.repeat(2), order
        )


def _central_branches(tree: Forest, is_branch: NDArray[np.bool_]) -> Integers:
    """Those nearest to the middle of the longest path, whose ends are each farthest from a leaf."""
    end, distances = 0, np.zeros((3, len(is_branch)))
    for from_end in distances:
        arrows, parents = rooted(tree.inputs, np.array([end]))
        branches = arrows[0, :-1] >> 1
        depths = path_sums(parents, np.append(tree.lengths[0, branches], 0)[None])[0]
        from_end[branches] = depths[parents[0, :-1]]
        end = int((from_end + tree.lengths[0])[: tree.taxa].argmax())
    order = np.argsort(distances[1:].max(axis=0), kind="stable")
    return order[is_branch[order]][:ROOTS]
