"""The twins for tests of many features: standardising them, max-T's counts, and clusters."""

from typing import Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.twins import Twins
from gpustat.resample._kernels.features import cpu, cuda
from gpustat.resample._kernels.features.arguments import Clustering, Counts, Regression, Score


class FeatureKernels(Protocol):
    """Arrays are on the module's device. The functions in `cpu` are documented."""

    def standardise(
        self, values: Array, columns: Array | None, regression: Regression, summary: Array | None
    ) -> Array: ...

    def step_down(
        self, features: Array, designs: Array, score: Score, maxima: Array, counts: Counts
    ) -> None: ...

    def cluster_scores(
        self, features: Array, designs: Array, clustering: Clustering, maxima: Array, keep: bool
    ) -> Array | None: ...


feature_kernels = Twins[FeatureKernels](cpu, cuda).on
