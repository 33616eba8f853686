"""Inverts the observations' dense covariance V, on either device, so that K needs no inverse."""

from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Floats, Integers, to_host
from gpustat._backend.blas import blas_threads
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device, use
from gpustat.mixed._equations.components import Component, RandomTerm
from gpustat.mixed._equations.covariances import covariance_times
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._kernels.cholesky import NotPositiveDefinite
from gpustat.mixed._kernels.genotypes.twins import KERNELS
from gpustat.mixed._solvers.factored import Factored

LEVELS_AT_ONCE = 1024


class _Block(NamedTuple):
    """The derivative of V[region] by G[a, b]. Its transpose is the derivative by G[b, a]."""

    a: int
    b: int
    region: tuple[Any, Any]
    values: Array


class _Layout:
    """All that does not depend on the variances. Observations go trait by trait here."""

    def __init__(self, equations: Equations, device: Device) -> None:
        traits, records = np.nonzero(equations.records.observed.T)
        self.observations = records * equations.trait_count + traits
        ends = np.searchsorted(traits, np.arange(equations.trait_count + 1)).tolist()
        self.of_trait = list(map(slice, ends, ends[1:]))
        self.fixed = np.flatnonzero(equations.is_unknown[: equations.fixed_size])
        self.design = device.put(equations.design[self.observations][:, self.fixed].toarray())
        self.blocks = {
            component.name: self._blocks(component, device) for component in equations.components
        }

    def loadings(self, component: Component) -> tuple[Integers, list[sparse.csr_array]]:
        """The recorded levels, and each effect's design for them in its trait's observations."""
        design, k = component.on_levels[self.observations], component.k
        levels = np.unique(design.indices // k)
        pairs = enumerate(component.traits)
        return levels, [design[self.of_trait[trait]][:, levels * k + a] for a, trait in pairs]

    def _blocks(self, component: Component, device: Device) -> list[_Block]:
        (levels, designs), relation, blocks = self.loadings(component), component.relation, []
        if relation.is_independent:
            related = sparse.diags_array(relation.variances[levels], format="csr")
        else:
            related = relation.covariances(levels, levels, device)
        for a, b in combinations_with_replacement(range(component.k), 2):
            values = _sandwich(designs[a], related, designs[b])
            region: Any = self.of_trait[component.traits[a]], self.of_trait[component.traits[b]]
            if relation.is_independent:
                entries = values.tocoo()
                pairs = zip(entries.coords, region, strict=True)
                region = tuple(device.put(i + span.start) for i, span in pairs)
                values = entries.data
            blocks.append(_Block(a, b, region, device.put(values)))
        return blocks


@dataclass(eq=False)
class ByRecords(Factored):
    def __post_init__(self) -> None:
        equations, device = self.equations, self.device
        build = partial(_Layout, equations, device)
        layout = self._layout = equations.resident.get(device, "dense", build)
        self._blocks = layout.blocks if self.weights is None else self._reweighted(self.weights)
        with blas_threads():
            inverse, self._log_determinant = KERNELS.on(device).invert(self._dense())
            if np.isnan(self._log_determinant):
                raise NotPositiveDefinite
            if self.random_only:
                self._projector = self._traced = inverse
                self._estimator = device.xp.zeros(layout.design.shape[::-1])
                return
            weighted = inverse @ layout.design
            normal = to_host(layout.design.T @ weighted)
            self._fixed_covariance, of_fixed = _invert_unless_singular(normal)
            self._estimator = device.put(self._fixed_covariance) @ weighted.T
            self._projector = weighted @ -self._estimator
        self._projector += inverse
        self._traced = self._projector if self.restricted else inverse
        self._log_determinant += self.restricted * of_fixed

    def projected(self, y: Floats) -> Floats:
        projected = np.zeros(y.shape)
        projected[self._layout.observations] = self._apply(self._projector, y)
        return projected

    def unknowns(self, y: Floats) -> Floats:
        fixed, projected = np.zeros((self.equations.fixed_size, 1)), self.projected(y)
        fixed[self._layout.fixed] = self._apply(self._estimator, y)
        return np.vstack(
            [fixed, *(self._predictions(t, projected) for t in self.equations.in_order)]
        )

    def log_determinant(self) -> float:
        return self._log_determinant

    def traces(self, component: Component) -> Floats:
        traces = np.empty((component.k, component.k))
        for a, b, region, values in self._blocks[component.name]:
            traces[a, b] = traces[b, a] = float(self._traced[region].ravel() @ values.ravel())
        return traces

    def fitted_variances(self) -> Floats:
        """P = inverse(R) - inverse(R) W inverse(C) W' inverse(R)."""
        weights = self.equations.records.weights if self.weights is None else self.weights
        residual = np.empty(len(weights))
        for component in self.equations.classes:
            residual[component.members] = self.variances.matrices[component.name].item()
        residual /= weights
        return residual * (1 - residual * to_host(self._projector.diagonal().copy()))

    def fixed_variances(self, contrasts: sparse.csr_array) -> Floats:
        estimable = contrasts[:, self._layout.fixed]
        return estimable.multiply(estimable @ self._fixed_covariance).sum(axis=1)

    def estimators(self, contrasts: Floats) -> tuple[Floats, Floats]:
        equations, fixed, matrices = self.equations, self._layout.fixed, self.variances.matrices

        def with_priors(columns: Floats) -> Floats:
            x = np.zeros(columns.shape)
            for term in equations.terms:
                rows = equations.unknowns[term.name]
                x[rows] = covariance_times(term, matrices[term.name], columns[rows], self.device)
            return x

        shared = equations.design @ with_priors(contrasts)  # Their covariance with the records.
        weights = self.projected(shared)
        with use(self.device.name) as device, blas_threads():
            of_fixed = self._estimator.T @ device.put(contrasts[fixed])
            weights[self._layout.observations] += to_host(of_fixed)
        x = with_priors(contrasts - equations.design.T @ weights)
        x[fixed] = self._fixed_covariance @ contrasts[fixed] - self._apply(self._estimator, shared)
        return x, weights

    def pev(self, term: RandomTerm) -> Floats:
        """The prior variance less c' P c, where c is the effect's covariance with the records."""
        (recorded, designs), basis = self._layout.loadings(term), self.variances.basis(term)
        shared, count = self.variances.matrices[term.name] @ basis.T, len(term.levels)
        pev = np.outer(term.relation.variances, (basis @ shared).diagonal())

        def work(chunk: Chunk) -> None:
            related = term.relation.covariances(recorded, np.arange(count)[chunk.rows], device)
            for effect in range(term.k):
                covariances = np.zeros((len(self._projector), chunk.size))
                for design, trait, weight in zip(
                    designs, term.traits, shared[:, effect], strict=True
                ):
                    covariances[self._layout.of_trait[trait]] += (weight * design) @ related
                on_device = device.put(covariances)
                pev[chunk.rows, effect] -= to_host(
                    (on_device * (self._projector @ on_device)).sum(axis=0)
                )

        with use(self.device.name) as device, blas_threads():
            batch.run(
                work, count, CPU, cost=1e9, label="PEV", grain=LEVELS_AT_ONCE, schedule="in order"
            )
        return pev.clip(0)

    def pev_flops(self, term: RandomTerm) -> float:
        size, levels = len(self._projector), len(term.levels)
        return size**2 * levels * term.k / 2 + term.relation.flops_for(min(size, levels), levels)

    def _reweighted(self, weights: Floats) -> dict[str, list[_Block]]:
        equations, blocks = self.equations, self._layout.blocks
        records = self._layout.observations // equations.trait_count
        ratios = self.device.put((equations.records.weights / weights)[records])
        return blocks | {
            residual.name: [
                block._replace(values=block.values * ratios[block.region[0]])
                for block in blocks[residual.name]
            ]
            for residual in equations.classes
        }

    def _dense(self) -> Array:
        covariance = self.device.xp.zeros((len(self._layout.observations),) * 2)
        for name, blocks in self._blocks.items():
            for a, b, region, values in blocks:
                added = float(self.variances.matrices[name][a, b]) * values
                covariance[region] += added
                if a != b:
                    covariance[region[::-1]] += added.T
        return covariance

    def _apply(self, matrix: Array, y: Floats) -> Floats:
        with use(self.device.name) as device, blas_threads():
            return to_host(matrix @ device.put(y[self._layout.observations]))


def _sandwich(left: sparse.csr_array, related: Any, right: sparse.csr_array) -> Any:
    """left @ related @ right', which takes no work if each level has one record, in order."""
    count = related.shape[0]
    if left is right and left.shape[0] == left.nnz == count and (left.diagonal() == 1).all():
        return related
    return left @ (right @ related).T


def _invert_unless_singular(normal: Floats) -> tuple[Floats, float]:
    """The inverse and log determinant of X' inverse(V) X."""
    try:
        root = np.linalg.cholesky(normal)
    except np.linalg.LinAlgError:
        raise NotPositiveDefinite from None
    if (root.diagonal() ** 2 < 1e-13 * normal.diagonal()).any():
        raise NotPositiveDefinite
    return linalg.cho_solve((root, True), np.eye(len(root))), 2 * np.log(root.diagonal()).sum()
