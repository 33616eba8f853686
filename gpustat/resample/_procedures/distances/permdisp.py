"""Anderson's (2006) test that groups are equally dispersed."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers
from gpustat._backend.blas import blas_threads
from gpustat._backend.device import CPU, Device, use
from gpustat._core.checks import choice
from gpustat._core.status import warn_of
from gpustat._core.streams import seed_and_key
from gpustat._core.types import Data, DeviceChoice, ResultArray, Seed
from gpustat._errors import InputError
from gpustat.resample._inference import distances as inference
from gpustat.resample._inference.effort import resampling_effort
from gpustat.resample._kernels.pairs import pair_kernels
from gpustat.resample._procedures.permutation import PermutationResult
from gpustat.resample._procedures.result import when_read
from gpustat.resample._samples.distances import Distances, align_with_distances, as_distances
from gpustat.resample._samples.terms import Factor, as_column, as_groups
from gpustat.resample._samples.types import Labels
from gpustat.resample._samples.units import Units
from gpustat.resample._schemes.arrangements import check_count
from gpustat.resample._schemes.grid import Grid
from gpustat.resample._schemes.options import Clusters, Scheme, Strata, check_scheme

if TYPE_CHECKING:
    import pandas as pd

MAX_MEDIAN_SAMPLES = 5000  # Spatial medians need the eigenvectors of the whole matrix.
_STATUS_MESSAGES = {
    "undefined": "the distances to the centre do not vary within any group, as in groups of two, "
    "or the scheme keeps the groups apart, so dispersion cannot be tested",
}
_BLOCK_VALUES = 2**15
_MAX_STEPS, _SETTLED = 2000, 1e-10  # Of the search for the spatial medians.
_SAMPLE_COST = 0.15  # Nanoseconds on one core for one sample in one replicate.


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DispersionResult(PermutationResult):
    """A test of equal dispersion. Its `statistic` is the F of the distances to the centres.

    Attributes
    ----------
    distances : ndarray
        Each sample's distance to the centre of its group.
    groups : ndarray
        Each sample's group.

    Examples
    --------
    >>> from scipy.spatial.distance import pdist
    >>> from gpustat import resample
    >>> result = resample.permdisp(pdist([[0], [1], [5], [0], [3], [15]]), list("aaabbb"))
    >>> result.distances.round(6).tolist()
    [2.0, 1.0, 3.0, 6.0, 3.0, 9.0]
    """

    distances: Floats
    groups: ResultArray

    def means(self) -> "pd.Series":
        """Return the dispersion of each group.

        Returns
        -------
        Series
            The mean distance to the centre, by group.

        Examples
        --------
        >>> from scipy.spatial.distance import pdist
        >>> from gpustat import resample
        >>> distances = pdist([[0], [1], [5], [0], [3], [15]])
        >>> resample.permdisp(distances, list("aaabbb")).means().round(6).to_dict()
        {'a': 2.0, 'b': 6.0}
        """
        import pandas as pd

        return pd.Series(self.distances, name="dispersion").groupby(self.groups).mean()


def permdisp(
    distances: Data,
    groups: Labels,
    *,
    centre: str = "centroid",
    bias_adjust: bool = False,
    n_resamples: float = 9999,
    scheme: Scheme | None = None,
    keep_replicates: bool = True,
    rng: Seed = None,
    device: DeviceChoice = None,
) -> DispersionResult:
    """Test whether the samples of every group lie equally far from their group's centre.

    Parameters
    ----------
    distances : array or DataFrame
        As for `permanova`.
    groups : array or Series
        A label for each sample. A Series is matched to a frame of distances by its index.
    centre : {"centroid", "median"}
        The spatial median resists outliers, but takes at most 5,000 samples.
    bias_adjust : bool
        Multiply by ``sqrt(n / (n - 1))`` in a group of n, since a small group lies closer to its
        own centre than to the true one.
    n_resamples, scheme, keep_replicates, rng, device
        As for `permanova`.

    Returns
    -------
    DispersionResult
        The F statistic, its p-value, and each sample's distance to its centre.

    References
    ----------
    Anderson, M. J. (2006). Distance-based tests for homogeneity of multivariate dispersions.
    Biometrics 62, 245-253.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.spatial.distance import pdist
    >>> from gpustat import resample
    >>> spread = np.repeat([1, 5], 15)
    >>> points = np.random.default_rng(1).normal(size=(30, 4)) * spread[:, None]
    >>> print(resample.permdisp(pdist(points), spread, rng=1).pvalue)
    0.0001
    """
    max_count, scheme = check_count(n_resamples), check_scheme(scheme, Strata, Clusters)
    centre = choice(centre, "centre", ("centroid", "median"))
    matrix = as_distances(distances, "distances", groups, True)
    aligned = align_with_distances({"distances": matrix.rows, "groups": groups} | scheme._inputs)
    factor = as_groups(as_column(aligned["groups"], "groups", len(matrix)), "groups")
    if len(factor.levels) < 2:
        raise InputError("groups must hold at least two labels")
    if matrix.largest and not 1e-140 < matrix.largest < 1e140:
        raise InputError("the distances are too small or large to be squared; rescale them")
    scheme = scheme._with_inputs(aligned)
    units = Units(len(matrix), *scheme._codes(len(matrix)))
    name = str(getattr(groups, "name", None) or "groups")
    effort = resampling_effort(min(max_count, 2**32), cost=_SAMPLE_COST, values=len(matrix), rows=1)
    with use(device, distances, effort=effort) as target:
        radii = (to_medians if centre == "median" else to_centroids)(matrix, factor.values)
        if bias_adjust:
            sizes = np.bincount(factor.values)[factor.values]
            radii = radii * np.sqrt(sizes / np.maximum(sizes - 1, 1))
        seed, key = seed_and_key(rng)
        grid = Grid(factor.values, units, key, max_count, target)
        unit = scheme._describe(units.strata, units.clusters)
        result = compare_radii(radii, factor, name, grid, units, unit, seed, keep_replicates)
    warn_of(np.array([result.status != "ok"]), _STATUS_MESSAGES, "tests")
    return result


def to_centroids(distances: Distances, codes: Integers) -> Floats:
    """Each sample's distance to its centroid, by Huygens' formula. An imaginary one counts as 0."""
    matrix, sizes = distances.matrix, np.bincount(codes)
    within, step = np.empty(len(matrix)), max(_BLOCK_VALUES // len(matrix), 1)
    narrow = codes.astype(np.int16)
    for start in range(0, len(matrix), step):
        block, is_mate = matrix[start : start + step], narrow[start : start + step, None] == narrow
        within[start : start + step] = np.einsum("ij,ij->i", block * is_mate, block)
    within /= sizes[codes]
    squares = within - (np.bincount(codes, within) / (2 * sizes))[codes]
    return np.sqrt(np.maximum(squares, 0))


def to_medians(distances: Distances, codes: Integers) -> Floats:
    """Each sample's distance to its spatial median, taken on the real and imaginary axes apart."""
    if len(distances) > MAX_MEDIAN_SAMPLES:
        raise InputError(
            f"centre='median' takes at most {MAX_MEDIAN_SAMPLES:,} samples; use centre='centroid'"
        )
    CPU.require(6 * distances.matrix.nbytes, "the principal coordinates", "use centre='centroid'")
    gower = distances.matrix**2 / -2
    for axis in (0, 1):
        gower -= gower.mean(axis, keepdims=True)
    with blas_threads():
        eigenvalues, vectors = np.linalg.eigh(gower)
        points, least = vectors * np.sqrt(np.abs(eigenvalues)), _SETTLED * eigenvalues[-1]
        real = _squares_to_medians(points[:, eigenvalues > least], codes, distances.largest)
        imaginary = _squares_to_medians(points[:, eigenvalues < -least], codes, distances.largest)
    return np.sqrt(np.maximum(real - imaginary, 0))


