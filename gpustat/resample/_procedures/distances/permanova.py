"""Permutational analysis of variance of distances (McArdle and Anderson, 2001).

A term's sum of squares is -sum(H_ij d_ij**2) over the pairs i > j, where H projects on the subspace
that the term adds. So every term costs one inner product, whatever its degrees of freedom.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpustat._backend import settings
from gpustat._backend.arrays import Array, Floats, Integers, to_host
from gpustat._backend.device import CPU, Device, use
from gpustat._core.checks import choice
from gpustat._core.labels import labels_of
from gpustat._core.status import report
from gpustat._core.streams import seed_and_key
from gpustat._core.types import Data, DeviceChoice, Seed
from gpustat._errors import InputError
from gpustat.resample._inference import distances as inference
from gpustat.resample._inference.pvalues import STATUS_MESSAGES
from gpustat.resample._kernels.pairs.arguments import Symmetric
from gpustat.resample._procedures.distances import permdisp
from gpustat.resample._procedures.permutation import PermutationResult, describe_arrangements
from gpustat.resample._procedures.result import when_read
from gpustat.resample._samples import terms
from gpustat.resample._samples.distances import Distances, align_with_distances, as_distances
from gpustat.resample._samples.terms import Design
from gpustat.resample._samples.ties import EPS
from gpustat.resample._samples.types import Labels
from gpustat.resample._samples.units import Units
from gpustat.resample._schemes.arrangements import check_count
from gpustat.resample._schemes.grid import Grid
from gpustat.resample._schemes.options import Clusters, Scheme, Strata, check_scheme
from gpustat.resample._statistics.replicates import serial_blas

if TYPE_CHECKING:
    import pandas as pd

_STATUS_MESSAGES = STATUS_MESSAGES | {
    "aliased": "the term adds nothing to those that it is adjusted for, so it has no test"
}
_ALIASED = len(_STATUS_MESSAGES)
# A projection of more cells is kept as its basis, unless that has too many columns to be quick.
MAX_TABLE_CELLS, _MAX_FACTORED_RANK = 512, 16


class UntestableError(InputError):
    """These samples allow no test. For a pair of groups, that gives NaN."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PermanovaResult(PermutationResult):
    """A test of each term. The arrays have a value for each of the terms in `labels`.

    Attributes
    ----------
    df, ss, r2, statistic, pvalue : ndarray
        The degrees of freedom, the sum of squares, its share of the total, pseudo-F and p.
    residual_df, residual_ss, total_ss : number
        What the whole model leaves, and the total.
    by : {"sequential", "marginal"}
        What each term is adjusted for.
    dispersion : dict of DispersionResult
        For each term that is one categorical factor, the test that its groups are equally spread.
    pairwise : DataFrame or None
        A row for each pair of groups, if that was asked for.

    Examples
    --------
    >>> from scipy.spatial.distance import pdist
    >>> from gpustat import resample
    >>> result = resample.permanova(pdist([[0], [1], [2], [6], [7], [11]]), list("aaabbb"))
    >>> result.r2.round(2).tolist(), result.residual_df
    ([0.82], 4)
    """

    df: Integers
    ss: Floats
    r2: Floats
    residual_df: int
    residual_ss: float
    total_ss: float
    by: str
    dispersion: dict[str, permdisp.DispersionResult]
    pairwise: "pd.DataFrame | None"

    def to_frame(self) -> "pd.DataFrame":
        """Return the tests as a table.

        Returns
        -------
        pandas.DataFrame
            A row for each term, with `df`, `ss`, `r2`, `statistic`, `pvalue` and `status`.

        Examples
        --------
        >>> from scipy.spatial.distance import pdist
        >>> from gpustat import resample
        >>> result = resample.permanova(pdist([[0], [1], [2], [6], [7], [11]]), list("aaabbb"))
        >>> result.to_frame().round(1)
                df    ss   r2  statistic  pvalue status
        groups   1  73.5  0.8       18.4     0.1     ok
        """
        names = "df", "ss", "r2", "statistic", "pvalue"
        return self._frame(**{name: getattr(self, name) for name in names})

    def _heading(self) -> str:
        samples = f"residual ss {self.residual_ss:.6g} on {self.residual_df:,} df"
        return f"PERMANOVA, {self.by}, {samples}: {describe_arrangements(self)}"

    def __repr__(self) -> str:
        lines = [super().__repr__()]
        for name, test in self.dispersion.items():
            figures = f"F = {float(test.statistic):.4g}, p = {float(test.pvalue):.4g}"
            hint = "; its test above may reflect spread, not location" * bool(test.pvalue <= 0.05)
            lines.append(f"Dispersion by {name}: {figures}{hint}")
        if self.pairwise is not None:
            lines.append(self.pairwise.to_string(max_rows=20, float_format="{:.6g}".format))
        return "\n".join(lines)


