"""What the CPU's and the GPU's particle kernels have in common."""

from typing import Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.trace import Program
from gpustat._backend.twins import Twins
from gpustat.kalman._kernels.particles import cpu, cuda
from gpustat.kalman._kernels.particles.cloud import Chains, Functions, Problem, Settings


class Kernels(Protocol):
    def filter_particles(
        self, functions: Functions, problem: Problem, settings: Settings, workers: int, chunk: Chunk
    ) -> None:
        """Run every series to its end. On a CPU, that many threads share each step."""

    def sample_chains(
        self,
        functions: Functions,
        prior: Program,
        problem: Problem,
        settings: Settings,
        chains: Chains,
        burn_in: int,
    ) -> None:
        """Fill the draws. `prior` gives the values and the log-prior at a point."""

    def simulate_series(
        self,
        functions: Functions,
        constants: Array,
        inputs: Array,
        key: int,
        states: Array,
        y: Array,
        chunk: Chunk,
    ) -> None:
        """Draw `states` and `y`, which are (series, time, ...)."""


KERNELS = Twins[Kernels](cpu, cuda)
