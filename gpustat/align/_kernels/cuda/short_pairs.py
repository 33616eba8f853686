"""Short pairs of DNA, two to a thread: in bands that their scores prove, and then whole."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import batch, transfers
from gpustat._backend.arrays import Array, Integers
from gpustat._backend.batch import OnDevice
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import Kernel, blocks_for
from gpustat._backend.device import Device
from gpustat.align._kernels.cuda import memory
from gpustat.align._kernels.cuda.memory import code_type, upload
from gpustat.align._kernels.paths import OpLog
from gpustat.align._kernels.plan import CELL_COST, GLOBAL, LOCAL, AlignmentPlan, PairList
from gpustat.align._sequences.packed import Sequences

THREADS, BATCH, SLACK, UNKNOWN = 128, 8, 64, 4  # As in the kernel, like the next line.
MAX_STEP, MAX_CELL = 127, 10_000
MIN_PAIRS = 32  # Fewer finish sooner with a team of lanes each.
MAX_PAIRS = 2**21  # In one launch, so that its operations can be counted in 32 bits.
MAX_BANDED_ROWS, MAX_WHOLE_ROWS, MAX_COLUMNS = 1016, 512, 1024
MAX_SCRATCH_BYTES = 2**33
MULTIPROCESSORS = 132  # An H100's. Fewer only make some blocks wait their turn.
OPS_PER_PAIR = 48  # A first guess, which a second run corrects if it has to.


class Stage(NamedTuple):
    """The kernel's template. Each stage takes the pairs that the last did not prove."""

    width: int
    is_banded: bool
    is_local: bool
    blocks: int  # On a multiprocessor.


NARROW, WIDE = Stage(16, True, False, 4), Stage(32, True, False, 2)
WHOLE, WHOLE_LOCAL = Stage(24, False, False, 3), Stage(16, False, True, 3)


class Launch(NamedTuple):
    stage: Stage
    blocks: int
    thread_words: int
    max_rows: int
    max_columns: int


def align(
    plan: AlignmentPlan, pairs: PairList, records: NDArray[Any], log: OpLog | None, device: Device
) -> Integers:
    """Returns the pairs that are too large or empty, or all if the scoring does not suit."""
    scores = plan.match_and_mismatch() if pairs.size >= MIN_PAIRS else None
    bases = scores and _bases_by_code(plan)
    if not (scores and bases and (launches := _launches(plan, pairs, *scores, device))):
        return np.arange(pairs.size)
    sides = plan.queries, plan.targets
    query_starts, target_starts = (upload(side, device)[1] for side in sides)
    left_over, xp = [], device.xp

    def run(numbers: list[Array], paths: Array, ops: Array | None) -> tuple[Array, list[int]]:
        """Returns the last stage's list, the length of each list, and then that of `ops`."""
        counts = np.zeros(len(launches) + 2, np.uint32)
        counts[0] = count = len(paths)
        counts, listed = device.put(counts), None
        queries, targets = (_bases(*side, device) for side in zip(sides, bases, strict=True))
        scratch = xp.empty(max(THREADS * at.blocks * at.thread_words for at in launches), np.uint32)
        for k, (stage, blocks, *layout) in enumerate(launches):
            unproven = xp.empty(count, np.int32)
            Kernel("align/short_pairs.cu", "align_short_pairs", stage, memory.MACROS).launch(
                blocks,
                THREADS,
                *(queries, query_starts, numbers[0], targets, target_starts, numbers[1]),
                *(*plan.rules, *scores, listed, counts[k : k + 1], unproven, counts[k + 1 : k + 2]),
                *(scratch, *layout, paths, ops, log.size if log else 0),
                *(0 if ops is None else len(ops), counts[-1:]),
            )
            listed = unproven
        return listed, counts.get().tolist()

    def work(chunk: Chunk, *numbers: Array) -> None:
        out = records[chunk.rows].view(np.int32).reshape(chunk.size, -1)
        paths = xp.empty(out.shape, np.int32)
        ops = None if log is None else xp.empty(OPS_PER_PAIR * chunk.size, np.uint32)
        unproven, counts = run(list(numbers), paths, ops)
        if ops is not None and counts[-1] > len(ops):
            unproven, counts = run(list(numbers), paths, ops := xp.empty(counts[-1], np.uint32))
        rest, found = np.empty(counts[-2], np.int32), np.empty(counts[-1], np.uint32)
        copies: list[tuple[Any, Array]] = [(out, paths), (rest, unproven[: len(rest)])]
        copies += [] if ops is None else [(found, ops[: len(found)])]
        transfers.download(transfers.Pair(*copy) for copy in copies)
        left_over.append(chunk.start + np.sort(rest))
        if log:
            log.add(found)

    batch.run(
        work,
        pairs.size,
        device,
        cost=CELL_COST * min(pairs.cells / pairs.size, MAX_WHOLE_ROWS * MAX_COLUMNS),
        label="alignment",
        inputs=[OnDevice(pairs.queries), OnDevice(pairs.targets)],
        scratch=2 * (records.itemsize + 4 * OPS_PER_PAIR),
        max_size=MAX_PAIRS,
    )
    return np.concatenate(left_over)


