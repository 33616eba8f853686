"""Mantel's (1967) test, and the partial test of Smouse, Long and Sokal (1986)."""

import math
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.device import use
from gpustat._core.checks import choice
from gpustat._core.status import report
from gpustat._core.streams import seed_and_key
from gpustat._core.types import Data, DeviceChoice, Seed
from gpustat._errors import InputError
from gpustat.resample._inference import distances as inference
from gpustat.resample._inference.pvalues import ALTERNATIVES, STATUS_MESSAGES
from gpustat.resample._kernels.pairs import pair_kernels
from gpustat.resample._kernels.pairs.arguments import Symmetric
from gpustat.resample._procedures.permutation import PermutationResult
from gpustat.resample._procedures.result import when_read
from gpustat.resample._samples.distances import Distances, align_with_distances, as_distances
from gpustat.resample._samples.ties import EPS
from gpustat.resample._samples.units import Units
from gpustat.resample._schemes.arrangements import check_count
from gpustat.resample._schemes.grid import Grid
from gpustat.resample._schemes.options import Clusters, Scheme, Strata, check_scheme

_COLLINEAR = 1e-12  # The least share of a matrix's variance that the control must leave.


def mantel(
    first: Data,
    second: Data,
    method: str = "pearson",
    *,
    control: Data | None = None,
    alternative: str = "greater",
    n_resamples: float = 9999,
    scheme: Scheme | None = None,
    keep_replicates: bool = True,
    rng: Seed = None,
    device: DeviceChoice = None,
) -> PermutationResult:
    """Test the correlation between two matrices of distances among the same samples.

    Parameters
    ----------
    first, second : array or DataFrame
        Square and symmetric, or condensed as by ``scipy.spatial.distance.pdist``, for 3 to 20,000
        samples. Frames are matched by their labels. The diagonal is ignored.
    method : {"pearson", "spearman"}
        Whether the distances or their ranks are correlated.
    control : array or DataFrame, optional
        A third matrix to hold constant. The statistic is then the partial correlation, and the
        samples of `first` are permuted against both of the others.
    alternative : {"greater", "less", "two-sided", "absolute"}
        "two-sided" doubles the smaller tail, and "absolute" compares absolute values.
    n_resamples, scheme, keep_replicates, rng, device
        As for `permanova`.

    Returns
    -------
    PermutationResult
        Its `statistic` is the correlation.

    References
    ----------
    Mantel, N. (1967). The detection of disease clustering and a generalized regression approach.
    Cancer Research 27, 209-220.

    Smouse, P. E., Long, J. C. and Sokal, R. R. (1986). Multiple regression and correlation
    extensions of the Mantel test of matrix correspondence. Systematic Zoology 35, 627-632.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.spatial.distance import pdist
    >>> from gpustat import resample
    >>> sites = np.arange(6.0)[:, None]
    >>> test = resample.mantel(pdist(sites), pdist(sites**2))
    >>> print(round(test.statistic, 3), round(test.pvalue * 720), test.exact)
    0.85 2 True
    """
    max_count, scheme = check_count(n_resamples), check_scheme(scheme, Strata, Clusters)
    if not isinstance(method, str):
        raise InputError("method must be 'pearson' or 'spearman'; pass a third matrix as control=")
    method = choice(method, "method", ("pearson", "spearman"))
    alternative = choice(alternative, "alternative", ALTERNATIVES)
    given = {"first": first, "second": second} | ({} if control is None else {"control": control})
    matrices, scheme = _matched(given, scheme)
    if method == "spearman":
        matrices = [matrix.ranked() for matrix in matrices]
    samples, names = len(matrices[0]), list(given)
    units, (seed, key) = Units(samples, *scheme._codes(samples)), seed_and_key(rng)
    effort = inference.distance_effort(samples, len(matrices) - 1, max_count)
    with use(device, *given.values(), effort=effort) as target:
        grid = Grid(np.arange(samples), units, key, max_count, target)
        if grid.exact and grid.count == 1:
            raise InputError("the scheme allows no other arrangement of the samples")
        target.require(8 * samples**2 * len(names) * target.is_gpu, "the matrices", "use fewer")
        permuted, *others = centred = inference.on_device(list(map(_centred, matrices)), target)
        products = _products(centred, grid)
        norms = np.sqrt(products.diagonal())
        # The root mean square of each matrix is relative to its largest entry.
        spreads = norms / math.sqrt(samples * (samples - 1) / 2)
        if spreads.min() < 16 * EPS:
            raise InputError(f"all the distances in {names[spreads.argmin()]} are equal")
        r = products / np.outer(norms, norms)
        unexplained = 1 - r[:2, 2] ** 2 if control is not None else np.ones(2)
        if unexplained.min() < _COLLINEAR:
            raise InputError(f"control explains all of {names[unexplained.argmin()]}")

        def statistic(with_second: Array, with_control: Array = None) -> Array:
            if with_control is None:
                return with_second
            remainders = (1 - with_control**2).clip(_COLLINEAR, None) * unexplained[1]
            return (with_second - with_control * r[1, 2]) / remainders**0.5

        def of_rows(rows: Array) -> Array:
            sums = inference.inner_products(others, rows, permuted, grid.columns, target)
            return statistic(*(sums[k] / (norms[0] * norms[k + 1]) for k in range(len(sums))))[None]

        observed = statistic(*r[0, 1:, None])
        storage = sum(matrix.eps / spread for matrix, spread in zip(matrices, spreads, strict=True))
        tolerance = (8 * storage / samples + 64 * EPS * samples**0.5) / unexplained.min()
        test = inference.permute(
            grid,
            of_rows,
            observed,
            np.array([tolerance]),
            cost=effort.cost / min(max_count, 2**32),
            keep=keep_replicates,
            alternative=alternative,
        )
        return PermutationResult(
            statistic=target.deliver(observed.clip(-1, 1).reshape(())),
            pvalue=target.deliver(test.pvalue.reshape(())),
            null_distribution=None if test.null is None else when_read(test.null[0], target),
            exact=grid.exact,
            alternative=alternative,
            n_resamples=grid.count,
            seed=seed,
            test="Mantel test" if control is None else "Partial Mantel test",
            name=method,
            unit=scheme._describe(units.strata, units.clusters),
            status=report(test.status, STATUS_MESSAGES, "tests")[0],
            labels=None,
            device=target.name,
        )


