"""The cluster mass or TFCE of the data, and the largest of each permutation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat.resample._inference.distribution import download
from gpustat.resample._inference.features.comparison import SIDES, Comparison
from gpustat.resample._kernels.features import feature_kernels
from gpustat.resample._kernels.features.arguments import MAX_LEVELS, Clustering
from gpustat.resample._kernels.features.cpu.scores import PRODUCT_COST
from gpustat.resample._statistics.replicates import serial_blas

MASS_COST, TFCE_COST = 3, 50  # Nanoseconds for a feature in a permutation, beyond its product.
_MARGIN = 1 + 1e-9  # A statistic that equals a level, but for rounding, does not exceed it.
_GRAIN, _GPU_VALUES = 48, 2**25  # The permutations of a CPU's product; the scores of a GPU's.


class Enhancement(NamedTuple):
    """TFCE sums size^E height^H `step` over the heights that are multiples of `step`."""

    step: float
    extent_power: float
    height_power: float


def cluster_maxima(
    comparison: Comparison, adjacency: sparse.csr_array, rule: float | Enhancement
) -> tuple[Floats, Floats]:
    """Each usable feature's cluster mass or TFCE, and each permutation's largest.

    Args:
        adjacency: That of the usable features.
        rule: The height that forms clusters, or else the settings of TFCE.
    """
    features, designs, device = comparison.features, comparison.designs, comparison.device
    usable, factors = comparison.usable, comparison.contrast.factors
    count, settings = designs.arrangements.count, _clustering(comparison, adjacency, rule)
    needed = 8 * len(usable) * (features.size * designs.regression.powers + _GRAIN * factors)
    device.require(needed, "the features", "leave some out")
    per_feature = PRODUCT_COST * features.size * factors
    cost = len(usable) * (per_feature + (TFCE_COST if settings.levels_per_unit else MASS_COST))

    def scratch(device: Device) -> float:
        of_designs = 24 * designs.regression.design.size
        return of_designs + len(usable) * (8 * factors + 28 * device.is_gpu)

    observed, maxima = np.empty(len(usable)), np.empty(count)

    def work(piece: Chunk, piece_maxima: Floats) -> Iterator[Floats]:
        xp, kernels = device.xp, feature_kernels(device)
        standardised = xp.empty((designs.regression.powers, len(usable), features.size))
        for block in features.blocks(len(usable)):
            rows = kernels.standardise(*features.pick(usable[block]), designs.regression, None)
            standardised[:, block] = rows.swapaxes(0, 1)
        clustering = Clustering(*settings[:-4], *device.put_all(settings[-4:]))

        def permute(chunk: Chunk, highest: Floats) -> None:
            permuted = designs(chunk.after(piece.start))
            kernels.cluster_scores(standardised, permuted, clustering, highest, False)

        highest = xp.empty(piece.size)
        with serial_blas():
            batch.run(
                permute,
                piece.size,
                device,
                cost=cost,
                label="clusters",
                outputs=[highest],
                scratch=scratch,
                grain=1 if device.is_gpu else _GRAIN,
                max_size=max(_GPU_VALUES // len(usable), 512) if device.is_gpu else None,
            )
            unpermuted = designs.regression.design[None]
            scores = kernels.cluster_scores(standardised, unpermuted, clustering, xp.empty(1), True)
        scores, piece_maxima[:] = download(device, scores, highest)
        yield scores[0]

    batch.run(
        work,
        count,
        device,
        cost=cost,
        label="clusters",
        outputs=[maxima],
        collect=lambda scores: np.copyto(observed, scores),
        grain=_GRAIN,
        schedule="whole",
        distribute=True,
    )
    return observed, maxima


def _clustering(
    comparison: Comparison, adjacency: sparse.csr_array, rule: float | Enhancement
) -> Clustering:
    contrast, side = comparison.contrast, SIDES[comparison.alternative]
    if isinstance(rule, Enhancement):
        lowest, levels_per_unit = rule.step, 1 / (rule.step * _MARGIN)
        areas = (rule.step * np.arange(1, MAX_LEVELS)) ** rule.height_power * rule.step
        height_sums = np.append(0.0, np.cumsum(areas))
        extents = np.arange(adjacency.shape[0] + 1.0) ** rule.extent_power
    else:
        lowest, levels_per_unit, height_sums, extents = rule, 0.0, np.zeros(1), np.zeros(1)
        adjacency = sparse.tril(adjacency, -1, "csr")
    is_t = contrast.score.effects == 1
    return Clustering(
        score=contrast.score._replace(side=(side or 1) * is_t),
        scale=contrast.scale,
        both_signs=is_t and not side,
        floor=contrast.score_of(max(lowest * _MARGIN, _MARGIN - 1)),
        levels_per_unit=levels_per_unit,
        height_sums=height_sums,
        extents=extents,
        starts=adjacency.indptr.astype(np.uint32),
        neighbours=adjacency.indices.astype(np.uint32),
    )


def components(adjacency: sparse.csr_array, signs: Integers) -> Integers:
    """Number the connected sets of one sign from 0. Features whose sign is 0 get -1."""
    from scipy.sparse.csgraph import connected_components

    numbers = np.full(len(signs), -1)
    for sign in 1, -1:
        if len(members := np.flatnonzero(signs == sign)):
            found = connected_components(adjacency[members][:, members], directed=False)[1]
            numbers[members] = numbers.max() + 1 + found
    return numbers
