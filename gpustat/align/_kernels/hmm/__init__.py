"""The kernels of profile HMMs, and the interface that the CPU and the GPU both provide."""

from typing import Any, Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.device import Device
from gpustat._backend.twins import Twins
from gpustat.align._kernels.hmm import cpu, cuda
from gpustat.align._kernels.hmm.tables import DomainTables, FilterLimits, FilterTables, Striped
from gpustat.align._kernels.hmm.work import Work


class Kernels(Protocol):
    """All arrays are on the device. `results` has a row for each task of the `work`.

    Nats are those of the model against letters drawn from the background, before the null model's
    length is charged.
    """

    def lanes(self, dtype: Any) -> int:
        """The lanes that share a row of this type."""

    def put_tables(self, tables: tuple[Any, ...], device: Device) -> list[Array]:
        """Copies that the kernels read at full speed."""

    def score(self, work: Work, tables: Striped, is_viterbi: bool, results: Array) -> None:
        """The nats of Forward or Viterbi, in double precision."""

    def run_filters(
        self, work: Work, tables: FilterTables, limits: FilterLimits, results: Array
    ) -> None:
        """How many of the MSV, bias and Viterbi filters a target passes; the nats of the null
        model that they ended with; and its last filter's nats over the plain null model."""

    def decode(
        self, work: Work, tables: DomainTables, posteriors: Array, limits: Array, results: Array
    ) -> None:
        """Forward's nats. If they reach the task's limit, also the probabilities that a hit begins
        and that one ends at each letter."""

    def sample(self, work: Work, tables: DomainTables, null2: Array, segments: Array) -> None:
        """Draw paths through regions. Each hit adds its null2 odds less 1 to its letters, and
        fills a segment with the start and end of its letters and of its nodes."""

    def align(self, work: Work, tables: DomainTables, paths: Array, results: Array) -> None:
        """Score envelopes as one hit each: the nats, those of null2, and the expected accuracy.

        The path of the highest expected accuracy gives a matched letter its node, counted from 1,
        and an inserted one minus the node before it. The other letters keep their 0.
        """


KERNELS = Twins[Kernels](cpu, cuda)
