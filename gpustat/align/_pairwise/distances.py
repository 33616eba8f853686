"""Edit distances with any costs: the optimal matching of the social sciences."""

import numbers
from collections.abc import Sized

import numpy as np
from numpy.typing import ArrayLike

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU, use
from gpustat._core.checks import finite_array
from gpustat._core.types import DeviceChoice, ResultArray
from gpustat._errors import InputError
from gpustat.align._pairwise.effort import table_effort
from gpustat.align._pairwise.scores import scores
from gpustat.align._sequences.matrix import MAX_SCORE, Matrix
from gpustat.align._sequences.packed import SequenceData, Sequences
from gpustat.align._sequences.scoring import Scoring, labelled


def distances(
    sequences: SequenceData,
    substitution: ArrayLike = 1,
    *,
    indel: float = 1,
    gap_open: float = 0,
    condensed: bool = False,
    device: DeviceChoice = None,
) -> ResultArray:
    """Find the least cost of editing each sequence into each other one.

    The defaults give the Levenshtein distance. With other costs it is the optimal matching by which
    life histories are clustered. Costs that are not short decimals are rounded to a millionth of
    the largest.

    Parameters
    ----------
    sequences : Sequences, list, dict, array or DataFrame
        `Sequences`, or anything that they can be made from. Each character of a text is a symbol.
    substitution : float, DataFrame or array_like, default 1
        One cost for replacing any symbol by another. It may also be a symmetric frame that is
        labelled by the symbols, or a symmetric array for the codes 0, 1, 2 and so on.
    indel : float, default 1
        The cost of inserting or deleting one symbol.
    gap_open : float, default 0
        A further cost for each run of insertions or deletions.
    condensed : bool, default False
        Return only the upper triangle, row by row, as SciPy's `linkage` takes it.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    ndarray of float
        The square matrix of distances, or its upper triangle.

    References
    ----------
    Abbott, A. and Forrest, J. (1986). Optimal matching methods for historical sequences. Journal of
    Interdisciplinary History 16, 471-494.

    Myers, G. (1999). A fast bit-vector algorithm for approximate string matching based on dynamic
    programming. Journal of the ACM 46, 395-415.

    Examples
    --------
    >>> from gpustat import align
    >>> align.distances(["kitten", "sitting", "mitten"], condensed=True).tolist()
    [3.0, 1.0, 3.0]
    """
    packed = sequences if isinstance(sequences, Sequences) else Sequences(sequences, literal=True)
    if isinstance(substitution, numbers.Real):
        symbols = packed.alphabet or (0,)
        costs = finite_array(substitution, "substitution") * (1 - np.eye(len(symbols)))
    elif isinstance(substitution, Sized) and not isinstance(substitution, str):
        symbols, costs = labelled(substitution)
    else:
        raise InputError(f"substitution must be a number or a square table, not {substitution!r}")
    gaps = np.append(finite_array(gap_open, "gap_open"), finite_array(indel, "indel"))
    every_cost = np.append(costs, gaps)
    if len(gaps) != 2 or every_cost.min() < 0:
        raise InputError("indel and gap_open must be single numbers, and no cost may be negative")
    is_square = costs.shape == (len(symbols), len(symbols))
    if not (is_square and _are_close(costs, costs.T, 1e-5, 1e-8)) or costs.diagonal().any():
        raise InputError("substitution must be symmetric, with a diagonal of 0")

    scale, step = _scale(every_cost)
    matrix = Matrix(symbols, -np.rint((costs + costs.T) / 2 * scale / step), "substitution")
    scoring = Scoring(matrix, *np.rint(gaps * scale / step), check_alphabet=False)
    CPU.require(16 * len(packed) ** 2, "the distances", "pass fewer sequences")
    with use(device, sequences, effort=table_effort(packed, packed)) as chosen:
        table = scores(packed, None, scoring, device=chosen.name)
        if condensed:
            table = table[~np.tri(len(table), dtype=bool)]
        table *= -step
        return chosen.deliver(table / scale)


def _are_close(values: Floats, others: Floats, relative: float, absolute: float) -> bool:
    """`np.allclose` for finite costs, which would take a tenth of a small call."""
    return bool((abs(values - others) <= absolute + relative * others).all())


def _scale(costs: Floats) -> tuple[float, int]:
    """The costs are whole multiples of step / scale, and as small multiples as can be."""
    for scale in 10.0 ** np.arange(7):
        whole = np.rint(costs * scale)
        if whole.max() < 2**53 and _are_close(whole, costs * scale, 1e-12, 0):
            step = max(int(np.gcd.reduce(whole.astype(np.int64))), 1)
            if whole.max() / step <= MAX_SCORE:
                return scale, step
    return MAX_SCORE / costs.max(), 1
