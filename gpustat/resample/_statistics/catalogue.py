"""The built-in statistics, and how the `statistic` argument finds one."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from gpustat._core.checks import choice, whole_number
from gpustat._core.streams import MAX_REPLICATES
from gpustat._core.types import Data
from gpustat.resample._kernels.arguments import Scan
from gpustat.resample._statistics import comparisons, moments
from gpustat.resample._statistics.base import BuiltIn, Statistic
from gpustat.resample._statistics.classifiers import AccuracyDifference, RankingDifference
from gpustat.resample._statistics.comparisons import ChiSquare, Comparison
from gpustat.resample._statistics.correlations import RankCorrelation
from gpustat.resample._statistics.function import Function
from gpustat.resample._statistics.moments import MomentStatistic
from gpustat.resample._statistics.quantiles import RankWindow, trimmed_mean
from gpustat.resample._statistics.regression import least_squares

StatisticChoice: TypeAlias = str | Statistic | Callable[..., Data]

_TWO, _SEVERAL = (2, 2), (2, None)


def _variance(ddof: int) -> BuiltIn:
    return MomentStatistic(name="var", formula=lambda x: x.variance(ddof), products=True)


def _deviation(ddof: int) -> BuiltIn:
    return MomentStatistic(name="std", formula=lambda x: x.xp.sqrt(x.variance(ddof)), products=True)


_BUILT_IN = (
    MomentStatistic(name="mean", formula=moments.mean, is_linear=True),
    _variance(ddof=1),
    _deviation(ddof=1),
    RankWindow(name="median", kind=Scan.QUANTILE, proportion=0.5),
    MomentStatistic(
        name="ratio", formula=moments.ratio, samples=_TWO, null_centre=lambda m, n: m / n
    ),
    MomentStatistic(
        name="pearson", formula=moments.pearson, samples=_TWO, products=True, is_rowwise=True
    ),
    RankCorrelation(name="spearman", kendall=False),
    RankCorrelation(name="kendall", kendall=True),
    Comparison(
        name="auc",
        kind=Scan.WINS,
        formula=comparisons.auc,
        takes_labels=True,
        null_centre=lambda m, n: 0.5,
    ),
    Comparison(
        name="average_precision",
        kind=Scan.PRECISION,
        formula=comparisons.average_precision,
        takes_labels=True,
        null_centre=lambda m, n: m / (m + n),
    ),
    RankingDifference(name="auc_difference", kind=Scan.WINS, formula=comparisons.auc),
    RankingDifference(
        name="average_precision_difference",
        kind=Scan.PRECISION,
        formula=comparisons.average_precision,
    ),
    AccuracyDifference(name="accuracy_difference", formula=moments.mean, is_linear=True),
    MomentStatistic(
        name="mean_difference", formula=moments.mean_difference, samples=_TWO, is_linear=True
    ),
    RankWindow(name="median_difference", kind=Scan.QUANTILE, proportion=0.5, samples=_TWO),
    MomentStatistic(name="welch_t", formula=moments.welch_t, samples=_TWO, products=True),
    Comparison(
        name="rank_sum",
        kind=Scan.WINS,
        formula=comparisons.rank_sum,
        null_centre=lambda m, n: m * (m + n + 1) / 2,
    ),
    MomentStatistic(
        name="f_oneway", formula=moments.f_oneway, samples=_SEVERAL, products=True, omnibus=True
    ),
    Comparison(
        name="ks", kind=Scan.LARGEST_GAP, formula=comparisons.kolmogorov_smirnov, omnibus=True
    ),
    Comparison(name="log_rank", kind=Scan.LOG_RANK, formula=comparisons.log_rank),
    ChiSquare(
        name="chi_square",
        kind=Scan.CHI_SQUARE,
        formula=comparisons.chi_square,
        samples=_SEVERAL,
        takes_labels=True,
        omnibus=True,
    ),
    least_squares(),
)
BY_NAME = {statistic.name: statistic for statistic in _BUILT_IN} | {"trimmed_mean": trimmed_mean()}
_FROM_NUMPY: tuple[tuple[Any, BuiltIn], ...] = (
    *((function, BY_NAME["mean"]) for function in (np.mean, np.average, np.nanmean)),
    *((function, BY_NAME["median"]) for function in (np.median, np.nanmedian)),
    *((function, _variance(ddof=0)) for function in (np.var, np.nanvar)),
    *((function, _deviation(ddof=0)) for function in (np.std, np.nanstd)),
)


def find_statistic(statistic: Any, vectorized: bool | None, batch: int | None) -> Statistic:
    if batch is not None:
        batch = whole_number(batch, "batch", 1, MAX_REPLICATES)
    statistic = next((ours for theirs, ours in _FROM_NUMPY if statistic is theirs), statistic)
    if isinstance(statistic, Statistic):
        return statistic
    if callable(statistic):
        return Function(statistic, vectorized, batch)
    return BY_NAME[choice(statistic, "statistic, unless it is a function,", BY_NAME)]