def _squares_to_medians(points: Floats, codes: Integers, scale: float) -> Floats:
    """Weiszfeld's iteration for all groups at once: each point weighs 1 / its distance."""
    from scipy.sparse import csr_array

    radii, samples = np.ones(len(codes)), np.arange(len(codes))
    for _ in range(_MAX_STEPS):
        weights = 1 / np.maximum(radii, _SETTLED * scale or 1)
        weights /= np.bincount(codes, weights)[codes]
        centres = csr_array((weights, (codes, samples))) @ points
        radii, previous = np.linalg.norm(points - centres[codes], axis=1), radii
        if np.abs(radii - previous).max() <= _SETTLED * scale:
            break
    return radii**2


def compare_radii(
    radii: Floats,
    factor: Factor,
    name: str,
    grid: Grid,
    units: Units,
    unit: str,
    seed: int,
    keep: bool,
) -> DispersionResult:
    """An analysis of variance of the `radii`. The grid's rows must arrange the factor's codes."""
    codes, sizes, device = factor.values, np.bincount(factor.values), grid.device
    deviations = radii - radii.mean()
    residuals = deviations - (np.bincount(codes, deviations) / sizes)[codes]
    within, total = residuals @ residuals, deviations @ deviations
    observed, test = np.nan, inference.Test(np.array([np.nan]), np.ones(1, int), None)
    if within > 1e-14 * (radii @ radii) and grid.count > grid.exact:
        ratio = (len(codes) - len(sizes)) / (len(sizes) - 1)
        observed = ratio * (total - within) / within
        # Strata may keep groups apart, and residuals would then never differ as those groups do.
        is_free = units.strata is None
        values, squares = (residuals, within) if is_free else (deviations, total)
        test = inference.permute(
            grid,
            _f_of_rows(values, squares, sizes, ratio, grid, device),
            np.array([observed]),
            np.array([1e-9 * (1 + observed)]),
            cost=_SAMPLE_COST * len(codes),
            keep=keep,
            has_observed=not is_free,
        )
    return DispersionResult(
        statistic=device.deliver(np.array(observed)),
        pvalue=device.deliver(test.pvalue.reshape(())),
        null_distribution=None if test.null is None else when_read(test.null[0], device),
        distances=radii,
        groups=factor.levels[codes],
        exact=grid.exact,
        alternative="greater",
        n_resamples=grid.count,
        seed=seed,
        test="Dispersion test",
        name=name,
        unit=unit,
        status="undefined" if np.isnan(observed) else "ok",
        labels=None,
        device=device.name,
    )


def _f_of_rows(
    values: Floats, squares: float, sizes: Integers, ratio: float, grid: Grid, device: Device
) -> Any:
    """The F of the centred `values` for some rows of the grid, in each of its columns."""
    on_device, bounds = device.put_all([values, np.cumsum([0, *sizes], dtype=np.int32)])
    columns = device.put(on_device.take(grid.columns).T)

    def of_rows(rows: Array) -> Array:
        # NumPy sorts 16-bit integers by radix.
        members = rows.astype(np.uint16).argsort(axis=1, kind="stable").astype(np.int32)
        between = pair_kernels(device).between_groups(members, bounds, columns)[None]
        return ratio * between / (squares - between).clip(1e-14 * squares, None)

    return of_rows