def _bases_by_code(plan: AlignmentPlan) -> list[Integers] | None:
    """For the queries and the targets. None if they have more than four letters in common."""
    kinds = plan.query_kinds, plan.target_kinds
    shared = {*kinds[0][plan.queries._used].tolist()} & {*kinds[1][plan.targets._used].tolist()}
    if len(shared) > UNKNOWN:
        return None
    bases = {kind: base for base, kind in enumerate(sorted(shared))}
    return [np.array([bases.get(k, UNKNOWN) for k in side.tolist()], np.uint8) for side in kinds]


def _launches(
    plan: AlignmentPlan, pairs: PairList, match: int, mismatch: int, device: Device
) -> list[Launch]:
    """No launches if the scores exceed the kernel's bytes, or its scratch the memory."""
    mode, gap_open, gap_extend = plan.rules
    letters = (MAX_CELL - 1 - 2 * gap_open) // max(match, -mismatch, gap_extend, 1) - 2 * SLACK
    if max(match - mismatch, match + gap_open + 2 * gap_extend) > MAX_STEP or letters < 2:
        return []
    stages = {GLOBAL: (NARROW, WIDE, WHOLE), LOCAL: (WHOLE_LOCAL,)}.get(mode, (WHOLE,))
    launches, max_words = [], min(device.budget() // 2, MAX_SCRATCH_BYTES) // 4
    for stage in stages:
        rows = min(pairs.max_rows, MAX_BANDED_ROWS if stage.is_banded else MAX_WHOLE_ROWS)
        rows = min(rows, letters // 2)
        columns = min(pairs.max_columns, MAX_COLUMNS, letters - rows)
        slots = stage.width * (1 if stage.is_banded else blocks_for(columns, stage.width))
        padded_rows = blocks_for(rows, BATCH) * BATCH
        words = padded_rows // 2 * slots + 3 * padded_rows * (not stage.is_banded) + 2 * rows + 1
        blocks = min(stage.blocks * MULTIPROCESSORS, blocks_for(pairs.size, 2 * THREADS))
        if blocks := min(blocks, max_words // (THREADS * words)):
            launches.append(Launch(stage, blocks, words, rows, columns))
    return launches


def _bases(sequences: Sequences, base_of_code: Integers, device: Device) -> Array:
    def make() -> Array:
        count = len(sequences._codes)
        words = device.xp.empty(2 * blocks_for(count + 2 * SLACK, 8), np.uint32)
        Kernel("align/short_pairs.cu", "make_bases", (code_type(sequences),)).launch(
            min(blocks_for(len(words), 256), 2**16),
            256,
            *(upload(sequences, device)[0], count, device.put(base_of_code), words, len(words)),
        )
        return words

    return sequences._resident.get(device, ("bases", base_of_code.tobytes()), make)