def _matched(given: dict[str, Any], scheme: Scheme) -> tuple[list[Distances], Scheme]:
    """The matrices and the scheme, with their samples in one order."""
    matrices = {
        name: as_distances(value, name, given["second" if name == "first" else "first"], False)
        for name, value in given.items()
    }
    rows = {name: matrix.rows for name, matrix in matrices.items()}
    aligned = align_with_distances(rows | scheme._inputs)
    if len({len(aligned[name]) for name in matrices}) > 1:
        sizes = ", ".join(f"{name} has {len(matrix):,}" for name, matrix in matrices.items())
        raise InputError(f"the matrices must be of the same samples, but {sizes}")
    matched = [matrix.take(np.asarray(aligned[name])) for name, matrix in matrices.items()]
    return matched, scheme._with_inputs(aligned)


def _centred(distances: Distances) -> Symmetric:
    """Deviations from the mean, scaled by a power of two so that products cannot overflow."""
    scale = math.ldexp(1, -math.frexp(distances.largest)[1])
    mean = float(distances.matrix.sum()) / (len(distances) * (len(distances) - 1))
    return Symmetric(distances.matrix, linear=scale, constant=-mean * scale)


def _products(matrices: list[Symmetric], grid: Grid) -> Floats:
    """The inner product of each two matrices, in the data's own order."""
    multiply, own = pair_kernels(grid.device).inner_products, grid.own_column
    sums = [multiply(a, own, b, own) for a, b in combinations_with_replacement(matrices, 2)]
    products = np.empty((len(matrices),) * 2)
    i, j = zip(*combinations_with_replacement(range(len(matrices)), 2), strict=True)
    products[i, j] = products[j, i] = to_host(grid.device.xp.stack(sums)).ravel()
    return products
