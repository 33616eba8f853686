"""The design of a contrast under each arrangement of the samples."""

from dataclasses import replace

import numpy as np

from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.dask.payloads import Rebuilt
from gpustat._backend.device import Device
from gpustat.resample._inference.features.contrasts import Contrast
from gpustat.resample._kernels.features.arguments import Regression
from gpustat.resample._samples.units import Units
from gpustat.resample._schemes.arrangements import Arrangements, Shuffles, SignFlips


def are_unequal(units: Units) -> bool:
    """Whether a stratum holds clusters of several sizes."""
    if units.clusters is None:
        return False
    return any(np.ptp(units.sizes[span]) for span in units.spans)


class Designs(Rebuilt):
    """Clusters of unequal size swap their values of the predictor, if each has only one and there
    are no covariates. Otherwise rows have to match up, so only clusters of one size are exchanged.

    Attributes:
        regression: The contrast's, on the device.
        by_size: Whether exchanges were limited in that way.
    """

    def __init__(
        self, contrast: Contrast, units: Units, key: int, n_resamples: float, device: Device
    ) -> None:
        self.arrangements: Arrangements
        self.regression: Regression
        design, weights, effects, centred, _ = contrast.regression
        self._regroups = self.by_size = False
        if not centred:
            self.arrangements = SignFlips(units.count, key, n_resamples, device)
            patterns, positions = np.stack([design, -design], axis=1), np.arange(len(weights))
        else:
            given = contrast.given
            if are_unequal(units):
                representatives = units.pick(np.arange(len(given)))
                is_uniform = (given == given[representatives[units.of]]).all()
                self._regroups = is_uniform and len(design) == effects
                self.by_size = not self._regroups
            if self.by_size:
                strata = 0 if units.strata is None else units.strata * (len(given) + 1)
                codes = np.unique(strata + units.sizes[units.of], return_inverse=True)[1]
                units = replace(units, strata=codes)
            # Each unit's rows, the last one repeated up to the size of the largest unit.
            starts, width = np.cumsum(units.sizes) - units.sizes, units.sizes.max()
            ranks = np.minimum(np.arange(width), units.sizes[:, None] - 1)
            members = units.members[starts[:, None] + ranks]
            # Units whose rows of the design are equal share a label, which saves arrangements.
            rows = given[members].reshape(units.count, -1)
            _, firsts, labels = np.unique(rows, axis=0, return_index=True, return_inverse=True)
            self.arrangements = Shuffles(
                labels.ravel().astype(np.int32), units.bounds, key, n_resamples, device
            )
            patterns = design[:, members[firsts]]
            positions = np.argsort(units.members) - starts[units.of]
        # `patterns` is (columns, labels, positions).
        self._stride = patterns.shape[2]
        offsets = np.arange(len(design))[:, None] * patterns[0].size + positions
        arrays = design, weights, patterns.ravel(), offsets, units.of
        design, weights, self._patterns, self._offsets, self._units = device.put_all(arrays)
        self.regression = contrast.regression._replace(design=design, weights=weights)

    def __call__(self, chunk: Chunk) -> Array:
        """As (permutations, columns, samples)."""
        labels = self.arrangements.table(chunk).take(self._units, axis=1)
        positions = labels[:, None].astype(np.int64) * self._stride + self._offsets
        designs = self._patterns.take(positions)
        return _orthonormalised(designs) if self._regroups else designs


def _orthonormalised(designs: Array) -> Array:
    """Centring and Gram-Schmidt, for groups whose sizes change with the arrangement."""
    designs -= designs.mean(axis=2, keepdims=True)
    for number in range(designs.shape[1]):
        column, later = designs[:, number : number + 1], designs[:, number + 1 :]
        column /= (column * column).sum(axis=2, keepdims=True) ** 0.5
        if later.size:
            later -= column * (later * column).sum(axis=2, keepdims=True)
    return designs
