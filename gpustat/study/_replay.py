"""Whether a trial is still the one that filled a folder, judged by running stored blocks again."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustat._errors import InputError
from gpustat.study._blocks import Block, Columns, Failure, Finished, Outcome
from gpustat.study._folder import Folder
from gpustat.study._summary import ROLES

Attempt: TypeAlias = Callable[[list[Block]], Iterable[tuple[Block, Outcome]]]

# The replay takes a block from each of this many cells, or a tenth of the blocks if that is more.
MIN_CELLS, MAX_SHARE = 20, 0.1
ENOUGH_REPLICATES = 100  # Of one cell. A few outputs of 0 or 1 would agree by chance.
SPARE_SECONDS = 2.0  # For replaying more than that, since a rare event needs many replicates.
# Other processors round differently, which an iterative fit magnifies.
TOLERANCE, SINGLE_TOLERANCE = 1e-6, 1e-4
_SPREAD_SHARE = 0.01  # A change of more than this share of an output's range is no rounding.


def require_same_trial(
    folder: Folder, stored: list[Block], growing: set[str], attempt: Attempt
) -> None:
    """Refuse a trial that no longer gives the results of the `stored` blocks.

    `growing` has the keys of the cells that are to get more blocks.
    An output that differs even between two replays, such as a timing, says nothing of the trial.
    """
    originals: dict[Any, Any] = {}
    first: dict[Block, Finished] = {}
    for blocks in _batches(stored, growing):
        originals |= folder.outcomes(blocks)
        first |= _replay(folder, blocks, attempt)
    changes = {
        block: names
        for block in first
        if (names := _differing(originals[block.key].columns, first[block].columns))
    }
    if not changes:
        return
    second = _replay(folder, list(changes), attempt)
    unsteady = {
        name for block in second for name in _differing(first[block].columns, second[block].columns)
    }
    for block, names in changes.items():
        if changed := sorted(names - unsteady):
            raise _changed_trial_error(
                folder, block, _change(changed[0], originals[block.key], first[block])
            )
    steady = (v for done in first.values() for n, v in done.columns.items() if n not in unsteady)
    # A constant, such as the true value, would agree whatever the trial had become.
    is_checked = any(len(values) == 1 or (values != values[0]).any() for values in steady)
    if not is_checked or any(name.rpartition("_")[2] in ROLES for name in unsteady):
        raise InputError(
            f"the study in {folder.path} may be of another trial: this one gives another "
            f"{', '.join(sorted(unsteady))} each time from one seed, so it cannot be checked; take "
            "all its randomness from rng, or pass same_trial=True (--same-trial)"
        )


def _batches(stored: list[Block], growing: set[str]) -> Iterator[list[Block]]:
    """The blocks to replay: those that are needed, and then as many again while time remains.

    Cells take turns, the `growing` ones first. Seeds are hashes, so their order picks the others
    from all over the grid.
    """
    deadline = time.monotonic() + SPARE_SECONDS
    turns = sorted(
        (turn, block.cell.key not in growing, block.seed, block)
        for _, blocks in groupby(stored, lambda block: block.cell)
        for turn, block in enumerate(blocks)
    )
    cells, share = {block.cell.key for block in stored}, int(MAX_SHARE * len(stored))
    enough = sum(turn * block.size < ENOUGH_REPLICATES for turn, *_, block in turns)
    count = max(min(len(cells), MIN_CELLS), len(cells & growing), min(share, enough))
    ordered = [block for *_, block in turns[: max(count, share)]]
    yield ordered[:count]
    while count < len(ordered) and time.monotonic() < deadline:
        yield ordered[count : 2 * count]
        count *= 2


def _replay(folder: Folder, blocks: list[Block], attempt: Attempt) -> dict[Block, Finished]:
    outcomes = {block.key: outcome for block, outcome in attempt(blocks)}
    finished = {}
    for block in blocks:
        if isinstance(outcome := outcomes[block.key], Failure):
            raise _changed_trial_error(folder, block, f"raises {outcome.error}")
        finished[block] = outcome
    return finished


def _differing(old: Columns, new: Columns) -> set[str]:
    shared = old.keys() & new.keys()
    return (old.keys() ^ new.keys()) | {n for n in shared if not _agree(old[n], new[n]).all()}


def _agree(old: NDArray[Any], new: NDArray[Any]) -> NDArray[np.bool_]:
    kinds = old.dtype.kind + new.dtype.kind
    if "O" in kinds or "f" not in kinds:
        return old == new
    is_single = np.float32 in (old.dtype, new.dtype)
    tolerance = SINGLE_TOLERANCE if is_single else TOLERANCE
    # A value near zero carries the rounding of those that it is a difference of.
    finite = old[np.isfinite(old)].astype(np.float64)
    typical, spread = (np.median(abs(finite)), np.ptp(finite)) if len(finite) else (0, 0)
    if spread and typical:  # Beside a large mean, the last digits are all that varies.
        least = 10 * float(np.finfo(np.float32).eps) if is_single else TOLERANCE**2
        tolerance = np.clip(_SPREAD_SHARE * spread / typical, least, tolerance)
    return np.isclose(new, old, tolerance, tolerance * typical, equal_nan=True)


def _change(name: str, old: Finished, new: Finished) -> str:
    if name not in old.columns or name not in new.columns:
        return f"{'gives the new' if name in new.columns else 'lacks the'} output {name}"
    row = _agree(old.columns[name], new.columns[name]).argmin()
    then, now = ((f" on {done.device}" * (old.device != new.device)) for done in (old, new))
    return f"gives {name} = {new.columns[name][row]}{now}, not {old.columns[name][row]}{then}"


def _changed_trial_error(folder: Folder, block: Block, change: str) -> InputError:
    return InputError(
        f"the study in {folder.path} was made with another trial: block {block.number} of "
        f"{block.cell} now {change}, so its code, data or libraries have changed; "
        "choose another folder or, if old and new results belong together, pass same_trial=True "
        "(--same-trial)"
    )