def permanova(
    distances: Data,
    formula: str | Labels,
    data: "pd.DataFrame | Mapping[str, Labels] | None" = None,
    *,
    by: str = "sequential",
    pairwise: str | bool = False,
    dispersion: bool = True,
    n_resamples: float = 9999,
    scheme: Scheme | None = None,
    nan_policy: str = "raise",
    keep_replicates: bool = True,
    rng: Seed = None,
    device: DeviceChoice = None,
) -> PermanovaResult:
    """Test how much of the variation in a matrix of distances each term explains.

    Parameters
    ----------
    distances : array or DataFrame
        Square and symmetric, or condensed as by ``scipy.spatial.distance.pdist``, for 3 to 20,000
        samples. A frame is matched to the data by its labels.
    formula : str or array
        Terms such as ``"depth + site * season"``. Numbers are covariates unless they are written
        as ``C(name)``. In place of a formula and data, it may be a group's label for each sample.
    data : DataFrame or dict, optional
        The formula's columns.
    by : {"sequential", "marginal"}
        Adjust each term for those before it, or for all the others. Terms that are part of an
        interaction have no marginal test. vegan's "terms" and "margin" mean the same.
    pairwise : str or bool
        A categorical term whose groups are compared in pairs, or True if there is only one.
    dispersion : bool
        Whether to run `permdisp` on each term that is one categorical factor.
    n_resamples : int
        The number of random permutations. If there are no more in all, each is used once.
    scheme : Strata or Clusters, optional
        Permute within strata, or exchange whole clusters of one size.
    nan_policy : {"raise", "omit"}
        "omit" leaves out the samples that lack a value in the formula's columns.
    keep_replicates : bool
        Whether the result holds the null distributions.
    rng : int or numpy.random.Generator, optional
        The seed.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    PermanovaResult
        Its ``to_frame()`` has a row for each term.

    References
    ----------
    McArdle, B. H. and Anderson, M. J. (2001). Fitting multivariate models to community data.
    Ecology 82, 290-297.

    Examples
    --------
    >>> from scipy.spatial.distance import pdist
    >>> from gpustat import resample
    >>> distances = pdist([[0, 1], [1, 0], [1, 1], [4, 5], [5, 3], [6, 6]])
    >>> test = resample.permanova(distances, "site", {"site": list("aaabbb")})
    >>> test.to_frame().round(2)
          df     ss    r2  statistic  pvalue status
    site   1  52.17  0.87      26.08     0.1     ok
    """
    max_count, scheme = check_count(n_resamples), check_scheme(scheme, Strata, Clusters)
    by = choice(by, "by", ("sequential", "marginal", "terms", "margin"))
    omit = choice(nan_policy, "nan_policy", ("raise", "omit")) == "omit"
    matrix, design, scheme = _matched(distances, formula, data, scheme, omit)
    factors = {
        name: factor
        for name, factor in design.factors.items()
        if name in design.terms and factor.levels is not None and len(factor.levels) > 1
    }
    compared = _compared_term(pairwise, list(factors))
    units, (seed, key) = Units(len(matrix), *scheme._codes(len(matrix))), seed_and_key(rng)
    unit = scheme._describe(units.strata, units.clusters)
    effort = inference.distance_effort(len(matrix), len(design.terms), max_count)
    with use(device, distances, effort=effort) as target:
        plan = _Plan(by.startswith("margin"), key, max_count, keep_replicates, target)
        table = plan.test(matrix, design, units)
        if compared and compared not in table.names:
            raise InputError(f"{compared} is part of an interaction, so it has no marginal test")
        dispersions = {}
        for name, factor in factors.items() if dispersion else ():
            is_alone = len(design.factors) == 1
            grid = table.grid if is_alone else Grid(factor.values, units, key, max_count, target)
            radii = permdisp.to_centroids(matrix, factor.values)
            dispersions[name] = permdisp.compare_radii(
                radii, factor, name, grid, units, unit, seed, keep_replicates
            )
        null = table.test.null
        return PermanovaResult(
            df=table.df,
            ss=table.ss,
            r2=table.ss / table.total_ss,
            statistic=target.deliver(table.statistic),
            pvalue=target.deliver(table.test.pvalue),
            residual_df=table.residual_df,
            residual_ss=table.residual_ss,
            total_ss=table.total_ss,
            by="marginal" if plan.is_marginal else "sequential",
            dispersion=dispersions,
            pairwise=plan.compare(matrix, design, units, compared) if compared else None,
            null_distribution=None if null is None else when_read(null.T, target),
            exact=table.grid.exact,
            alternative="greater",
            n_resamples=table.grid.count,
            seed=seed,
            name="pseudo-F",
            unit=unit,
            status=report(
                np.where(table.df, table.test.status, _ALIASED), _STATUS_MESSAGES, "terms"
            ),
            labels=table.names,
            device=target.name,
        )


