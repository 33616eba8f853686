"""Bootstrap intervals and permutation tests, with SciPy's vocabulary."""

from gpustat.resample._bootstrap import BootstrapResult, bootstrap
from gpustat.resample._intervals import ConfidenceInterval
from gpustat.resample._permutation import PermutationResult, permutation_test
from gpustat.resample._quantile import quantile

__all__ = [
    "BootstrapResult",
    "ConfidenceInterval",
    "PermutationResult",
    "bootstrap",
    "permutation_test",
    "quantile",
]
