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
from gpustat._core.types import DeviceChoice, FilePath, Seed
from gpustat._errors import InputError, warn
from gpustat.study._blocks import Block, Finished, Outcome, Trial, attempt
from gpustat.study._folder import Folder
from gpustat.study._grid import Cell, Grid, cells_of
from gpustat.study._manifest import MAX_REPLICATES, Manifest
from gpustat.study._replay import require_same_trial
from gpustat.study._result import StudyResult, assemble

USUAL_BLOCK = 100
MAX_BLOCKS = 10**7
_BLOCK_COST = 1e9  # It is unknown, and so high that a cluster's first pieces are single blocks.
_BLOCKS_IN_A_PIECE = 32


def run(
    trial: Trial,
    grid: Grid = None,
    *,
    replicates: int = 1000,
    block: int | None = None,
    rng: Seed = None,
    out: FilePath | None = None,
    same_trial: bool = False,
    device: DeviceChoice = None,
) -> StudyResult:
    """Repeat a trial in every cell of a grid of conditions.

    The trial is called for a block of replicates at a time. A block's seed depends only on `rng`,
    the values of its cell and its number. So the results do not depend on order or workers, and
    more cells or replicates leave the earlier ones as they were.

    Parameters
    ----------
    trial : callable
        ``trial(rng, size, **cell)`` returns a dict of arrays of length `size`, which hold numbers,
        booleans or text. It must take all its randomness from the NumPy Generator `rng`.
    grid : dict of lists, list of dicts or pandas.DataFrame, optional
        A dict gives all combinations of its values. A list or a frame gives the cells one by one.
        Values are numbers, text, booleans, None, or tuples of them.
    replicates : int
        The number of replicates in each cell.
    block : int, optional
        The `size` of every call. The default is the one in `out`, and otherwise at most 100.
    rng : int or numpy.random.Generator, optional
        The seed. The default is the one in `out`, and otherwise a new one.
    out : str or path, optional
        A folder for the finished blocks. The same call resumes from them, after it has replayed a
        few to see that the trial still gives their results.
    same_trial : bool
        Skip that replay, and vouch that the trial's results belong with those in `out`.
    device : str, optional
        The default device for the calls that the trial makes.

    Returns
    -------
    StudyResult
        The replicates, and any blocks that failed.

    Notes
    -----
    The replay takes one block from each cell that is to grow, and from other cells until it has 20.
    It goes on to a tenth of the stored blocks, but stops at about 100 replicates of each cell once
    it has taken a few seconds.

    Real numbers must agree to six digits, or four in float32, which allows for another processor's
    rounding. Those that vary only in later digits must agree more closely. Whole numbers, booleans
    and text must be equal.

    A block that differs is run once more. An output that differs even between those two runs, such
    as a timing, is ignored. But the study is refused if that output is an `estimate`, `pvalue`,
    `low` or `high`, or if only constants are left to compare.

    Examples
    --------
    >>> from gpustat import study
    >>> def trial(rng, size, n):
    ...     return {"estimate": rng.normal(size=(size, n)).mean(axis=1)}
    >>> result = study.run(trial, {"n": [4, 100]}, rng=1)
    >>> result.summary(truth=0)["rmse"].round(1).tolist()
    [0.5, 0.1]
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


def load(folder: FilePath) -> StudyResult:
    """Read the results in a study's folder, without its trial.

    Parameters
    ----------
    folder : str or path
        The `out` of a study, which may be unfinished or still running.

    Returns
    -------
    StudyResult
        Every cell that has been run in that folder.

    Examples
    --------
    >>> from gpustat import study
    >>> _ = study.run(lambda rng, size: {"u": rng.random(size)}, replicates=200, out="uniform")
    >>> len(study.load("uniform").to_frame())
    200
    """
    stored = Folder(folder)
    if not (manifest := stored.manifest()):
        raise InputError(f"{stored.path} holds no study: it has no manifest.json")
    _require_capacity(1, sum(count for _, count in manifest.cells.values()), manifest.block)
    return assemble(manifest, stored.outcomes(manifest.all_blocks()))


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