def _compared_term(pairwise: str | bool, factors: list[str]) -> str | None:
    if not isinstance(pairwise, str) and (not pairwise or len(factors) == 1):
        return factors[0] if pairwise else None
    for term in pairwise, f"C({pairwise})", f"factor({pairwise})":
        if term in factors:
            return str(term)
    raise InputError(
        f"pairwise must name one of the categorical terms {factors}, not {pairwise!r}; "
        "write C(name) for groups that are coded as numbers"
    )


def _matched(
    distances: Any, formula: Any, data: Any, scheme: Scheme, omit: bool
) -> tuple[Distances, Design, Scheme]:
    """The distances, the design and the scheme, for the same samples in the same order."""
    import pandas as pd

    if has_formula := isinstance(formula, str):
        if not isinstance(data, Mapping) and not hasattr(data, "columns"):
            raise InputError("a formula needs data: a DataFrame, or a dict of columns")
        parsed = terms.parse(formula, data if isinstance(data, Mapping) else data.columns)
        given = {name: data[name] for name in parsed.variables}
    elif data is None:
        name = str(getattr(formula, "name", None) or "groups")
        parsed, given = terms.parse(name, [name]), {name: formula}
    else:
        raise InputError(f"with data, formula must be text, not {type(formula).__name__}")
    labelled = next((column for column in given.values() if labels_of(column) is not None), None)
    matrix = as_distances(distances, "distances", labelled, True).labelled_as(data)
    keys = {name: f"data[{name!r}]" if has_formula else "formula" for name in given}
    inputs = {keys[name]: column for name, column in given.items()}
    aligned = align_with_distances({"distances": matrix.rows} | inputs | scheme._inputs)
    columns = {name: terms.as_column(aligned[keys[name]], name, len(matrix)) for name in given}

    is_complete = np.ones(len(matrix), bool)
    for name, column in columns.items():
        is_complete &= ~np.asarray(pd.isna(column))
        if not omit and not is_complete.all():
            row = int(is_complete.argmin())
            sample = row if matrix.labels is None else matrix.labels.tolist()[row]
            raise InputError(
                f"{name} is missing for the sample {sample!r}; correct it, or pass "
                "nan_policy='omit' to leave out such samples"
            )
    if not is_complete.all():
        if len(rows := np.flatnonzero(is_complete)) < 3:
            raise InputError("fewer than 3 samples have a value in all of the formula's columns")
        aligned = {k: terms.as_column(aligned[k], k, len(matrix))[rows] for k in scheme._inputs}
        matrix, columns = matrix.take(rows), {name: x[rows] for name, x in columns.items()}
    evaluate = terms.evaluate if has_formula else lambda x, by_name: terms.as_groups(by_name[x], x)
    names = dict.fromkeys(name for term in parsed.terms.values() for name in term)
    design = Design.of(parsed.terms, {name: evaluate(name, columns) for name in names})
    return matrix, design, scheme._with_inputs(aligned)


class _Table(NamedTuple):
    names: list[str]
    df: Integers
    ss: Floats
    statistic: Floats
    residual_df: int
    residual_ss: float
    total_ss: float
    grid: Grid
    test: inference.Test


