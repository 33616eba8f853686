"""Exact tests, from a factorisation: dense products with blocks of unpacked markers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Floats, Integers, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device
from gpustat._errors import InputError
from gpustat.mixed._equations.sampling import sample
from gpustat.mixed._inference.association.carriers import Carriers
from gpustat.mixed._inference.association.scores import CONFOUNDED, Scores, by_blocks
from gpustat.mixed._inference.solution import Solution
from gpustat.mixed._kernels.genotypes.twins import KERNELS
from gpustat.mixed._relations.centred import Markers
from gpustat.mixed._solvers.by_records import ByRecords
from gpustat.mixed._solvers.factored import Factored

RESAMPLES = 999
COLUMNS_AT_ONCE = 128
# Gives x' P x for a block of markers and each pair of traits, as (markers, traits, traits).
Variances = Callable[[Array], Array]


def dense_bytes(carriers: Carriers) -> float:
    """The memory for P among the animals. It is not formed where there are fewer markers."""
    animals, markers = carriers.genotypes.shape
    return 32.0 * (animals * carriers.traits) ** 2 * (markers >= animals)


@dataclass
class Exact:
    carriers: Carriers
    resamples: int
    seed: int
    device: Device

    def test(self, model: Solution, positions: Integers) -> Scores:
        markers, squares = self.carriers.markers(positions, self.device)
        if (factored := model.factored) is None:
            raise InputError("the equations are singular, so this needs method='sampled'")
        device, animals, traits = self.device, markers.animals, self.carriers.traits
        if isinstance(factored, ByRecords) or dense_bytes(self.carriers):
            variances_of, simulated = self._by_animals(factored)
        else:
            variances_of, simulated = self._by_markers(factored)
        observed = self.carriers.collect(factored.projected(model.y)).reshape(animals, traits)
        observed, moments = (
            device.put(observed),
            device.xp.empty((len(squares), 1 + traits, traits)),
        )

        def work(rows: slice) -> None:
            block = markers.block(rows)
            moments[rows, 0], moments[rows, 1:] = block @ observed, variances_of(block)

        by_blocks(work, markers, animals * traits**2 // 2, device)
        scores, variances = np.split(to_host(moments), [1], axis=1)
        noise = np.random.default_rng(0).normal(size=(1, animals))
        usual = to_host(variances_of(device.put(noise)))[0].diagonal() / animals
        covariances = _inverses(variances, CONFOUNDED * np.outer(squares, usual))
        effects, errors = (scores @ covariances)[:, 0], np.sqrt(covariances.diagonal(0, 1, 2))
        maxima = self._maxima(markers, simulated, covariances)
        joint = (scores[:, 0] * effects).sum(axis=1) if traits > 1 else None
        effects[errors == 0] = errors[errors == 0] = np.nan
        return Scores(effects, errors, maxima, joint).scaled(model.variances.scales)

    def _by_animals(self, factored: Factored) -> tuple[Variances, Array]:
        """Form P among the animals. A triangle of it then serves, at half the cost."""
        device, xp, traits = self.device, self.device.xp, self.carriers.traits
        kernels, projector = KERNELS.on(device), self._projector(factored)
        triangles = {}
        for a, b in combinations_with_replacement(range(traits), 2):
            block = projector[a::traits, b::traits]
            triangle = triangles[a, b] = xp.tril(2 * block if a == b else block + block.T)
            triangle.reshape(-1)[:: len(triangle) + 1] /= 2

        def variances_of(block: Array) -> Array:
            variances = xp.empty((len(block), traits, traits))
            for (a, b), triangle in triangles.items():
                variances[:, a, b] = variances[:, b, a] = kernels.quadratic_forms(block, triangle)
            return variances

        if not self.resamples:
            return variances_of, None
        return variances_of, _root(projector, device).astype(np.float32) @ self._noise

    def _projector(self, factored: Factored) -> Array:
        carriers, device = self.carriers, self.device
        size = len(carriers.genotypes) * carriers.traits
        device.require(32 * size**2, "the exact scan", "use method='sampled'")
        if (
            isinstance(factored, ByRecords)
            and carriers.records is not None
            and carriers.traits == 1
        ):
            projector, records = device.put_all([factored._projector, carriers.records])
            return projector.take(records, axis=0).take(records, axis=1)
        return device.put(
            self._projected(
                factored, size, lambda c: carriers.spread(np.eye(size, c.size, -c.start))
            )
        )

    @cached_property
    def _noise(self) -> Array:
        """All chromosomes share it, as they share the real data."""
        shape = len(self.carriers.genotypes) * self.carriers.traits, self.resamples
        return self.device.put(np.random.default_rng(self.seed).standard_normal(shape, np.float32))

    def _by_markers(self, factored: Factored) -> tuple[Variances, Array]:
        """Solve the equations for each marker and trait."""
        carriers, traits = self.carriers, self.carriers.traits

        def variances_of(block: Array) -> Array:
            columns = np.kron((block := to_host(block)).T, np.eye(traits))
            sums = self._projected(
                factored, columns.shape[1], lambda chunk: carriers.spread(columns[:, chunk.rows])
            )
            by_trait = sums.reshape(-1, traits, len(block), traits)
            return self.device.put(np.einsum("mi,iamb->mab", block, by_trait))

        def draw(chunk: Chunk) -> Floats:
            model = factored.equations, factored.variances
            return sample(*model, chunk.size, [self.seed, chunk.start], device=self.device)[0]

        return variances_of, self.device.put(
            self._projected(factored, self.resamples, draw), np.float32
        )

    def _projected(
        self, factored: Factored, count: int, columns: Callable[[Chunk], Floats]
    ) -> Floats:
        """P times some columns of observations, summed for each animal."""
        sums = np.empty((len(self.carriers.genotypes) * self.carriers.traits, count))

        def work(chunk: Chunk) -> None:
            sums[:, chunk.rows] = self.carriers.collect(factored.projected(columns(chunk)))

        grain = int(np.clip(2**23 // factored.equations.design.shape[0], 8, COLUMNS_AT_ONCE))
        batch.run(work, count, CPU, cost=1e9, label="solves", grain=grain, schedule="in order")
        return sums

    def _maxima(self, markers: Markers, simulated: Array, covariances: Floats) -> Floats:
        """Single precision is ample for a threshold, and twice as quick."""
        device, xp, traits = self.device, self.device.xp, self.carriers.traits
        maxima = xp.zeros((traits + (traits > 1), self.resamples), np.float32)
        if not self.resamples:
            return to_host(maxima)
        errors = np.sqrt(covariances.diagonal(0, 1, 2))[..., None]
        weights = np.divide(covariances, errors, np.zeros_like(covariances), where=errors > 0)
        weights, errors = (device.put(array, np.float32) for array in (weights, errors))
        simulated = simulated.reshape(markers.animals, -1)

        def of_one_trait(rows: slice) -> None:
            statistics = (markers.block(rows, np.float32) * weights[rows, 0]) @ simulated
            xp.maximum(maxima, xp.abs(statistics, out=statistics).max(axis=0) ** 2, out=maxima)

        def of_several(rows: slice) -> None:
            scores = (markers.block(rows, np.float32) @ simulated).reshape(
                -1, traits, self.resamples
            )
            statistics = weights[rows] @ scores
            joint = (scores * statistics * errors[rows]).sum(axis=1, keepdims=True)
            squares = xp.concatenate([statistics**2, joint], axis=1)
            xp.maximum(maxima, squares.max(axis=0), out=maxima)

        by_blocks(of_one_trait if traits == 1 else of_several, markers, simulated.shape[1], device)
        return to_host(maxima).astype(float)


def _inverses(variances: Floats, limits: Floats) -> Floats:
    """The effects' covariances. A trait gets 0 where the variance is not above its limit."""
    is_tested = (variances.diagonal(0, 1, 2) > limits) & (limits > 0)
    are_tested = is_tested[:, None] & is_tested[..., None]
    padded = np.where(are_tested, variances, np.eye(limits.shape[1]))
    return (1 / padded if limits.shape[1] == 1 else np.linalg.inv(padded)) * are_tested


def _root(projector: Array, device: Device) -> Array:
    """The Cholesky factor of P, which is singular, plus the least ridge that outweighs rounding."""
    diagonal = projector.reshape(-1)[:: len(projector) + 1]
    ridge = 1e-7 * abs(diagonal).mean() + 1e-300
    for _ in range(4):
        diagonal += ridge
        try:
            return KERNELS.on(device).cholesky(projector)
        except np.linalg.LinAlgError:
            ridge *= 30
    raise InputError("the equations are nearly singular, so this needs method='sampled'")
