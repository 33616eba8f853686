"""Times workloads in rounds, and verifies their answers.

A round visits every workload, so a busy spell of the machine costs each a round or two instead of
ruining one. The device's ceilings are read between visits, which tells how busy it was.
"""

import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

from gpustat._backend.device import CPU, Device, devices, use
from gpustat._backend.progress import progress
from gpustat._backend.settings import config, default_device
from gpustat._core.checks import choice, whole_number
from gpustat._core.result import Result
from gpustat._errors import ConvergenceWarning, InputError, warn
from gpustat.bench._ceilings.readings import Ceilings, Reading, ceilings_of
from gpustat.bench._machine import model, software
from gpustat.bench._record import Hardware, Measurement, Record
from gpustat.bench._suites import FAMILIES, WORKLOADS
from gpustat.bench._transfers import transfer_seconds
from gpustat.bench._trial import SIZES, Trial

ROUNDS = 7
VISIT_SECONDS = 0.05  # A shorter call is repeated for this long, and the median taken.


def run(
    workloads: str | Iterable[str] = "*",
    *,
    size: str = "standard",
    rounds: int = ROUNDS,
    device: str | None = None,
) -> Record:
    """Measure devices' ceilings, and time `WORKLOADS` on them through the public calls.

    Args:
        workloads: Names, or patterns such as "kalman-*".
        size: "quick", "standard", or "large" to fill an H100.
        rounds: How often each workload is timed. More make `compare` surer.
        device: "auto" is every usable device.
    """
    names, size = _select(workloads), choice(size, "size", SIZES)
    rounds = whole_number(rounds, "rounds", 1, 1000)
    if size == "large":
        for name in names:
            needed = WORKLOADS[name].large_gigabytes * 1e9
            CPU.require(needed, f"the large size of {name}", "name only other workloads")
    # Large workloads would not all fit in memory at once.
    groups = [[name] for name in names] if size == "large" else [names]
    created = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
    hardware, measurements = {}, []
    for chosen in _devices(device):
        with (
            use(chosen) as target,
            progress(f"timing on {chosen}", len(names) * (rounds + 1)) as advance,
            ceilings_of(target) as ceilings,
        ):
            for group in groups:
                measurements += _measure(group, size, rounds, target, ceilings, advance)
            hardware[target.name] = Hardware(model(target), _rounded(ceilings.best))
    if not measurements:
        raise InputError(f"only the CPU can run {', '.join(names)}")
    return Record(created, size, software(), hardware, measurements)


def _select(workloads: str | Iterable[str]) -> list[str]:
    names = []
    for pattern in [workloads] if isinstance(workloads, str) else workloads:
        matches = [name for name in WORKLOADS if fnmatchcase(name, str(pattern).lower())]
        names += matches or [choice(pattern, "a workload", WORKLOADS)]
    if not names:
        raise InputError("name at least one workload")
    return list(dict.fromkeys(names))


def _devices(device: str | None) -> list[str]:
    with config(device=device), use(None):  # Refuses a GPU that is not usable, or warns of one.
        asked = default_device()
    return [info.name for info in devices() if info.usable] if asked == "auto" else [asked]


def _measure(
    names: list[str],
    size: str,
    rounds: int,
    device: Device,
    ceilings: Ceilings,
    advance: Callable[[int], Any],
) -> list[Measurement]:
    timings = []
    with config(device=device.name, progress=False), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Each trial judges its own answer.
        for name in names:
            with config(device="cpu"):
                timing = _Timing(name, WORKLOADS[name](size), device)
            timing.start()
            if timing.uses_device:
                timings.append(timing)
            advance(1 if timing.uses_device else 1 + rounds)
        before = ceilings.read()
        for number in range(rounds):
            for timing in timings:
                timing.visit(verify=number == rounds - 1)
                timing.readings.append((before, after := ceilings.read()))
                before = after
                advance(1)
        return [timing.finish() for timing in timings]


class _Timing:
    """A trial on one device. After a wrong answer or an error it is run no more."""

    def __init__(self, name: str, trial: Trial, device: Device) -> None:
        self._trial, self._device, self._problem = trial, device, ""
        self._blank = Measurement(
            name, FAMILIES[name], trial.description, device.name, trial.amount, trial.unit
        )
        self._seconds: list[float] = []
        self.readings: list[tuple[Reading, Reading]] = []  # Before and after each visit.
        self.uses_device = True

    def start(self) -> None:
        """The first call, which compiles."""
        with self._noting_errors():
            answer, self._first_seconds = _timed(self._trial.run)
            self.uses_device = not isinstance(answer, Result) or answer.device == self._device.name
            self._verify(answer)
            with config(device="cpu"):
                self._demand = {} if self._problem else self._trial.demand(answer)

    def visit(self, verify: bool) -> None:
        if self._problem:
            return
        with self._noting_errors():
            times: list[float] = []
            while not times or sum(times) < VISIT_SECONDS:
                answer = None  # Two answers may not fit in memory.
                answer, seconds = _timed(self._trial.run)
                times.append(seconds)
            self._seconds.append(statistics.median(times))
            if verify:  # State left by an earlier call may corrupt a later one.
                self._verify(answer)

    def finish(self) -> Measurement:
        with self._noting_errors():
            transfer = 0 if self._problem else transfer_seconds(self._trial.run, self._device)
        if self._problem:
            return replace(self._blank, problem=self._problem)
        worst = [
            _rounded({k: min(a.rates[k], b.rates[k]) for k in a.rates}) for a, b in self.readings
        ]
        return replace(
            self._blank,
            demand=_rounded(self._demand),
            seconds=self._seconds,
            rates={name: [rates[name] for rates in worst] for name in worst[0]},
            crowding=statistics.median(
                reading.crowding for pair in self.readings for reading in pair
            ),
            compile_seconds=max(self._first_seconds - statistics.median(self._seconds), 0),
            transfer_seconds=transfer,
        )

    def _verify(self, answer: Any) -> None:
        with config(device="cpu"):
            if not self._trial.is_right(answer):
                self._problem = "wrong answer"

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        """The record gets only an error's class, since its message may quote a path."""
        try:
            yield
        except Exception as error:  # One broken workload should not cost the others their scores.
            self._problem = f"failed with {type(error).__name__}"
            warn(f"{self._blank.name} failed on {self._device.name}: {error}", RuntimeWarning)


def _timed(job: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def _rounded(figures: dict[str, float]) -> dict[str, float]:
    return {name: float(f"{value:.4g}") for name, value in figures.items()}
