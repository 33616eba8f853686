"""Times workloads in rounds, and verifies their answers.

A round visits every workload, so a busy spell of the machine costs each a round or two instead of
ruining one. The device's ceilings are read between visits, which tells how busy it was.
"""

import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from gpustat._backend.device import CPU, Device, devices, use
from gpustat._backend.progress import progress
from gpustat._backend.settings import config, default_device
from gpustat._core.checks import choice, whole_number
from gpustat._core.result import Result
from gpustat._core.types import DeviceChoice
from gpustat._errors import ConvergenceWarning, InputError, warn
from gpustat.bench._ceilings.readings import Ceilings, Reading, ceilings_of
from gpustat.bench._entries import Hardware, Measurement
from gpustat.bench._machine import model, software
from gpustat.bench._record import Record, now
from gpustat.bench._suites import FAMILIES, WORKLOADS
from gpustat.bench._transfers import transfer_seconds
from gpustat.bench._trial import SIZES, Size

ROUNDS = 7
VISIT_SECONDS = 0.05  # A shorter call is repeated for this long, and the median taken.


def run(
    workloads: str | Iterable[str] = "*",
    *,
    size: Size = "standard",
    rounds: int = ROUNDS,
    device: DeviceChoice = None,
) -> Record:
    """Measure what each device can do at most, and time workloads on it through the public calls.

    Each answer is verified on the first call and on the last. A workload that is wrong or fails
    gets no score.

    Parameters
    ----------
    workloads : str or iterable of str, optional
        Keys of `WORKLOADS`, or patterns such as `"kalman-*"`. The default is all of them.
    size : {"quick", "standard", "large"}, default "standard"
        The large sizes fill an H100, and need up to 16 GB on the host.
    rounds : int, default 7
        How often each workload is timed. More rounds make `compare` surer.
    device : str, optional
        The device to measure. "auto", the usual default, measures every usable one.

    Returns
    -------
    Record
        The times, with the hardware and software that they belong to.

    Examples
    --------
    >>> from gpustat import bench
    >>> record = bench.run("bootstrap-mean", size="quick", rounds=3, device="cpu")
    >>> len(record.measurements[0].seconds)
    3
    """
    names, size_name = select(workloads), choice(size, "size", SIZES)
    rounds = whole_number(rounds, "rounds", 1, 1000)
    if size_name == "large":
        for name in names:
            needed = WORKLOADS[name].large_gigabytes * 1e9
            CPU.require(needed, f"the large size of {name}", "name only other workloads")
    # Large workloads would not all fit in memory at once.
    groups = [[name] for name in names] if size_name == "large" else [names]
    created, hardware, measurements = now(), {}, []
    for chosen in _devices(device):
        with (
            use(chosen) as target,
            progress(f"timing on {chosen}", len(names) * (rounds + 1)) as advance,
            ceilings_of(target) as ceilings,
        ):
            for group in groups:
                timings = []
                for name in group:
                    timings.append(Timing(name, size_name, target))
                    advance(1 if timings[-1].uses_device else 1 + rounds)
                measurements += measure(timings, rounds, ceilings, advance)
            hardware[target.name] = Hardware(model(target), _rounded(ceilings.best))
    if not measurements:
        raise InputError(f"only the CPU can run {', '.join(names)}")
    return Record(created, size_name, software(), hardware, measurements)


def select(workloads: str | Iterable[str]) -> list[str]:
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


def measure(
    timings: list["Timing"],
    rounds: int,
    ceilings: Ceilings,
    advance: Callable[[int], Any] = lambda _: None,
) -> list[Measurement]:
    """Time those that use the device, each in turn in every round."""
    timings, before = [timing for timing in timings if timing.uses_device], ceilings.read()
    for number in range(rounds):
        for timing in timings:
            timing.visit(verify=number == rounds - 1)
            timing.readings.append((before, after := ceilings.read()))
            before = after
            advance(1)
    return [timing.finish() for timing in timings]


class Timing:
    """A workload on one device. After a wrong answer or an error it is run no more."""

    def __init__(self, name: str, size: str, device: Device) -> None:
        """Make its data, and its first call, which compiles."""
        with config(device="cpu", progress=False), _without_convergence_warnings():
            trial = WORKLOADS[name](size)
        self._trial, self._device, self.problem = trial, device, ""
        self._blank = Measurement(
            name, FAMILIES[name], trial.description, device.name, trial.amount, trial.unit
        )
        self.seconds: list[float] = []
        self.readings: list[tuple[Reading, Reading]] = []  # Before and after each visit.
        self.uses_device = True
        with self._running():
            answer, self._first_seconds = _timed(trial.run)
            self.uses_device = not isinstance(answer, Result) or answer.device == device.name
            self._verify(answer)
            with config(device="cpu"):
                self._demand = {} if self.problem else trial.demand(answer)

    def visit(self, verify: bool) -> None:
        if self.problem:
            return
        with self._running():
            times: list[float] = []
            while not times or sum(times) < VISIT_SECONDS:
                answer = None  # Two answers may not fit in memory.
                answer, seconds = _timed(self._trial.run)
                times.append(seconds)
            self.seconds.append(statistics.median(times))
            if verify:  # State left by an earlier call may corrupt a later one.
                self._verify(answer)

    def finish(self) -> Measurement:
        with self._running():
            transfer = 0 if self.problem else transfer_seconds(self._trial.run, self._device)
        if self.problem:
            return replace(self._blank, problem=self.problem)
        worst = [
            _rounded({k: min(a.rates[k], b.rates[k]) for k in a.rates}) for a, b in self.readings
        ]
        return replace(
            self._blank,
            demand=_rounded(self._demand),
            seconds=self.seconds,
            rates={name: [rates[name] for rates in worst] for name in worst[0]},
            crowding=statistics.median(
                reading.crowding for pair in self.readings for reading in pair
            ),
            compile_seconds=max(self._first_seconds - statistics.median(self.seconds), 0),
            transfer_seconds=transfer,
        )

    def _verify(self, answer: Any) -> None:
        with config(device="cpu"):
            if not self._trial.is_right(answer):
                self.problem = "wrong answer"

    @contextmanager
    def _running(self) -> Iterator[None]:
        """The record gets only an error's class, since its message may quote a path."""
        try:
            with config(device=self._device.name, progress=False), _without_convergence_warnings():
                yield
        except Exception as error:  # One broken workload should not cost the others their scores.
            self.problem = f"failed with {type(error).__name__}"
            warn(f"{self._blank.name} failed on {self._device.name}: {error}", RuntimeWarning)


def _without_convergence_warnings() -> AbstractContextManager[None]:
    """Each trial judges its own answer."""
    return warnings.catch_warnings(action="ignore", category=ConvergenceWarning)


def _timed(job: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def _rounded(figures: dict[str, float]) -> dict[str, float]:
    return {name: float(f"{value:.4g}") for name, value in figures.items()}
