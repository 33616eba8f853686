"""Runs the blocks that a study lacks."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from gpustat._backend import batch, settings
from gpustat._backend.blas import blas_threads
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device, use
from gpustat._backend.progress import progress
from gpustat._backend.threads import stop_if_abandoned
from gpustat._core.checks import whole_number
from gpustat._core.streams import seed_and_key
from gpustat._errors import InputError, warn
from gpustat.study._blocks import Block, Finished, Outcome, Trial, attempt
from gpustat.study._folder import Folder
from gpustat.study._grid import Cell, cells_of
from gpustat.study._manifest import MAX_REPLICATES, Manifest
from gpustat.study._replay import require_same_trial
from gpustat.study._result import StudyResult, assemble

USUAL_BLOCK = 100
MAX_BLOCKS = 10**7
_BLOCK_COST = 1e9  # It is unknown, and so high that a cluster's first pieces are single blocks.
_BLOCKS_IN_A_PIECE = 32


def run(
    trial: Trial,
    grid: Any = None,
    *,
    replicates: int = 1000,
    block: int | None = None,
    rng: Any = None,
    out: Any = None,
    same_trial: bool = False,
    device: str | None = None,
) -> StudyResult:
    """Repeat a trial in every cell of a grid.

    A block's seed depends only on `rng`, its cell's values and its number. So results do not
    depend on order or workers, and more cells or replicates leave the earlier ones as they were.

    Args:
        trial: `trial(rng, size, **cell)` returns a dict of arrays of length `size`.
        grid: A dict of lists, for all their combinations; or a list of cells, each a dict.
        replicates: For each cell.
        block: The `size` of every call. The default is that in `out`, else at most 100.
        rng: Whatever `numpy.random.default_rng` takes. The default is the seed in `out`, if any.
        out: A folder for the finished blocks. The same call resumes from them, after running a few
            again to see that the trial still gives their results.
        same_trial: Skip that check, and vouch that the trial's results belong with those in `out`.
        device: The default for the trial's own calls.
    """
    cells, replicates = cells_of(grid), whole_number(replicates, "replicates", 1, MAX_REPLICATES)
    size = None if block is None else whole_number(block, "block", 1, MAX_REPLICATES)
    seed = seed_and_key(rng)[0]
    _require_callable(trial, cells)
    folder = None if out is None else Folder(out)
    with (
        settings.config(device=device),
        use(None) as chosen,  # With no effort, so that each of the trial's calls weighs its job.
        folder.locked() if folder else nullcontext(),
    ):
        manifest = Manifest(_name(trial), seed, size or min(replicates, USUAL_BLOCK))
        if folder and (stored := folder.manifest()):
            _require_same(folder, "seed", stored.seed, None if rng is None else seed)
            _require_same(folder, "block size", stored.block, size)
            manifest = stored
        _require_capacity(len(cells), replicates, manifest.block)
        manifest.include(cells, replicates)
        design = replace(manifest, cells={cell.key: (cell, replicates) for cell in cells})
        outcomes = folder.outcomes(design.all_blocks()) if folder else {}

        def store(attempted: tuple[Block, Outcome]) -> None:
            outcomes[attempted[0].key] = attempted[1]
            if folder:
                folder.store(*attempted)

        pending = _pending(design, outcomes)
        if folder:
            if not same_trial and (finished := folder.finished(manifest.all_blocks())):
                growing = {block.cell.key for block in pending}
                require_same_trial(folder, finished, growing, partial(_outcomes, trial, chosen))
            folder.write_manifest(manifest)
        _attempt_all(trial, pending, chosen, store)
    result = assemble(design, outcomes)
    if result.failures:
        warn(
            f"{len(result.failures):,} of {len(outcomes):,} blocks failed, and .failures has their "
            f"tracebacks; the first is {result.failures[0]}"
        )
    return result


def load(folder: Any) -> StudyResult:
    """The results in a study's folder, without its trial. It may be unfinished, or running."""
    folder = Folder(folder)
    if not (manifest := folder.manifest()):
        raise InputError(f"{folder.path} holds no study: it has no manifest.json")
    _require_capacity(1, sum(count for _, count in manifest.cells.values()), manifest.block)
    return assemble(manifest, folder.outcomes(manifest.all_blocks()))


def _name(trial: Trial) -> str:
    named = trial.func if isinstance(trial, partial) else trial
    return getattr(named, "__name__", type(named).__name__)


def _require_callable(trial: Trial, cells: list[Cell]) -> None:
    for names in {tuple(cell.values) for cell in cells}:
        try:
            inspect.signature(trial, follow_wrapped=False).bind(0, 0, **dict.fromkeys(names))
        except TypeError as error:
            call = ", ".join(["rng", "size", *(f"{name}=..." for name in names)])
            raise InputError(f"the trial cannot be called as trial({call}): {error}") from None


def _require_capacity(cells: int, replicates: int, size: int) -> None:
    if (blocks := cells * -(-replicates // size)) > MAX_BLOCKS:
        raise InputError(
            f"the study has {blocks:,} blocks, but the limit is {MAX_BLOCKS:,}; make block larger"
        )
    CPU.require(8 * blocks * size, "each column of the results", "lower replicates or block")


def _require_same(folder: Folder, what: str, stored: int, given: int | None) -> None:
    if given not in (None, stored):
        raise InputError(
            f"the study in {folder.path} has the {what} {stored}, not {given}; pass that, or "
            "choose another folder"
        )


def _pending(design: Manifest, outcomes: dict[tuple[str, int], Outcome]) -> list[Block]:
    """The blocks left to run. Cells alternate, so an unfinished study has some of each."""
    pending = (b for b in design.all_blocks() if not isinstance(outcomes.get(b.key), Finished))
    return sorted(pending, key=lambda block: block.number)


def _outcomes(trial: Trial, device: Device, blocks: list[Block]) -> list[tuple[Block, Outcome]]:
    outcomes: list[tuple[Block, Outcome]] = []
    _attempt_all(trial, blocks, device, outcomes.append)
    return outcomes


def _attempt_all(
    trial: Trial, blocks: list[Block], device: Device, store: Callable[[Any], None]
) -> None:
    def work(_: Chunk, piece: list[Block]) -> Iterator[tuple[Block, Outcome]]:
        with progress("study blocks", len(piece)) as advance:
            for block in piece:
                stop_if_abandoned()
                with settings.config(progress=False), blas_threads():
                    outcome = attempt(trial, block, device.name)
                yield block, outcome
                advance(1)

    batch.run(
        work,
        len(blocks),
        device,
        cost=_BLOCK_COST,
        label="study blocks",
        inputs=[blocks],
        collect=store,
        max_size=_BLOCKS_IN_A_PIECE,
        schedule="whole",
        distribute=True,
    )