@dataclass(frozen=True)
class _Plan:
    """How to test the terms of any subset of the samples."""

    is_marginal: bool
    key: int
    n_resamples: float
    keep: bool
    device: Device

    def test(self, distances: Distances, design: Design, units: Units) -> _Table:
        samples, device = len(distances), self.device
        with serial_blas():  # Its threads would change the rounding.
            bases, model = design.bases(self.is_marginal)
            # The model's own sum of squares is needed only if the terms do not add up to it.
            projections = [
                _projection(basis, design.cells)
                for basis in (*bases.values(), *[model] * self.is_marginal)
            ]
            total = float(np.vdot(distances.matrix, distances.matrix)) / (2 * samples)
        df = np.array([basis.shape[1] for basis in bases.values()])
        residual_df = samples - 1 - model.shape[1]
        if not model.size:
            raise UntestableError("every term is the same for all samples, so none can be tested")
        if not residual_df:
            raise UntestableError(
                "the terms leave no residual degrees of freedom; some samples must share a group"
            )
        if not 1e-290 < total < math.inf:
            raise UntestableError("the distances are all 0, or too small or large to be squared")
        grid = Grid(design.cells, units, self.key, self.n_resamples, device)
        if grid.exact and grid.count == 1:
            raise UntestableError(
                "the scheme allows no other arrangement: no stratum has a contrast"
            )

        matrices = [Symmetric(distances.matrix, quadratic=-1.0, linear=0.0), *projections]
        size = sum(matrix.table.nbytes for matrix in matrices)
        device.require(size * device.is_gpu, "the matrices", "use fewer samples")
        squares, *projections = inference.on_device(matrices, device)
        # A residual within rounding of 0 is raised to that, so that pseudo-F can be compared.
        rounding, ratios = 64 * EPS * samples, residual_df / np.where(df, df, np.nan)

        def residual_of(sums: Array) -> Array:
            explained = sums[-1] if self.is_marginal else sums.sum(axis=0)
            return (total - explained).clip(rounding * total, None)

        def of_rows(rows: Array) -> Array:
            sums = inference.inner_products(projections, rows, squares, grid.columns, device)
            return sums[: len(df)] * ratios_on_device / residual_of(sums)

        own = inference.inner_products(projections, grid.own_row, squares, grid.own_column, device)
        own, ratios_on_device = to_host(own)[:, 0], device.put(ratios[:, None, None])
        ss, residual = own[: len(df), 0], float(residual_of(own)[0])
        observed = ss * ratios / residual
        error = min((rounding + 8 * distances.eps) * total / residual, 0.01)
        cost = inference.PAIR_COST * samples**2 / 2 * len(projections)
        test = inference.permute(
            grid, of_rows, observed, error * (1 + np.abs(observed)), cost=cost, keep=self.keep
        )
        if residual <= rounding * total:
            residual, observed = 0.0, np.where(ss > rounding * total, np.inf, np.nan)
        return _Table(list(bases), df, ss, observed, residual_df, residual, total, grid, test)

    def compare(
        self, distances: Distances, design: Design, units: Units, term: str
    ) -> "pd.DataFrame":
        """Fit the whole formula to the samples of each two groups, and take that term's row."""
        import pandas as pd

        (codes, levels), rows, threads = design.factors[term], [], settings.thread_count()
        for pair in combinations(range(len(levels)), 2):
            chosen = np.flatnonzero(np.isin(codes, pair))
            scheme = (None if x is None else x[chosen] for x in (units.strata, units.clusters))
            effort = inference.distance_effort(len(chosen), len(design.terms), self.n_resamples)
            # A small pair is done on the CPU before a GPU would have been given its work.
            is_small = self.device.asked == "auto" and effort.on_cpu(threads) <= effort.on_gpu(
                threads
            )
            plan = replace(self, keep=False, device=CPU if is_small else self.device)
            try:
                table = plan.test(
                    distances.take(chosen), design.take(chosen), Units(len(chosen), *scheme)
                )
            except UntestableError:
                rows.append((0, *[np.nan] * 4))
                continue
            k = table.names.index(term)
            share = table.ss[k] / table.total_ss
            rows.append((table.df[k], table.ss[k], share, table.statistic[k], table.test.pvalue[k]))
        index = pd.MultiIndex.from_tuples(combinations(levels, 2), names=["first", "second"])
        frame = pd.DataFrame(rows, index, ["df", "ss", "r2", "statistic", "pvalue"])
        return frame.assign(pvalue_holm=inference.holm(frame["pvalue"].to_numpy()))


def _projection(basis: Floats, cell_of: Integers) -> Symmetric:
    cells, rank = basis.shape
    if rank == cells - 1:  # It takes the cells' means less the grand mean.
        return Symmetric(np.diag(1 / np.bincount(cell_of)), constant=-1 / len(cell_of))
    if cells > MAX_TABLE_CELLS and 0 < rank <= _MAX_FACTORED_RANK:
        return Symmetric(basis, is_factored=True)
    CPU.require(8 * cells**2, "a term's projection", "give it fewer levels")
    return Symmetric(basis @ basis.T)
