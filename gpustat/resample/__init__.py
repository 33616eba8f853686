"""Bootstrap intervals, the jackknife and permutation tests, with SciPy's vocabulary."""

from gpustat._core.pickling import pickle_publicly
from gpustat.resample._inference.intervals import ConfidenceInterval
from gpustat.resample._procedures.bootstrap import BootstrapResult, bootstrap
from gpustat.resample._procedures.cluster_result import ClusterResult
from gpustat.resample._procedures.cluster_test import cluster_test
from gpustat.resample._procedures.distances.mantel import mantel
from gpustat.resample._procedures.distances.permanova import PermanovaResult, permanova
from gpustat.resample._procedures.distances.permdisp import DispersionResult, permdisp
from gpustat.resample._procedures.jackknife import JackknifeResult, jackknife
from gpustat.resample._procedures.max_t import MaxTResult, max_t
from gpustat.resample._procedures.optimism import OptimismResult, optimism
from gpustat.resample._procedures.permutation import PermutationResult, permutation_test
from gpustat.resample._procedures.wild_test import wild_test
from gpustat.resample._schemes.options import Blocks, Clusters, Parametric, Strata, Wild
from gpustat.resample._statistics.comparisons import survival
from gpustat.resample._statistics.quantiles import quantile, trimmed_mean
from gpustat.resample._statistics.regression import least_squares

__all__ = [
    "Blocks",
    "BootstrapResult",
    "ClusterResult",
    "Clusters",
    "ConfidenceInterval",
    "DispersionResult",
    "JackknifeResult",
    "MaxTResult",
    "OptimismResult",
    "Parametric",
    "PermanovaResult",
    "PermutationResult",
    "Strata",
    "Wild",
    "bootstrap",
    "cluster_test",
    "jackknife",
    "least_squares",
    "mantel",
    "max_t",
    "optimism",
    "permanova",
    "permdisp",
    "permutation_test",
    "quantile",
    "survival",
    "trimmed_mean",
    "wild_test",
]
pickle_publicly(__name__)
