"""Runs each kernel of one model over some targets, and brings its results to the host."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Floats, Integers, to_host
from gpustat._backend.batch import OnDevice
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device
from gpustat.align._kernels.cuda.memory import upload
from gpustat.align._kernels.hmm import KERNELS, tables
from gpustat.align._kernels.hmm.tables import (
    CAPACITY,
    LENGTH,
    OFFSET,
    RECORD,
    SAMPLES,
    SLOT,
    START,
    TARGET_LENGTH,
    TASK,
    DomainTables,
    FilterLimits,
    FilterTables,
    Profile,
    Striped,
)
from gpustat.align._kernels.hmm.work import Work
from gpustat.align._sequences.letters import LETTERS
from gpustat.align._sequences.packed import Sequences

# Nanoseconds on one core for a cell of the matrix. A row costs as much as ROW_NODES more of them.
FILTER_COST, FORWARD_COST, ROW_NODES = 0.02, 0.4, 50
SAMPLING_NODES = 5000  # Likewise for all the paths that are drawn through a row.


class Stages:
    def __init__(self, profile: Profile, targets: Sequences, device: Device) -> None:
        self.profile, self.targets, self.device = profile, targets, device
        self.kernels, self.nodes = KERNELS.on(device), len(profile.odds)
        self.codes = upload(targets, device)[0]

    def tasks(self, numbers: Integers, starts: Any = 0, ends: Any = None) -> Integers:
        """For these parts of the numbered targets, or for the whole of each."""
        tasks = np.zeros((len(numbers), TASK), np.int64)
        tasks[:, START] = self.targets._starts[numbers] + starts
        tasks[:, TARGET_LENGTH] = lengths = self.targets.lengths[numbers]
        tasks[:, LENGTH] = (lengths if ends is None else ends) - starts
        tasks[:, OFFSET] = np.cumsum(tasks[:, LENGTH]) - tasks[:, LENGTH]
        return tasks

    def score(self, numbers: Integers, is_viterbi: bool, label: str | None = None) -> Floats:
        lanes, tasks = self.kernels.lanes(np.float64), self.tasks(numbers)
        model = Striped(*self._put(tables.striped(self.profile.odds, self.profile.moves, lanes)))
        self._run(
            lambda work, out: self.kernels.score(work, model, is_viterbi, out),
            tasks,
            2 * FORWARD_COST * (self.nodes + ROW_NODES) * tasks[:, LENGTH],
            (self._row_size(np.float64), np.float64),
            outputs=[nats := np.empty(len(tasks))],
            label=label,
        )
        return nats

    def run_filters(
        self, msv: float, msv_alone: float, viterbi: float, corrects_bias: bool
    ) -> tuple[Integers, NDArray[np.float32]]:
        """The numbers of the targets that are not empty, and the kernel's results for them."""
        targets, device, lanes = self.targets, self.device, self.kernels.lanes
        numbers = targets._resident.get(CPU, ("HMM order", device.is_gpu), self._order)
        tasks = targets._resident.get(device, "HMM tasks", lambda: device.put(self.tasks(numbers)))
        on_host = tables.filter_tables(self.profile, lanes(np.int8), lanes(np.int16))
        best_score = max(int(on_host.gapless.max()), 0)
        limits = FilterLimits(msv, msv_alone, viterbi, corrects_bias, self.nodes, best_score)
        model = FilterTables(*self._put(on_host))
        cell_cost = FILTER_COST if msv > -np.inf else FORWARD_COST / 2
        self._run(
            lambda work, out: self.kernels.run_filters(work, model, limits, out),
            tasks,
            cell_cost * (self.nodes + ROW_NODES) * targets.lengths[numbers],
            (self._row_size(np.int16), np.int32),
            outputs=[results := np.empty((len(numbers), 3), np.float32)],
        )
        return numbers, results

    def decode(self, tasks: Integers, limits: Floats) -> tuple[Floats, NDArray[np.float32]]:
        model, lengths = self._domain_tables, tasks[:, LENGTH]
        posteriors = self.device.xp.zeros((int(lengths.sum()), 2), np.float32)
        self._run(
            lambda work, limit, out: self.kernels.decode(work, model, posteriors, limit, out),
            tasks,
            2 * FORWARD_COST * (self.nodes + ROW_NODES) * lengths,
            (self._row_size(np.float32) + 2 * RECORD * (lengths + 1), np.float32),
            inputs=[limits],
            outputs=[nats := np.empty(len(tasks))],
        )
        return nats, to_host(posteriors)

    def sample(self, tasks: Integers, capacities: Integers) -> tuple[Integers, Integers]:
        """It fills in the tasks' slots. `capacities` are the most hits to keep of one path."""
        model, lengths, xp = self._domain_tables, tasks[:, LENGTH], self.device.xp
        tasks[:, CAPACITY], tasks[:, SLOT] = (
            capacities,
            SAMPLES * (capacities.cumsum() - capacities),
        )
        null2 = xp.zeros(int(lengths.sum()), np.int32)
        segments = xp.zeros((SAMPLES * int(capacities.sum()), 4), np.int32)
        self._run(
            lambda work: self.kernels.sample(work, model, null2, segments),
            tasks,
            FORWARD_COST * (2 * self.nodes + SAMPLING_NODES) * lengths,
            ((self._row_size(np.float32) + RECORD) * (lengths + 1), np.float32),
        )
        return to_host(null2), to_host(segments)

    def align(self, tasks: Integers) -> tuple[Floats, Integers]:
        model, lengths = self._domain_tables, tasks[:, LENGTH]
        paths = self.device.xp.zeros(int(lengths.sum()), np.int32)
        self._run(
            lambda work, out: self.kernels.align(work, model, paths, out),
            tasks,
            3 * FORWARD_COST * (self.nodes + ROW_NODES) * lengths,
            ((self._row_size(np.float32) + RECORD) * (lengths + 4), np.float32),
            outputs=[results := np.empty((len(tasks), 3))],
        )
        return results, to_host(paths)

    def _order(self) -> Integers:
        """A GPU must start on the longest targets, and a CPU reads memory fastest in order."""
        targets = self.targets
        return targets._longest_first() if self.device.is_gpu else np.flatnonzero(targets.lengths)

    @cached_property
    def _domain_tables(self) -> DomainTables:
        on_host = tables.domain_tables(self.profile, self.kernels.lanes(np.float32))
        return DomainTables(*self._put(on_host))

    def _put(self, on_host: tuple[Any, ...]) -> list[Array]:
        return self.kernels.put_tables(on_host, self.device)

    def _row_size(self, dtype: Any) -> int:
        return tables.row_size(self.nodes, self.kernels.lanes(dtype))

    def _run(
        self,
        launch: Callable[..., None],
        tasks: Array,
        cost: NDArray[Any],
        scratch: tuple[Any, Any],
        inputs: Sequence[Array] = (),
        outputs: Sequence[Array] = (),
        label: str | None = None,
    ) -> None:
        """`scratch` is the numbers that each task needs, or that all do, and their type."""
        sizes, dtype = scratch

        def work(chunk: Chunk, tasks: Array, *arrays: Array) -> None:
            size = sizes if isinstance(sizes, int) else int(sizes[chunk.rows].max())
            launch(Work(self.codes, tasks, size, chunk.cancelled, self.device), *arrays)

        batch.run(
            work,
            len(tasks),
            self.device,
            cost=cost,
            label=label,
            inputs=[*map(OnDevice, [tasks, *inputs])],
            outputs=[*map(OnDevice, outputs)],
            scratch=np.max(sizes, initial=0) * np.dtype(dtype).itemsize,
        )


def as_letters(targets: Sequences) -> Sequences:
    """The kernels' tables are by the codes of `LETTERS`, which lists of symbols do not have."""
    if targets.alphabet == LETTERS:
        return targets
    codes = np.array([LETTERS.find(str(symbol).upper()) for symbol in targets.alphabet], np.uint8)
    recoded = Sequences._of_codes(codes[targets._codes], targets.lengths, LETTERS, targets.names)
    recoded.descriptions = targets.descriptions
    return recoded


def null_nats(lengths: Integers) -> Floats:
    """The null model draws a target's length from a geometric distribution with that mean."""
    nats: Floats = -np.log1p(lengths) - lengths * np.log1p(1 / lengths)
    return nats
