"""Runs programs over an alignment's patterns on one device."""

from dataclasses import dataclass, replace

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.prediction import Effort
from gpustat.align._kernels.trees import KERNELS, programs
from gpustat.align._kernels.trees.plan import Programs, Results, Sites, Spectra
from gpustat.align._kernels.trees.shapes import Forest
from gpustat.align._trees.patterns import Patterns
from gpustat.align._trees.substitution import Substitution, spectra_of


def step_cost(spectra: Spectra) -> float:
    """The nanoseconds of one step for one pattern."""
    _, categories, states = spectra.eigenvalues.shape
    return categories * states * (states + 8) / 40


def effort_of(
    patterns: Patterns, spectra: Spectra, trees: int, prunings: int, calls: int
) -> Effort:
    """For a job that takes as long as pruning each tree so many times, in `calls` of `run`."""
    cost = 2 * patterns.letters.size * step_cost(spectra) * trees * prunings
    traffic = patterns.letters.nbytes + 60 * len(patterns.names) * trees * calls
    return Effort(cost, trees * len(patterns.weights), traffic, launches=10 * calls)


@dataclass(frozen=True)
class Likelihood:
    patterns: Patterns
    spectra: Spectra
    sites: Sites
    device: Device

    @classmethod
    def of(cls, patterns: Patterns, spectra: Spectra, device: Device) -> "Likelihood":
        tile, anything = KERNELS.on(device).TILE, (1 << len(patterns.states)) - 1
        padding = (0, 0), (0, -len(patterns.weights) % tile)
        letters = np.pad(patterns.letters, padding, constant_values=anything)
        tiles = letters.reshape(len(letters), -1, tile).transpose(1, 0, 2)
        sites = Sites(*device.put_all([tiles, np.pad(patterns.weights[None], padding)]))
        return cls(patterns, spectra, sites, device)

    def under(self, *models: Substitution) -> "Likelihood":
        return replace(self, spectra=spectra_of(models))

    def weighted(self, samples: Floats) -> "Likelihood":
        """With a row of the patterns' weights for each sample."""
        padded = np.pad(samples, ((0, 0), (0, self.sites.weights.shape[1] - samples.shape[1])))
        return replace(self, sites=self.sites._replace(weights=self.device.put(padded, float)))

    def values(self, forest: Forest) -> Floats:
        return self.run(programs.likelihoods(forest), forest.samples)[:, 0]

    def by_pattern(self, forest: Forest, label: str | None = None) -> Floats:
        results = self._run(
            programs.likelihoods(forest), forest.samples, len(forest.samples), label
        )
        return to_host(results.sites)[:, : len(self.patterns.weights)]

    def derivatives(self, forest: Forest) -> tuple[Floats, Floats, Floats]:
        """The log-likelihoods, and for each branch the gradient and the sites' squared scores."""
        sums = self.run(programs.derivatives(forest), forest.samples)
        return split_derivatives(sums, len(forest.samples))

    def run(self, code: Programs, samples: Integers) -> Floats:
        """The two sums of each output."""
        return to_host(self._run(code, samples, 0, None).sums.sum(axis=0))

    def _run(self, code: Programs, samples: Integers, site_rows: int, label: str | None) -> Results:
        kernels, xp, width = KERNELS.on(self.device), self.device.xp, self.sites.weights.shape[1]
        groups = kernels.groups(code, len(self.sites.letters))
        results = Results(xp.zeros((groups, code.outputs, 2)), xp.empty((site_rows, width)))

        def work(chunk: Chunk) -> None:
            kernels.run(code, self.spectra, samples, self.sites, results, chunk)

        tasks = len(samples) * groups
        cost = code.segment_starts[-1] * width * step_cost(self.spectra) / tasks
        scratch = kernels.scratch(code, self.spectra, groups)
        batch.run(work, tasks, self.device, cost=cost, label=label, scratch=scratch)
        return results


def split_derivatives(sums: Floats, problems: int) -> tuple[Floats, Floats, Floats]:
    sums = sums.reshape(problems, -1, 2)
    return sums[:, 0, 0], sums[:, 1:, 0], sums[:, 1:, 1]
