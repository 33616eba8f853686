"""Distances under a model, and the tree that neighbour joining makes of them."""

import numpy as np

from gpustat._backend.arrays import Floats, to_host
from gpustat._backend.device import Device, use
from gpustat._backend.prediction import Effort
from gpustat._core.types import DeviceChoice
from gpustat.align._kernels.trees.joining import join_neighbors
from gpustat.align._kernels.trees.plan import Spectra
from gpustat.align._kernels.trees.shapes import Forest, unrooted
from gpustat.align._sequences.rows import Rows
from gpustat.align._trees.conversion import as_unrooted_tree
from gpustat.align._trees.parameters import MAX_LENGTH
from gpustat.align._trees.patterns import Patterns
from gpustat.align._trees.substitution import Substitution, as_model, spectra_of
from gpustat.align._trees.tree import Tree

_GRID = np.append(0, np.geomspace(1e-5, MAX_LENGTH, 4000))


def neighbor_joining(rows: Rows, model: Substitution | str, *, device: DeviceChoice = None) -> Tree:
    """Build a tree quickly from the distances between aligned sequences.

    A pair's distance is the length over which the model expects the share of differences that the
    pair shows, in the columns where both have a letter that is not ambiguous. For JC that is the
    Jukes-Cantor distance. It is at most 10, and a pair with no such column gets the distance of
    the mean share. Negative branch lengths become 0.

    Parameters
    ----------
    rows : mapping of str to str
        The aligned sequences by name, as `gpustat.io.read_msa` gives them.
    model : Substitution or str
        The model, or its name. Its parameters are used as they are.
    device : str, optional
        Where the distances are computed: "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    Tree
        An unrooted tree, written with the first row as a child of its root.

    References
    ----------
    Saitou, N. and Nei, M. (1987). The neighbor-joining method: a new method for reconstructing
    phylogenetic trees. Molecular Biology and Evolution 4, 406-425.

    Examples
    --------
    >>> from gpustat import align
    >>> rows = {"a": "ACGTACGTAC", "b": "ACGTACGTAT", "c": "ACGAACTTAC", "d": "ACGAACTTGC"}
    >>> [sorted(split) for split in align.neighbor_joining(rows, "JC").splits()]
    [['a', 'b']]
    """
    model = as_model(model)
    patterns = Patterns(rows, model.states)
    patterns.require_relatives(False)
    pairs = len(patterns.names) ** 2
    cost = pairs * len(patterns.weights) * len(model.states) / 40
    effort = Effort(
        cost, pairs, patterns.letters.nbytes + 4 * pairs, launches=4 * len(model.states)
    )
    with use(device, effort=effort) as chosen:
        spectra = spectra_of(patterns.counted([model]))
        return as_unrooted_tree(
            patterns.names, joined(patterns, spectra, patterns.weights[None], chosen)
        )


def joined(patterns: Patterns, spectra: Spectra, weights: Floats, device: Device) -> Forest:
    """A tree for each row of the patterns' weights."""
    taxa = len(patterns.names)
    size = len(weights) * taxa * (24 * taxa + 8 * weights.shape[1])
    device.require(size, f"the distances of {taxa:,} sequences", "use fewer")
    shares = _differences(patterns, weights, device)
    shares[:, np.arange(taxa), np.arange(taxa)] = 0
    if (is_unknown := np.isnan(shares)).any():
        known = np.maximum((~is_unknown).sum(axis=(1, 2), keepdims=True) - taxa, 1)
        np.copyto(shares, np.nansum(shares, axis=(1, 2), keepdims=True) / known, where=is_unknown)
    # The chance of a difference is the sum over the states of frequency times (1 - P[i, i]).
    loadings = spectra.frequencies[0] @ (spectra.vectors[0] * spectra.inverses[0].T)
    expected = -np.expm1(_GRID[:, None, None] * spectra.eigenvalues[0]).mean(axis=1) @ loadings
    forest = unrooted(*join_neighbors(np.interp(shares, np.maximum.accumulate(expected), _GRID)))
    return forest._replace(samples=np.arange(len(weights)))


def _differences(patterns: Patterns, weights: Floats, device: Device) -> Floats:
    """By sample and pair, the share of columns that differ. Matrix products count them."""
    xp, dtype = device.xp, np.float32 if len(patterns.columns) < 2**24 else np.float64
    letters, weighted = device.put_all([patterns.letters, weights[:, None].astype(dtype)])

    def shared(is_set: Floats) -> Floats:
        ones = is_set.astype(dtype)
        return xp.matmul(ones * weighted, ones.T)

    compared = shared(letters & (letters - 1) == 0)
    different = compared.copy()
    for state in range(len(patterns.states)):
        different -= shared(letters == 1 << state)
    with np.errstate(invalid="ignore"):
        return to_host(different / compared)
