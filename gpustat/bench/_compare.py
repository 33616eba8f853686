"""Tells a change of speed between two records from noise.

Noise only ever adds time, and comes in spells that can outlast a run. So a record's rounds are no
independent sample, and a test of their means would take a busy hour for a regression. Instead the
best rounds are compared, and a difference counts only as far as the machine cannot explain it.
"""

from dataclasses import dataclass

import numpy as np

from gpustat._core.checks import finite_array
from gpustat._errors import InputError, warn
from gpustat.bench import _formatting
from gpustat.bench._entries import Measurement
from gpustat.bench._record import CROWDED, Record

TOLERANCE = 0.1
MAX_HIDDEN = 1.25  # The slowdown beyond the tolerance that may hide behind a verdict of "same".
MIN_ROUNDS = 3  # The rounds that must confirm a difference. Noise may hit one or two.


@dataclass(frozen=True)
class Change:
    """How the speed of a workload differs between two records.

    Attributes
    ----------
    name, device : str
        The workload, and where it ran.
    verdict : str
        "slower", "faster" or "same"; or "unclear" if noise could explain a difference or hide one.
        It is "wrong" if the new record has no score, and "mended" if the old one had none. With
        "added", "dropped" and "resized" there is nothing to compare.
    old_seconds, new_seconds : float
        The best round of each record.
    low, high : float
        The range in which `ratio` lies once noise is allowed for.

    Examples
    --------
    >>> from gpustat import bench
    >>> change = bench.Change("blup", "cpu", "slower", 1.0, 1.5, low=1.4, high=1.6)
    >>> change.ratio, change.is_regression
    (1.5, True)
    """

    name: str
    device: str
    verdict: str
    old_seconds: float = np.nan
    new_seconds: float = np.nan
    low: float = np.nan
    high: float = np.nan

    @property
    def ratio(self) -> float:
        """The new best time divided by the old one."""
        return self.new_seconds / self.old_seconds

    @property
    def is_regression(self) -> bool:
        """Whether the workload has become slower or has no score."""
        return self.verdict in ("slower", "wrong")


def compare(old: Record, new: Record, *, tolerance: float = TOLERANCE) -> list[Change]:
    """Tell which workloads changed speed between two records by more than noise can explain.

    Noise only adds time, so the best rounds are compared. Their ratio is discounted by how much
    slower the machine's ceilings read at the time, and by how far the third best round lies from
    the best. With fewer than three rounds every verdict is "unclear".

    Parameters
    ----------
    old, new : Record
        Two records with a workload of the same size on the same device. If the device's model or
        threads differ, a warning says so, and its change of speed counts.
    tolerance : float, default 0.1
        The relative difference that counts as none.

    Returns
    -------
    list of Change
        One for each workload on each device in either record.

    Examples
    --------
    >>> from gpustat import bench
    >>> record = bench.run("bootstrap-mean", size="quick", rounds=3, device="cpu")
    >>> [(change.name, change.ratio) for change in bench.compare(record, record)]
    [('bootstrap-mean', 1.0)]
    """
    if finite_array(tolerance, "tolerance").ndim or tolerance < 0:
        raise InputError(f"tolerance must be a share such as 0.1, not {tolerance!r}")
    before, after = ({(m.name, m.device): m for m in record.measurements} for record in (old, new))
    if not any(_is_alike(before[key], after[key]) for key in before.keys() & after.keys()):
        raise InputError(
            "the records have no workload of one size on one device in common: their sizes are "
            f"{old.size} and {new.size}, on {', '.join(old.devices)} and {', '.join(new.devices)}"
        )
    swapped = []
    for device, hardware in new.devices.items():
        if (was := old.devices.get(device, hardware).model) != hardware.model:
            swapped.append(device)
            warn(f"{device} was {was} and is {hardware.model}; its change of speed is not excused")
    return [
        judge(before.get(key), after.get(key), tolerance, same_machine=key[1] not in swapped)
        for key in after | before
    ]


def judge(
    old: Measurement | None,
    new: Measurement | None,
    tolerance: float = TOLERANCE,
    same_machine: bool = True,
) -> Change:
    either = new or old
    assert either
    key = either.name, either.device
    if new and new.problem:
        return Change(*key, "wrong")
    if not (old and new):
        return Change(*key, "added" if new else "dropped")
    if old.problem or not _is_alike(old, new):
        return Change(*key, "mended" if old.problem else "resized")
    best = min(old.seconds), min(new.seconds)
    ratio, limit = best[1] / best[0], 1 + tolerance
    low, high = (
        ratio / _noise_factor(new, old, same_machine),
        ratio * _noise_factor(old, new, same_machine),
    )
    if low > limit or high < 1 / limit:
        verdict = "slower" if ratio > 1 else "faster"
    elif 1 / limit <= ratio <= limit and high <= limit * MAX_HIDDEN:
        verdict = "same"
    else:
        verdict = "unclear"
    return Change(*key, verdict, *best, low, high)


def _is_alike(old: Measurement, new: Measurement) -> bool:
    return (old.description, old.amount, old.unit) == (new.description, new.amount, new.unit)


def _noise_factor(suspect: Measurement, other: Measurement, same_machine: bool) -> float:
    """The factor by which noise may have raised the suspect's best time more than the other's.

    A workload may feel all of the slowdown on any one ceiling, or none, so it is allowed the worst.
    The readings miss brief bursts; those leave a gap between its best round and the next best.
    Where programs compete for cores, a long call loses more than a brief reading: with four
    threads to a core it has lost 1.4 times as much, which the root of the crowding covers.
    """
    if len(suspect.seconds) < MIN_ROUNDS:
        return np.inf
    times = np.sort(suspect.seconds)
    slowdowns = [max(other.rates[name]) / np.array(rates) for name, rates in suspect.rates.items()]
    machine = np.sort(np.max(slowdowns, axis=0))[MIN_ROUNDS - 1] if same_machine else 1
    crowding = suspect.crowding**0.5 if suspect.crowding > CROWDED else 1
    return float(max(machine, times[MIN_ROUNDS - 1] / times[0], 1) * crowding)


def summary(changes: list[Change]) -> str:
    """A table, and a count of the verdicts."""
    rows = [("Workload", "Device", "Old", "New", "Ratio", "Between", "Verdict")]
    for change in changes:
        figures = "", "", "", ""
        if np.isfinite(change.ratio):
            times = (
                _formatting.duration(change.old_seconds),
                _formatting.duration(change.new_seconds),
            )
            figures = *times, f"{change.ratio:.2f}", f"{change.low:.2f} to {change.high:.2f}"
        verdict = change.verdict.upper() if change.is_regression else change.verdict
        rows.append((change.name, change.device, *figures, verdict))
    verdicts = [change.verdict for change in changes]
    counts = ", ".join(f"{verdicts.count(name)} {name}" for name in sorted(set(verdicts)))
    advice = " Noise hides the unclear ones; more --rounds may tell." * ("unclear" in verdicts)
    return f"{_formatting.columns(rows, '<<>>>><')}\n{counts}.{advice}"
